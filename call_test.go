package circuitbreaker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker" //nolint:revive // the tests read as the manual does
)

// An entrance is one way of making a call.
type entrance struct {
	name string
	call func(context.Context, *CircuitBreaker, func() error) error
}

var entrances = []entrance{
	{"Do", func(ctx context.Context, cb *CircuitBreaker, fn func() error) error {
		_, err := Do(ctx, cb, func(context.Context) (int, error) { return 0, fn() })
		return err
	}},
	{"Run", func(ctx context.Context, cb *CircuitBreaker, fn func() error) error {
		return cb.Run(ctx, func(context.Context) error { return fn() })
	}},
	{"Allow", func(ctx context.Context, cb *CircuitBreaker, fn func() error) error {
		p, err := cb.Allow(ctx)
		if err != nil {
			return err
		}
		defer p.Fail(nil)
		err = fn()
		p.Done(err)
		return err
	}},
	{"Execute", func(_ context.Context, cb *CircuitBreaker, fn func() error) error {
		_, err := cb.Execute(func() (any, error) { return nil, fn() })
		return err
	}},
}

var withContext = entrances[:3]

var quiet = slog.New(slog.DiscardHandler)

// alone runs fn on a goroutine that it may end, and returns what it panicked with.
func alone(fn func()) (panicked any) {
	done := make(chan any)
	go func() {
		defer func() { done <- recover() }()
		fn()
	}()
	return <-done
}

func TestOutcomes(t *testing.T) {
	always := func(o Outcome) func(error) Outcome { return func(error) Outcome { return o } }
	for name, c := range map[string]struct {
		s      Settings
		takes  time.Duration
		cancel bool
		err    error
		want   Outcome
	}{
		"nil":                         {s: Settings{Classify: always(Failure)}, want: Success},
		"error":                       {err: errDown, want: Failure},
		"deadline":                    {err: context.DeadlineExceeded, want: Failure},
		"classed a success":           {s: Settings{Classify: always(Success)}, err: errDown, want: Success},
		"classed ignored":             {s: Settings{Classify: always(Ignored)}, err: errDown, want: Ignored},
		"classed as nonsense":         {s: Settings{Classify: always(7)}, err: errDown, want: Failure},
		"inner refusal":               {s: Settings{Classify: always(Failure)}, err: &url.Error{Err: &RejectedError{}}, want: Ignored},
		"nil pointer as an error":     {s: Settings{Logger: quiet}, err: (*url.Error)(nil), want: Failure},
		"cancelled":                   {s: Settings{Classify: always(Failure)}, cancel: true, err: fmt.Errorf("get: %w", context.Canceled), want: Ignored},
		"cancelled under CallTimeout": {s: Settings{CallTimeout: time.Hour}, cancel: true, err: context.Canceled, want: Ignored},
		"cancelled, but it worked":    {cancel: true, want: Success},
		"just fast enough":            {s: Settings{SlowCall: time.Second}, takes: time.Second, want: Success},
		"slow":                        {s: Settings{SlowCall: time.Second}, takes: time.Second + 1, want: Failure},
		"slow, then cancelled":        {s: Settings{SlowCall: time.Second}, takes: time.Minute, cancel: true, err: context.Canceled, want: Failure},
		"just in time":                {s: Settings{CallTimeout: time.Second}, takes: time.Second - 1, want: Success},
		"at the timeout":              {s: Settings{CallTimeout: time.Second, Classify: always(Ignored)}, takes: time.Second, err: errDown, want: Failure},
		"past the timeout":            {s: Settings{CallTimeout: time.Second}, takes: time.Minute, want: Failure},
	} {
		for _, e := range entrances {
			t.Run(name+"/"+e.name, func(t *testing.T) {
				bubble(t, c.s, func(t *testing.T, r *rig) {
					sleep(time.Hour)
					ctx, cancel := context.WithCancel(context.Background())
					defer cancel()
					err := e.call(ctx, r.CircuitBreaker, func() error {
						time.Sleep(c.takes)
						if c.cancel {
							cancel()
						}
						return c.err
					})
					if err != c.err { //nolint:errorlint // it must be untouched
						t.Errorf("got %v, want the function's own error", err)
					}
					sleep(2 * time.Hour)
					equal(t, r.Snapshot().Totals, map[Outcome]Counts{
						Success: {Requests: 1, Successes: 1}, Failure: {Requests: 1, Failures: 1}, Ignored: {Requests: 1, Ignored: 1},
					}[c.want])
				})
			})
		}
	}
}

func TestOnlyTheCallersContextExcuses(t *testing.T) {
	for _, e := range withContext {
		bubble(t, Settings{}, func(t *testing.T, r *rig) {
			_ = e.call(t.Context(), r.CircuitBreaker, func() error { return context.Canceled })
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_ = e.call(ctx, r.CircuitBreaker, func() error { <-ctx.Done(); return ctx.Err() })
			equal(t, r.Counts().Failures, 2)
		})
	}
}

func TestValuesPassThrough(t *testing.T) {
	for slots := range 2 {
		cb := MustNew(Settings{MaxConcurrent: slots})
		n, err := Do(t.Context(), cb, func(ctx context.Context) (int, error) {
			equal(t, ctx == t.Context(), true)
			return 7, errDown
		})
		equal(t, []any{n, err}, []any{7, errDown})
		v, err := cb.Execute(func() (any, error) { return "partial", errDown })
		equal(t, []any{v, err}, []any{"partial", errDown})
	}
}

func TestDoneContextRunsNothing(t *testing.T) {
	r := newRig(t, Settings{})
	ctx, cancel := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer cancel()
	for range 50 {
		for _, e := range withContext {
			equal(t, e.call(ctx, r.CircuitBreaker, func() error { t.Error("it ran"); return nil }), context.DeadlineExceeded)
		}
	}
	equal(t, r.Snapshot().Totals, Counts{})
}

func TestCrashesCountOnceAndHoldNothing(t *testing.T) {
	for name, c := range map[string]struct {
		fn       func() error
		classify func(error) Outcome
		want     any
	}{
		"panic":           {fn: func() error { panic(errDown) }, want: errDown},
		"Goexit":          {fn: func() error { runtime.Goexit(); return nil }},
		"Classify panics": {fn: func() error { return errDown }, classify: func(error) Outcome { panic("oops") }},
		"Classify exits":  {fn: func() error { return errDown }, classify: func(error) Outcome { runtime.Goexit(); return Success }},
	} {
		for _, e := range entrances {
			t.Run(name+"/"+e.name, func(t *testing.T) {
				for slots := range 2 { // without a limit, a call takes the short way
					bubble(t, Settings{Classify: c.classify, MaxConcurrent: slots, ProbeFailures: 2, Logger: quiet}, func(t *testing.T, r *rig) {
						for range 2 { // closed, then as a probe
							equal(t, alone(func() { _ = e.call(t.Context(), r.CircuitBreaker, c.fn) }), c.want)
							equal(t, r.Counts(), Counts{Requests: 1, Failures: 1, ConsecutiveFailures: 1})
							r.calls(1, nil)
							r.halfOpen()
						}
					})
				}
			})
		}
	}
}

func explode(context.Context) error { panic("boom") }

func TestPanicKeepsItsStack(t *testing.T) {
	r := newRig(t, Settings{ConsecutiveFailures: 1})
	defer func() {
		equal(t, recover(), "boom")
		if stack := string(debug.Stack()); !strings.Contains(stack, "explode") || strings.Count(stack, "\npanic(") != 1 {
			t.Errorf("the stack is not the panic's own:\n%s", stack)
		}
		equal(t, r.heard()[0].Err.Error(), "call panicked or ended its goroutine")
	}()
	_ = r.Run(t.Context(), explode)
}

func TestPermitSettlesOnce(t *testing.T) {
	bubble(t, Settings{MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		ends := []func(*Permit){func(p *Permit) { p.Done(nil) }, (*Permit).Cancel, func(p *Permit) { p.Fail(errDown) }}
		for _, first := range ends {
			p := r.allow()
			r.refused(ErrMaxConcurrent)
			first(p)
			for _, again := range ends {
				again(p)
			}
			p.Answered()
			equal(t, p.Done(errDown), Ignored)
		}
		equal(t, r.Counts(), Counts{Requests: 3, Successes: 1, Failures: 1, Ignored: 1, Rejected: 3, ConsecutiveFailures: 1})
	})
}

func TestFailOverrulesTheContextAndClassify(t *testing.T) {
	bubble(t, Settings{ConsecutiveFailures: 2, Classify: classify}, func(t *testing.T, r *rig) {
		for range 2 {
			ctx, cancel := context.WithCancel(t.Context())
			p := r.allowCtx(ctx)
			p.Answered()
			cancel()
			p.Fail(errSkip)
		}
		equal(t, r.last().Err, errSkip)
	})
}

func TestRefusals(t *testing.T) {
	bubble(t, Settings{Name: "db\n", MaxConcurrent: 1, OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		check := func(e *RejectedError, state State, retryAt time.Time, cause error, message string) {
			t.Helper()
			equal(t, []any{e.Name, e.State, e.RetryAt, e.Cause, e.Error()}, []any{"db\n", state, retryAt, cause, message})
			equal(t, errors.Is(e, errDown), false)
		}
		p := r.allow()
		check(r.refusal(ErrMaxConcurrent), StateClosed, time.Time{}, nil, `circuit breaker "db\n" is closed but has MaxConcurrent calls in flight`)
		p.Cancel()
		r.calls(6, errDown)
		check(r.refusal(ErrOpenState), StateOpen, time.Now().Add(time.Minute), errDown, `circuit breaker "db\n" is open`)
		sleep(time.Minute)
		r.allow()
		check(r.refusal(ErrOpenState), StateHalfOpen, time.Time{}, errDown, `circuit breaker "db\n" is half-open and has no free probe slot`)
		equal(t, (&RejectedError{State: StateOpen}).Error(), "circuit breaker is open")
	})
}

func TestCallTimeout(t *testing.T) {
	bubble(t, Settings{CallTimeout: time.Second, ConsecutiveFailures: 1, MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		var kept context.Context
		equal(t, r.Run(t.Context(), func(ctx context.Context) error { kept = ctx; return ctx.Err() }), nil)
		equal(t, kept.Err(), context.Canceled)

		p := r.allow()
		p.Answered()
		sleep(time.Second - 1)
		equal(t, p.Context().Err(), nil)
		sleep(1)
		equal(t, p.Context().Err(), context.DeadlineExceeded)
		equal(t, r.last().Err, context.DeadlineExceeded)

		r.Reset()
		r.refused(ErrMaxConcurrent) // the call has still not returned
		equal(t, p.Done(nil), Failure)
		r.calls(1, nil)
		equal(t, r.Snapshot().Totals, Counts{Requests: 3, Successes: 2, Failures: 1, Rejected: 1})
	})
}

func TestStreamsThatTimeOutStillTrip(t *testing.T) {
	bubble(t, Settings{CallTimeout: time.Second}, func(_ *testing.T, r *rig) {
		for range 6 {
			r.allow().Answered()
			sleep(time.Second)
		}
		r.is(StateOpen)
	})
}

func TestAnsweredStopsTheSlowCallClock(t *testing.T) {
	bubble(t, Settings{SlowCall: time.Second}, func(t *testing.T, r *rig) {
		p := r.allow()
		p.Answered()
		sleep(time.Hour)
		p.Answered()
		equal(t, p.Done(nil), Success)

		r.calls(1, errDown)
		p = r.allow()
		sleep(2 * time.Second)
		p.Answered()
		equal(t, p.Done(nil), Failure)
		equal(t, r.Counts().ConsecutiveFailures, 2)

		r.halfOpen()
		p = r.allow()
		sleep(2 * time.Second)
		p.Answered()
		equal(t, r.last().Err.Error(), "call outlasted SlowCall")
	})
}

func TestEveryTripHasACause(t *testing.T) {
	for want, end := range map[string]func(*Permit){
		"call outlasted SlowCall":              func(p *Permit) { sleep(time.Minute); p.Done(nil) },
		"down":                                 func(p *Permit) { sleep(time.Minute); p.Done(errDown) },
		"call panicked or ended its goroutine": func(p *Permit) { p.Fail(nil) },
	} {
		bubble(t, Settings{ConsecutiveFailures: 1, SlowCall: time.Second}, func(t *testing.T, r *rig) {
			end(r.allow())
			equal(t, fmt.Sprint(r.last().Err), want)
		})
	}
}

func TestSlotIsFreeBeforeSubscribersRun(t *testing.T) {
	bubble(t, Settings{MaxConcurrent: 1, ConsecutiveFailures: 1}, func(t *testing.T, r *rig) {
		inner := errors.New("the subscriber did not run")
		r.OnEnter(StateOpen, func(Transition) { r.Reset(); inner = r.call(nil) })
		r.calls(1, errDown)
		equal(t, inner, nil)
	})
}

func TestDryRun(t *testing.T) {
	bubble(t, Settings{DryRun: true, MaxConcurrent: 1, CallTimeout: time.Second, OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		p := r.allow()
		r.calls(2, errDown)
		sleep(time.Second)
		equal(t, p.Context().Err(), nil)
		equal(t, r.Counts(), Counts{Requests: 1, Failures: 1, Rejected: 2, ConsecutiveFailures: 1})
		p.Done(nil)

		r.calls(5, errDown)
		r.is(StateOpen)
		for _, e := range entrances {
			equal(t, e.call(t.Context(), r.CircuitBreaker, func() error { sleep(2 * time.Second); return errDown }), errDown)
		}
		equal(t, r.Counts(), Counts{Rejected: 4})

		sleep(time.Minute)
		probe, extra := r.allow(), r.allow()
		extra.Answered()
		equal(t, extra.Done(nil), Success)
		r.is(StateHalfOpen)
		probe.Done(nil)
		equal(t, r.Snapshot().Totals, Counts{Requests: 7, Successes: 1, Failures: 6, Rejected: 7})
		equal(t, r.Snapshot().DryRun, true)

		r.ForceOpen()
		r.refused(ErrOpenState)
	})
}

func TestAllocations(t *testing.T) {
	open, full := MustNew(Settings{}), MustNew(Settings{MaxConcurrent: 1})
	open.Trip(time.Hour)
	defer open.Reset()
	_, _ = full.Allow(t.Context())
	for name, c := range map[string]struct {
		cb     *CircuitBreaker
		result error
	}{
		"passing":       {MustNew(Settings{}), nil},
		"failing":       {MustNew(Settings{ConsecutiveFailures: 1 << 30, Classify: func(error) Outcome { return Failure }}), errDown},
		"refused":       {open, nil},
		"at the limit":  {full, nil},
		"with features": {MustNew(Settings{FailureRate: 0.5, SlowCall: time.Hour, MaxConcurrent: 9, Logger: quiet}), nil},
	} {
		ctx, n := t.Context(), 0
		for _, way := range []struct {
			name string
			most float64
			call func()
		}{
			{"Do", 0, func() { _, _ = Do(ctx, c.cb, func(context.Context) (int, error) { return n, c.result }) }},
			{"Run", 0, func() { _ = c.cb.Run(ctx, func(context.Context) error { n++; return c.result }) }},
			{"Execute", 1, func() { _, _ = c.cb.Execute(func() (any, error) { n++; return nil, c.result }) }},
			{"Allow", 1, func() {
				if p, err := c.cb.Allow(ctx); err == nil {
					p.Done(c.result)
				}
			}},
		} {
			if got := testing.AllocsPerRun(100, way.call); got > way.most {
				t.Errorf("%s, %s: %v allocations, want at most %v", way.name, name, got, way.most)
			}
		}
	}
}
