package coretest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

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
		"error":                       {err: ErrDown, want: Failure},
		"deadline":                    {err: context.DeadlineExceeded, want: Failure},
		"classed a success":           {s: Settings{Classify: always(Success)}, err: ErrDown, want: Success},
		"classed ignored":             {s: Settings{Classify: always(Ignored)}, err: ErrDown, want: Ignored},
		"classed as nonsense":         {s: Settings{Classify: always(7)}, err: ErrDown, want: Failure},
		"inner refusal":               {s: Settings{Classify: always(Failure)}, err: &url.Error{Err: &RejectedError{}}, want: Ignored},
		"refusals, joined":            {err: errors.Join(&RejectedError{}, &url.Error{Err: &RejectedError{}}), want: Ignored},
		"a failure and a refusal":     {err: errors.Join(ErrDown, &RejectedError{}), want: Failure},
		"a refusal and a failure":     {err: fmt.Errorf("%w, then %w", &RejectedError{}, ErrDown), want: Failure},
		"an answer and a refusal":     {s: Settings{Classify: always(Success)}, err: errors.Join(&RejectedError{}, ErrDown), want: Success},
		"marked a success":            {s: Settings{Classify: always(Failure)}, err: fmt.Errorf("get: %w", Mark(ErrDown, Success)), want: Success},
		"marked, and a refusal":       {err: errors.Join(&RejectedError{}, Mark(ErrDown, Success)), want: Success},
		"marked a failure, joined":    {s: Settings{Classify: always(Success)}, err: errors.Join(ErrSkip, Mark(ErrDown, Failure)), want: Failure},
		"marked twice":                {err: Mark(Mark(ErrDown, Success), Ignored), want: Ignored},
		"marked as nonsense":          {err: Mark(ErrDown, 7), want: Failure},
		"nil refusal as an error":     {s: Settings{Logger: Quiet}, err: (*RejectedError)(nil), want: Failure},
		"nil pointer as an error":     {s: Settings{Logger: Quiet}, err: (*url.Error)(nil), want: Failure},
		"cancelled":                   {s: Settings{Classify: always(Failure)}, cancel: true, err: fmt.Errorf("get: %w", context.Canceled), want: Ignored},
		"cancelled under CallTimeout": {s: Settings{CallTimeout: time.Hour}, cancel: true, err: context.Canceled, want: Ignored},
		"cancelled, but it worked":    {cancel: true, want: Success},
		"just fast enough":            {s: Settings{SlowCall: time.Second}, takes: time.Second, want: Success},
		"slow":                        {s: Settings{SlowCall: time.Second}, takes: time.Second + 1, want: Failure},
		"slow, then cancelled":        {s: Settings{SlowCall: time.Second}, takes: time.Minute, cancel: true, err: context.Canceled, want: Failure},
		"just in time":                {s: Settings{CallTimeout: time.Second}, takes: time.Second - 1, want: Success},
		"at the timeout":              {s: Settings{CallTimeout: time.Second, Classify: always(Ignored)}, takes: time.Second, err: ErrDown, want: Failure},
		"past the timeout":            {s: Settings{CallTimeout: time.Second}, takes: time.Minute, want: Failure},
	} {
		for _, e := range Entrances {
			t.Run(name+"/"+e.Name, func(t *testing.T) {
				Bubble(t, c.s, func(t *testing.T, r *Rig) {
					Sleep(time.Hour)
					ctx, cancel := context.WithCancel(context.Background())
					defer cancel()
					err := e.Call(ctx, r.CircuitBreaker, func() error {
						time.Sleep(c.takes)
						if c.cancel {
							cancel()
						}
						return c.err
					})
					if err != c.err { //nolint:errorlint // it must be untouched
						t.Errorf("got %v, want the function's own error", err)
					}
					Sleep(2 * time.Hour)
					Equal(t, r.Snapshot().Totals, map[Outcome]Counts{
						Success: {Requests: 1, Successes: 1}, Failure: {Requests: 1, Failures: 1}, Ignored: {Requests: 1, Ignored: 1},
					}[c.want])
				})
			})
		}
	}
}

func TestOnlyTheCallersContextExcuses(t *testing.T) {
	for _, e := range WithContext {
		Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
			_ = e.Call(t.Context(), r.CircuitBreaker, func() error { return context.Canceled })
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			_ = e.Call(ctx, r.CircuitBreaker, func() error { <-ctx.Done(); return ctx.Err() })
			Equal(t, r.Counts().Failures, 2)
		})
	}
}

func TestValuesPassThrough(t *testing.T) {
	for slots := range 2 {
		cb := MustNew(Settings{MaxConcurrent: slots})
		n, err := Do(t.Context(), cb, func(ctx context.Context) (int, error) {
			Equal(t, ctx == t.Context(), true)
			return 7, ErrDown
		})
		Equal(t, []any{n, err}, []any{7, ErrDown})
		v, err := cb.Execute(func() (any, error) { return "partial", ErrDown })
		Equal(t, []any{v, err}, []any{"partial", ErrDown})
	}
}

func TestDoneContextRunsNothing(t *testing.T) {
	r := NewRig(t, Settings{})
	ctx, cancel := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer cancel()
	for range 50 {
		for _, e := range WithContext {
			Equal(t, e.Call(ctx, r.CircuitBreaker, func() error { t.Error("it ran"); return nil }), context.DeadlineExceeded)
		}
	}
	Equal(t, r.Snapshot().Totals, Counts{})
}

func TestCrashesCountOnceAndHoldNothing(t *testing.T) {
	for name, c := range map[string]struct {
		fn       func() error
		classify func(error) Outcome
		want     any
	}{
		"panic":           {fn: func() error { panic(ErrDown) }, want: ErrDown},
		"Goexit":          {fn: func() error { runtime.Goexit(); return nil }},
		"Classify panics": {fn: func() error { return ErrDown }, classify: func(error) Outcome { panic("oops") }},
		"Classify exits":  {fn: func() error { return ErrDown }, classify: func(error) Outcome { runtime.Goexit(); return Success }},
	} {
		for _, e := range Entrances {
			t.Run(name+"/"+e.Name, func(t *testing.T) {
				for slots := range 2 { // without a limit, a call takes the short way
					Bubble(t, Settings{Classify: c.classify, MaxConcurrent: slots, ProbeFailures: 2, Logger: Quiet}, func(t *testing.T, r *Rig) {
						for range 2 { // closed, then as a probe
							Equal(t, Alone(func() { _ = e.Call(t.Context(), r.CircuitBreaker, c.fn) }), c.want)
							Equal(t, r.Counts(), Counts{Requests: 1, Failures: 1, ConsecutiveFailures: 1})
							r.Calls(1, nil)
							r.HalfOpen()
						}
					})
				}
			})
		}
	}
}

func explode(context.Context) error { panic("boom") }

func TestPanicKeepsItsStack(t *testing.T) {
	r := NewRig(t, Settings{ConsecutiveFailures: 1})
	defer func() {
		Equal(t, recover(), "boom")
		if stack := string(debug.Stack()); !strings.Contains(stack, "explode") || strings.Count(stack, "\npanic(") != 1 {
			t.Errorf("the stack is not the panic's own:\n%s", stack)
		}
		Equal(t, r.Heard()[0].Err.Error(), "call panicked or ended its goroutine")
	}()
	_ = r.Run(t.Context(), explode)
}

func TestPermitSettlesOnce(t *testing.T) {
	Bubble(t, Settings{MaxConcurrent: 1}, func(t *testing.T, r *Rig) {
		ends := []func(*Permit){func(p *Permit) { p.Done(nil) }, (*Permit).Cancel, func(p *Permit) { p.Fail(ErrDown) }}
		for _, first := range ends {
			p := r.Admit()
			r.Refused(ErrMaxConcurrent)
			first(p)
			for _, again := range ends {
				again(p)
			}
			p.Answered()
			Equal(t, p.Done(ErrDown), Ignored)
		}
		Equal(t, r.Counts(), Counts{Requests: 3, Successes: 1, Failures: 1, Ignored: 1, Rejected: 3, ConsecutiveFailures: 1})
	})
}

func TestFailOverrulesTheContextAndClassify(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 2, Classify: ByName}, func(t *testing.T, r *Rig) {
		for range 2 {
			ctx, cancel := context.WithCancel(t.Context())
			p := r.AdmitCtx(ctx)
			p.Answered()
			cancel()
			p.Fail(ErrSkip)
		}
		Equal(t, r.Last().Err, ErrSkip)
	})
}

func TestRefusals(t *testing.T) {
	Bubble(t, Settings{Name: "db\n", MaxConcurrent: 1, OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		check := func(e *RejectedError, state State, retryAt time.Time, cause error, message string) {
			t.Helper()
			Equal(t, []any{e.Name, e.State, e.RetryAt, e.Cause, e.Error()}, []any{"db\n", state, retryAt, cause, message})
			Equal(t, errors.Is(e, ErrDown), false)
		}
		p := r.Admit()
		check(r.Refusal(ErrMaxConcurrent), StateClosed, time.Time{}, nil, `circuit breaker "db\n" is closed but has MaxConcurrent calls in flight`)
		p.Cancel()
		r.Calls(6, ErrDown)
		check(r.Refusal(ErrOpenState), StateOpen, time.Now().Add(time.Minute), ErrDown, `circuit breaker "db\n" is open`)
		Sleep(time.Minute)
		r.Admit()
		check(r.Refusal(ErrOpenState), StateHalfOpen, time.Time{}, ErrDown, `circuit breaker "db\n" is half-open and has no free probe slot`)
		Equal(t, (&RejectedError{State: StateOpen}).Error(), "circuit breaker is open")
	})
}

func TestCallTimeout(t *testing.T) {
	Bubble(t, Settings{CallTimeout: time.Second, ConsecutiveFailures: 1, MaxConcurrent: 1}, func(t *testing.T, r *Rig) {
		var kept context.Context
		Equal(t, r.Run(t.Context(), func(ctx context.Context) error { kept = ctx; return ctx.Err() }), nil)
		Equal(t, kept.Err(), context.Canceled)

		p := r.Admit()
		p.Answered()
		Sleep(time.Second - 1)
		Equal(t, p.Context().Err(), nil)
		Sleep(1)
		Equal(t, p.Context().Err(), context.DeadlineExceeded)
		Equal(t, r.Last().Err, context.DeadlineExceeded)

		r.Reset()
		r.Refused(ErrMaxConcurrent) // the call has still not returned
		Equal(t, p.Done(nil), Failure)
		r.Calls(1, nil)
		Equal(t, r.Snapshot().Totals, Counts{Requests: 3, Successes: 2, Failures: 1, Rejected: 1})
	})
}

func TestStreamsThatTimeOutStillTrip(t *testing.T) {
	Bubble(t, Settings{CallTimeout: time.Second}, func(_ *testing.T, r *Rig) {
		for range 6 {
			r.Admit().Answered()
			Sleep(time.Second)
		}
		r.Is(StateOpen)
	})
}

func TestAnsweredStopsTheSlowCallClock(t *testing.T) {
	Bubble(t, Settings{SlowCall: time.Second}, func(t *testing.T, r *Rig) {
		p := r.Admit()
		p.Answered()
		Sleep(time.Hour)
		p.Answered()
		Equal(t, p.Done(nil), Success)

		r.Calls(1, ErrDown)
		p = r.Admit()
		Sleep(2 * time.Second)
		p.Answered()
		Equal(t, p.Done(nil), Failure)
		Equal(t, r.Counts().ConsecutiveFailures, 2)

		r.HalfOpen()
		p = r.Admit()
		Sleep(2 * time.Second)
		p.Answered()
		Equal(t, r.Last().Err.Error(), "call outlasted SlowCall")
	})
}

func TestEveryTripHasACause(t *testing.T) {
	for want, end := range map[string]func(*Permit){
		"call outlasted SlowCall":              func(p *Permit) { Sleep(time.Minute); p.Done(nil) },
		"down":                                 func(p *Permit) { Sleep(time.Minute); p.Done(ErrDown) },
		"call panicked or ended its goroutine": func(p *Permit) { p.Fail(nil) },
	} {
		Bubble(t, Settings{ConsecutiveFailures: 1, SlowCall: time.Second}, func(t *testing.T, r *Rig) {
			end(r.Admit())
			Equal(t, fmt.Sprint(r.Last().Err), want)
		})
	}
}

func TestSlotIsFreeBeforeSubscribersRun(t *testing.T) {
	Bubble(t, Settings{MaxConcurrent: 1, ConsecutiveFailures: 1}, func(t *testing.T, r *Rig) {
		inner := errors.New("the subscriber did not run")
		r.OnEnter(StateOpen, func(Transition) { r.Reset(); inner = r.Call(nil) })
		r.Calls(1, ErrDown)
		Equal(t, inner, nil)
	})
}

func TestDryRun(t *testing.T) {
	Bubble(t, Settings{DryRun: true, MaxConcurrent: 1, CallTimeout: time.Second, OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		p := r.Admit()
		r.Calls(2, ErrDown)
		Sleep(time.Second)
		Equal(t, p.Context().Err(), nil)
		Equal(t, r.Counts(), Counts{Requests: 1, Failures: 1, Rejected: 2, ConsecutiveFailures: 1})
		p.Done(nil)

		r.Calls(5, ErrDown)
		r.Is(StateOpen)
		for _, e := range Entrances {
			Equal(t, e.Call(t.Context(), r.CircuitBreaker, func() error { Sleep(2 * time.Second); return ErrDown }), ErrDown)
		}
		Equal(t, r.Counts(), Counts{Rejected: 4})

		Sleep(time.Minute)
		probe, extra := r.Admit(), r.Admit()
		extra.Answered()
		Equal(t, extra.Done(nil), Success)
		r.Is(StateHalfOpen)
		probe.Done(nil)
		Equal(t, r.Snapshot().Totals, Counts{Requests: 7, Successes: 1, Failures: 6, Rejected: 7})
		Equal(t, r.Snapshot().DryRun, true)

		r.ForceOpen()
		r.Refused(ErrOpenState)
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
		"failing":       {MustNew(Settings{ConsecutiveFailures: 1 << 30, Classify: func(error) Outcome { return Failure }}), ErrDown},
		"refused":       {open, nil},
		"at the limit":  {full, nil},
		"with features": {MustNew(Settings{FailureRate: 0.5, SlowCall: time.Hour, MaxConcurrent: 9, Logger: Quiet}), nil},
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

func TestClassifyIsAskedOnce(t *testing.T) {
	asked := 0
	s := Settings{SlowCall: time.Second, ConsecutiveFailures: 1, Classify: func(err error) Outcome { asked++; return ByName(err) }}
	Bubble(t, s, func(t *testing.T, r *Rig) {
		for _, step := range []struct {
			takes time.Duration
			want  Outcome
		}{{0, Success}, {time.Minute, Failure}} {
			p := r.Admit()
			Sleep(step.takes)
			Equal(t, p.Classify(ErrNotFound), Success)
			Equal(t, p.Done(Mark(ErrNotFound, Success)), step.want)
		}
		Equal(t, asked, 2)
		Equal(t, r.Last().Err == ErrNotFound, true) //nolint:errorlint // subscribers get it unmarked
		Equal(t, Mark(nil, Failure), nil)
		Equal(t, Mark(ErrDown, Success).Error(), "down")
	})
}

func TestCallTimeoutUnderAnyContext(t *testing.T) {
	type key struct{}
	Bubble(t, Settings{CallTimeout: time.Second}, func(t *testing.T, r *Rig) {
		cancellable, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, 1))
		defer cancel()
		for _, parent := range []context.Context{context.Background(), context.WithoutCancel(context.Background()), cancellable} {
			began := time.Now()
			Equal(t, r.Run(parent, func(ctx context.Context) error {
				child, cancel := context.WithCancel(ctx)
				defer cancel()
				deadline, _ := child.Deadline()
				<-child.Done()
				Equal(t, []any{deadline, time.Since(began), child.Value(key{})}, []any{time.Now(), time.Second, parent.Value(key{})})
				Equal(t, []error{ctx.Err(), context.Cause(ctx), context.Cause(child)}, []error{child.Err(), child.Err(), child.Err()})
				return child.Err()
			}), context.DeadlineExceeded)
		}
	})
}

func TestCallTimeoutOutlivesItsParent(t *testing.T) {
	Bubble(t, Settings{CallTimeout: time.Second}, func(t *testing.T, r *Rig) {
		cancelled, cancel := context.WithCancelCause(t.Context())
		early, stop := context.WithTimeout(t.Context(), time.Millisecond)
		defer stop()
		first, second := r.AdmitCtx(cancelled).Context(), r.AdmitCtx(early).Context()
		deadline, _ := second.Deadline()
		Equal(t, time.Until(deadline), time.Millisecond)
		done := first.Done()
		cancel(ErrSkip)
		<-done
		Sleep(time.Second)
		<-second.Done()
		Equal(t, []error{first.Err(), context.Cause(first), second.Err()}, []error{context.Canceled, ErrSkip, context.DeadlineExceeded})
		Equal(t, r.Counts().Failures, 2)
	})
}
