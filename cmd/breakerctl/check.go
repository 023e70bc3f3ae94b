package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// cronInterval is the time that a single check expects until the next, which sets its default hold.
const cronInterval = time.Minute

type checkCommand struct {
	Name name `arg:"" help:"The breaker's name, as list prints it."`
	setFlags
	probeFlags
	Interval time.Duration `placeholder:"DURATION" help:"Keep checking, with this pause between checks. Without it, check once."`
	Timeout  time.Duration `default:"2s" help:"How long a check may take."`
	Hold     time.Duration `placeholder:"DURATION" help:"How long a failure keeps the breaker open. By default until just after the next check, which without --interval is taken to be in a minute."`
}

func (checkCommand) Help() string {
	return `A check that passes changes nothing: when the last hold runs out, real calls decide.

    breakerctl check db --tcp db.internal:5432
    breakerctl check api --url https://api.internal/healthz --interval 5s
    breakerctl check db --hold 6m -- pg_isready -h db.internal`
}

func (c checkCommand) Run(ctx context.Context, g *globals) error {
	probe, err := c.probe()
	if err != nil {
		return usage(err)
	}
	// The health check does not wait for a probe that is out of time, but the program must, or it could end before
	// it has killed a command.
	var probing sync.RWMutex
	defer probing.Lock()
	health := guard.HealthCheck{
		Interval: cmp.Or(c.Interval, cronInterval), Timeout: c.Timeout, Hold: c.Hold,
		Check: func(ctx context.Context) error {
			probing.RLock()
			defer probing.RUnlock()
			return probe(ctx)
		},
	}
	r := relay{name: c.Name.text, local: circuitbreaker.MustNew(circuitbreaker.Settings{})}
	start := guard.HealthCheck.Run
	if c.Interval == 0 {
		start = guard.HealthCheck.Once
	}

	if err := start(health, doneContext(), r.local); err != nil && !errors.Is(err, context.Canceled) {
		return usage(err)
	}
	if c.Name.isPattern() {
		return errOneName
	}
	r.store, err = c.open(g)
	if err != nil {
		return err
	}
	if err := r.store.verify(ctx, c.Name, c.Create); err != nil {
		return err
	}
	if c.Create {
		if _, err := r.store.do(ctx, (*fleet.Admin).Create, r.name); err != nil {
			return err
		}
	}

	if c.Interval == 0 {
		return r.once(ctx, g, health)
	}
	return r.repeat(ctx, g, health)
}

// A relay stores, as commands, the trips that a health check gives a local breaker. That breaker is not shared,
// because its trips would then only advise the other processes.
type relay struct {
	name  string
	local *circuitbreaker.CircuitBreaker
	store *store
}

func (r relay) once(ctx context.Context, g *globals, health guard.HealthCheck) error {
	failure := health.Once(ctx, r.local)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	result, err := r.publish(ctx, failure)
	return cmp.Or(err, g.print(result), failure)
}

// repeat prints only what is news, and outlasts a store that fails.
func (r relay) repeat(ctx context.Context, g *globals, health guard.HealthCheck) error {
	var last string
	health.OnResult = func(failure error) {
		result, err := r.publish(ctx, failure)
		gist := fmt.Sprint(result.Healthy, result.Breaker.label(), err == nil)
		if gist == last || ctx.Err() != nil {
			return
		}
		last = gist
		if err := cmp.Or(err, g.print(result)); err != nil {
			complain(err)
		}
	}
	return health.Run(ctx, r.local)
}

// publish returns a result even if the store fails.
func (r relay) publish(ctx context.Context, failure error) (checkResult, error) {
	result := checkResult{Time: time.Now().UTC(), Healthy: failure == nil}
	op := (*fleet.Admin).Get
	if failure != nil {
		result.Error = message(failure)
		op = tripping(max(time.Until(r.local.Snapshot().RetryAt), time.Millisecond))
	}
	// The name was known at the start, so a record that has since expired or been flushed is put back.
	status, err := r.store.do(ctx, creating(op), r.name)
	if errors.Is(err, fleet.ErrForced) {
		status, err = r.store.do(ctx, (*fleet.Admin).Get, r.name)
	}
	if err != nil {
		status = fleet.Status{Name: r.name, Err: err}
	}
	result.Breaker = reportOf(status)
	return result, err
}
