package coretest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

var priorities = []Priority{0, PriorityBackground, PriorityRetry, PriorityEssential}

func as(p Priority, j job) job {
	return func(ctx context.Context) error { return j(WithPriority(ctx, p)) }
}

// fill begins calls until one is refused, and returns them with that refusal.
func (w *world) fill(p Priority) (held []*Permit, refusal error) {
	for range 10_000 {
		permit, err := w.Allow(WithPriority(w.ctx, p))
		if err != nil {
			return held, err
		}
		held = append(held, permit)
	}
	w.T.Fatal("no call was refused")
	return nil, nil
}

func cancelAll(held []*Permit) {
	for _, p := range held {
		p.Cancel()
	}
}

// overload leaves the breaker closed, with a limit and no call in flight.
func (w *world) overload() {
	call := within(time.Second, w.calling(server(always(10*ms))))
	w.offer(50, 3*time.Second, call)
	w.offer(300, 5*time.Second, call)
	Sleep(time.Second)
	w.Is(StateClosed)
	Between(w.T, w.Snapshot().Limit, 2, 200)
}

// recover takes the breaker through an outage, to the start of its ramp if it has one.
func (w *world) recover() {
	w.HalfOpen()
	w.Calls(1, nil)
	w.Is(StateClosed)
}

// A refusal is a message, and the errors that it matches beside ErrRejected.
type refusal struct {
	Text                   string
	Open, Limited, AtLimit bool
}

func refusalOf(t *testing.T, err error) refusal {
	t.Helper()
	if err == nil {
		return refusal{}
	}
	Equal(t, err, ErrRejected)
	return refusal{err.Error(), errors.Is(err, ErrOpenState), errors.Is(err, ErrLimited), errors.Is(err, ErrMaxConcurrent)}
}

func TestEachPriorityAtEachEntrance(t *testing.T) {
	const closed = `circuit breaker "db" is closed but `
	var (
		runs      = refusal{}
		open      = refusal{Text: `circuit breaker "db" is open`, Open: true}
		forced    = refusal{Text: `circuit breaker "db" is open (forced)`, Open: true}
		noProbe   = refusal{Text: `circuit breaker "db" is half-open and has no free probe slot`, Open: true}
		kept      = refusal{Text: `circuit breaker "db" is half-open and keeps its probe for a call of higher priority`, Open: true}
		limit     = refusal{Text: closed + "limiting calls to an overloaded upstream", Open: true, Limited: true}
		ramp      = refusal{Text: closed + "still ramping up", Open: true, Limited: true}
		givesWay  = refusal{Text: closed + "has no room for a call of low priority", Open: true, Limited: true}
		budget    = refusal{Text: closed + "has spent its retry budget", Open: true, Limited: true}
		allInUse  = refusal{Text: closed + "has MaxConcurrent calls in flight", Limited: true, AtLimit: true}
		spendAll  = func(w *world) { w.Calls(1, ErrDown); held, _ := w.fill(PriorityRetry); cancelAll(held) }
		userWaits = func(w *world) { w.Trip(time.Second); w.Refused(ErrOpenState); Sleep(time.Second) }
	)
	for name, c := range map[string]struct {
		s                       Settings
		prepare                 func(*world)
		user, background, retry refusal // an essential call always runs
	}{
		"healthy":                {prepare: func(*world) {}},
		"open":                   {prepare: func(w *world) { w.Trip(time.Hour) }, user: open, background: open, retry: open},
		"forced open":            {prepare: func(w *world) { w.ForceOpen() }, user: forced, background: forced, retry: forced},
		"half-open, no users":    {prepare: func(w *world) { w.HalfOpen() }},
		"half-open, users":       {prepare: userWaits, background: kept, retry: kept},
		"half-open, users gone":  {prepare: func(w *world) { userWaits(w); Sleep(time.Second) }},
		"probing":                {prepare: func(w *world) { w.HalfOpen(); w.Admit() }, user: noProbe, background: noProbe, retry: noProbe},
		"limit, with room":       {prepare: (*world).overload},
		"limit, full of users":   {prepare: func(w *world) { w.overload(); _, _ = w.fill(0) }, user: limit, background: givesWay, retry: givesWay},
		"limit, full of others":  {prepare: func(w *world) { w.overload(); _, _ = w.fill(PriorityBackground) }, background: givesWay, retry: givesWay},
		"ramp, no users":         {Settings{RampUp: time.Hour}, func(w *world) { w.recover(); _, _ = w.fill(PriorityBackground) }, ramp, ramp, ramp},
		"ramp, users":            {Settings{RampUp: time.Hour}, func(w *world) { w.recover(); _, _ = w.fill(0) }, ramp, givesWay, givesWay},
		"slots, full of others":  {Settings{MaxConcurrent: 4}, func(w *world) { _, _ = w.fill(PriorityBackground) }, allInUse, allInUse, allInUse},
		"slots, the last ones":   {Settings{MaxConcurrent: 4}, func(w *world) { w.Admit(); w.Admit(); w.Admit() }, runs, givesWay, givesWay},
		"slots, users gone":      {s: Settings{MaxConcurrent: 4}, prepare: func(w *world) { w.Admit(); w.Admit(); w.Admit(); Sleep(10 * time.Second) }},
		"budget spent":           {prepare: spendAll, retry: budget},
		"budget, failures ended": {prepare: func(w *world) { spendAll(w); Sleep(10 * time.Second) }},
	} {
		for _, entrance := range WithContext {
			for i, want := range []refusal{c.user, c.background, c.retry, runs} {
				t.Run(fmt.Sprint(name, "/", entrance.Name, "/", priorities[i]), func(t *testing.T) {
					c.s.Name = "db"
					inWorld(t, c.s, func(t *testing.T, w *world) {
						c.prepare(w)
						ctx := WithPriority(w.ctx, priorities[i])
						before := w.Snapshot().Totals
						Equal(t, within(1, w.Wait)(ctx) == nil, want == runs)
						ran := false
						err := entrance.Call(ctx, w.CircuitBreaker, func() error { ran = true; return nil })
						Equal(t, refusalOf(t, err), want)
						Equal(t, ran, want == runs)
						after := w.Snapshot().Totals
						Equal(t, after.Successes+after.Rejected, before.Successes+before.Rejected+1)
					})
				})
			}
		}
	}
}

func TestPriorityCanBeTakenAwayButNotInvented(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.ForceOpen()
		_, err := r.Allow(WithPriority(WithPriority(t.Context(), PriorityEssential), 0))
		Equal(t, err, ErrOpenState)
		Equal(t, Alone(func() { WithPriority(t.Context(), 4) }), any("circuitbreaker: 4 is not a Priority"))
	})
}

func TestEssentialCallIsCountedAndCastsNoVote(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		for _, enter := range []func(){func() { w.Trip(time.Second) }, w.HalfOpen, w.ForceOpen} {
			enter()
			before := w.Snapshot().Generation.Number
			for range 10 {
				Equal(t, as(PriorityEssential, w.calling(takes(0, nil)))(w.ctx), nil)
				Equal(t, as(PriorityEssential, w.calling(takes(0, ErrDown)))(w.ctx), ErrDown)
			}
			Equal(t, w.Snapshot().Generation.Number, before)
			Equal(t, w.Counts(), Counts{Requests: 20, Successes: 10, Failures: 10, ConsecutiveFailures: 1})
		}
	})
}

func TestPrioritiesChangeNothingWhileHealthy(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.beside(100, w.calling(takes(20*ms, nil)))
		w.beside(100, as(PriorityBackground, w.calling(takes(20*ms, nil))))
		w.offer(500, 6*time.Second, as(PriorityRetry, w.calling(takes(20*ms, nil))))
		Equal(t, w.Counts().Rejected, 0)
	})
}

// A searched is a context that counts how often it is asked for a value.
type searched struct {
	context.Context
	times int
}

func (c *searched) Value(any) any { c.times++; return nil }

func TestBusyHealthyBreakerSeldomSearchesTheContext(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.Calls(100_000, nil)
		ctx := &searched{Context: t.Context()}
		for range 10_000 {
			r.AdmitCtx(ctx).Done(nil)
		}
		Between(t, ctx.times, 0, 200)
	})
}

// The same calls, made by one goroutine, fare the same whether all are users' or all are background.
func TestAllBackgroundIsAsAllUsers(t *testing.T) {
	for name, s := range map[string]Settings{"defaults": {}, "ramp": {RampUp: 5 * time.Second}, "slots": {MaxConcurrent: 9}} {
		play := func(p Priority) (totals Counts, outages int) {
			inWorld(t, s, func(_ *testing.T, w *world) {
				var queue []*Permit
				// In each step the upstream finishes one call. Its load is light, then it is down, then overloaded.
				for step := range 4000 {
					arrivals := step % 2
					if step > 2500 {
						arrivals = 3
					}
					if len(queue) > 0 {
						queue[0].Done(map[bool]error{true: ErrDown}[step > 1000 && step < 1500])
						queue = queue[1:]
					}
					for range arrivals {
						ctx, cancel := context.WithTimeout(WithPriority(w.ctx, p), time.Second)
						defer cancel()
						if permit, err := w.Allow(ctx); err == nil {
							queue = append(queue, permit)
						}
					}
					Sleep(10 * ms)
				}
				totals, outages = w.Snapshot().Totals, len(w.Outages())
			})
			return totals, outages
		}
		t.Run(name, func(t *testing.T) {
			users, outages := play(0)
			background, _ := play(PriorityBackground)
			Between(t, outages, 1, 10)
			Between(t, users.Rejected, 2000, 4000)
			// Open periods have jitter, so the two need not agree to the call.
			Between(t, float64(background.Successes)/float64(users.Successes), 0.97, 1.03)
		})
	}
}

func TestEssentialCallsAreNoUsers(t *testing.T) {
	inWorld(t, Settings{MaxConcurrent: 9}, func(t *testing.T, w *world) {
		held, _ := w.fill(PriorityBackground)
		w.AdmitCtx(WithPriority(w.ctx, PriorityEssential)).Done(nil) // as in a batch job's transaction
		cancelAll(held)
		held, _ = w.fill(PriorityBackground)
		Equal(t, len(held), 9)
	})
}

func TestBackgroundWorkLeavesUsersTheirSlots(t *testing.T) {
	for _, c := range []struct {
		slots   int
		latency time.Duration
		used    float64
	}{{4, 20 * ms, 0.4}, {25, 200 * ms, 0.75}, {100, 20 * time.Second, 0.85}} {
		inWorld(t, Settings{MaxConcurrent: c.slots}, func(t *testing.T, w *world) {
			capacity, length := float64(c.slots)/c.latency.Seconds(), 20*max(c.latency, 250*ms)
			call := w.calling(takes(c.latency, nil))
			w.beside(3*capacity, as(PriorityBackground, call))
			users := w.offer(capacity/10, length, call)
			Between(t, users.refusedShare(), 0, 0.05)
			Between(t, float64(w.Counts().Requests)/(capacity*length.Seconds()), c.used, 1.05)
		})
	}
}

func TestRetryBudgetWithAnySettings(t *testing.T) {
	for name, s := range map[string]Settings{
		"defaults":            {},
		"ConsecutiveFailures": {ConsecutiveFailures: 1000},
		"FailureRate":         {FailureRate: 0.9},
		"ReadyToTrip":         {ReadyToTrip: func(Counts) bool { return false }},
		"MaxConcurrent":       {MaxConcurrent: 1000},
		"CallTimeout":         {CallTimeout: time.Second},
		"DryRun":              {DryRun: true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, s, func(t *testing.T, w *world) {
				const calls = 2000 // over 20 s, each with two retries
				var ran atomic.Int64
				retry := as(PriorityRetry, w.calling(func(context.Context) error { ran.Add(1); return nil }))
				for i := range calls {
					w.Calls(1, map[bool]error{true: ErrDown}[i%4 == 0])
					_, _ = retry(w.ctx), retry(w.ctx)
					time.Sleep(10 * ms)
				}
				Between(t, 2*calls-w.Counts().Rejected, calls/5+50, calls/5+80)
				Equal(t, ran.Load() == 2*calls, s.DryRun)
			})
		})
	}
}

func TestQuietBreakerAllowsAFewRetriesASecond(t *testing.T) {
	inWorld(t, Settings{ConsecutiveFailures: 1000}, func(t *testing.T, w *world) {
		w.Calls(1, ErrDown)
		retries := w.offer(50, time.Minute, as(PriorityRetry, w.calling(takes(0, ErrDown))))
		Between(t, retries.offered.Load()-retries.refused.Load(), 170, 200)
	})
}

// However calls of low priority end, they leave neither more room for the next calls nor less.
func TestNoRoomLeaks(t *testing.T) {
	endings := []func(*Permit){
		(*Permit).Cancel,
		func(p *Permit) { p.Done(nil) },
		func(p *Permit) { p.Fail(nil); p.Done(nil) },
		func(p *Permit) { p.Answered(); p.Answered(); p.Done(nil) },
		func(p *Permit) { p.LongPoll(); p.Answered(); p.Cancel() },
		func(p *Permit) { p.AllowSilence(); p.LongPoll(); p.Done(nil) },
		func(p *Permit) { p.Done(nil); p.Answered() },
		func(p *Permit) { Sleep(1100 * ms); p.Answered(); p.Done(nil) }, // after CallTimeout
	}
	for _, slots := range []int{0, 5} {
		for _, end := range endings {
			inWorld(t, Settings{MaxConcurrent: slots, CallTimeout: time.Second}, func(t *testing.T, w *world) {
				if slots == 0 {
					w.overload()
				}
				for _, p := range priorities[1:] {
					end(w.AdmitCtx(WithPriority(w.ctx, p)))
				}
				Equal(t, w.Run(w.ctx, takes(200*ms, nil)), nil) // calls that timed out keep their places until one overtakes them
				held, _ := w.fill(0)
				Equal(t, len(held), max(slots, w.Snapshot().Limit))
			})
		}
	}
}
