package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// jobMemory is how long a job's failures count. The library's default would forget a daily job's between its runs.
const jobMemory = 35 * 24 * time.Hour

type runCommand struct {
	Name     name          `arg:"" help:"The breaker's name. It is created if the store does not have it."`
	Command  []string      `arg:"" passthrough:"partial" help:"After --: a program and its arguments."`
	Failures int           `default:"6" placeholder:"N" help:"Open the breaker after this many failed runs in a row (${default})."`
	OpenFor  time.Duration `default:"5m" placeholder:"DURATION" help:"How long to skip the job before it is tried again (${default})."`
	Quiet    bool          `short:"q" help:"Print nothing when the job is skipped."`
	Create   bool          `help:"Create the store's folder or table, if missing."`
}

func (runCommand) Help() string {
	return `While the breaker is open the job is skipped, and the exit code is 75. Otherwise the exit code is the job's, and any but 0 is a failure. If the store fails, the job runs all the same.

    breakerctl run backup --failures 3 --open-for 2h -- rsync -a /srv backup.internal:`
}

func (c runCommand) Run(ctx context.Context, g *globals) error {
	if c.Command[0] == "--" { // kong keeps it
		c.Command = c.Command[1:]
	}
	switch {
	case len(c.Command) == 0:
		return usagef("run needs a program after --")
	case c.Name.isPattern():
		return errOneName
	case c.Failures <= 0:
		return usagef("--failures is %d: it must be positive", c.Failures)
	case c.OpenFor <= 0:
		return usagef("--open-for is %v: it must be positive", c.OpenFor)
	}
	job, err := newJob(c.Command)
	if err != nil {
		return err
	}
	cb, err := circuitbreaker.New(circuitbreaker.Settings{
		Name: c.Name.text, ConsecutiveFailures: c.Failures, OpenTimeout: c.OpenFor, ProbeLease: c.OpenFor,
	})
	if err != nil {
		return usage(err)
	}

	s, err := g.open(c.Create)
	if err != nil {
		return err
	}

	// A store that fails must not stop the job: the breaker then stays closed.
	var warned bool
	warn := func(err error) {
		if err != nil && ctx.Err() == nil && !warned {
			warned = true
			complain(fmt.Errorf("warning: the store failed, so this run may be neither guarded nor counted: %w", err))
		}
	}

	// This read may take as long as the user allows, and leaves a connection for the fleet, which is less patient.
	stored, err := s.getOrNew(ctx, c.Name)
	if errors.Is(err, fleet.ErrUnknown) {
		complain(fmt.Errorf("warning: %w", err))
	} else {
		warn(err)
	}
	f := fleet.New(s.records, fleet.Options{StreakExpiry: jobMemory, Retention: jobMemory, OnError: func(error) {}})
	defer func() { warn(f.Close()) }()
	err = s.share(ctx, f, cb)
	if err != nil && stored.State == circuitbreaker.StateOpen {
		return c.skip(stored)
	}
	warn(err)

	permit, err := cb.Allow(ctx)
	if errors.Is(err, circuitbreaker.ErrRejected) {
		return c.skip(stored)
	}
	if err != nil {
		return err
	}
	return job.run(permit)
}

// share returns once cb has taken up what is stored.
func (s *store) share(ctx context.Context, f *fleet.Fleet, cb *circuitbreaker.CircuitBreaker) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return errors.Join(f.Share(ctx, cb), f.Sync(ctx))
}

func (c runCommand) skip(stored fleet.Status) error {
	if !c.Quiet {
		r := reportOf(stored)
		complain(fmt.Errorf("skipped, as %s%s", r.summary(), r.comment()))
	}
	return exitError{errSilent, exitSkipped}
}
