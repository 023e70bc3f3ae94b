package guard_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

type lookup = func(context.Context, string) (string, error)

func returns(value string, err error) lookup {
	return func(context.Context, string) (string, error) { return value, err }
}

func after(d time.Duration, fn lookup) lookup {
	return func(ctx context.Context, key string) (string, error) {
		time.Sleep(d)
		return fn(ctx, key)
	}
}

func hangs(ctx context.Context, _ string) (string, error) {
	<-ctx.Done()
	return "", errors.New("driver: interrupted")
}

// counted is a fallback that notes its runs.
func counted(runs *int, value string, err error) guard.Fallback[string, string] {
	return guard.Func(func(context.Context, string, error) (string, error) { *runs++; return value, err })
}

func TestWrapGuardsAndLeavesTheOriginal(t *testing.T) {
	cb, original := circuitbreaker.MustNew(settings{ConsecutiveFailures: 1, OpenTimeout: time.Hour}), returns("partial", errDown)
	guarded := guard.Wrap(cb, original)
	if v, err := guarded(t.Context(), ""); v != "partial" || err != errDown { //nolint:errorlint // it must be untouched
		t.Errorf("got %q, %v", v, err)
	}
	if _, err := guarded(t.Context(), ""); !errors.Is(err, circuitbreaker.ErrOpenState) {
		t.Errorf("got %v, want a refusal", err)
	}
	if _, err := original(t.Context(), ""); !errors.Is(err, errDown) {
		t.Errorf("the original returned %v", err)
	}
	wantTotals(t, cb, circuitbreaker.Counts{Requests: 1, Failures: 1, Rejected: 1})
}

func TestWhenAFallbackRuns(t *testing.T) {
	inner := circuitbreaker.MustNew(settings{})
	inner.ForceOpen()
	deadline := func(d time.Duration) func(context.Context) (context.Context, func()) {
		return func(ctx context.Context) (context.Context, func()) { return context.WithTimeout(ctx, d) }
	}
	cancelAfter := func(d time.Duration) func(context.Context) (context.Context, func()) {
		return func(ctx context.Context) (context.Context, func()) {
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(d, cancel)
			synctest.Wait()
			return ctx, cancel
		}
	}
	allSuccess := func(error) circuitbreaker.Outcome { return circuitbreaker.Success }

	for name, tt := range map[string]struct {
		s       *settings // nil for a case that is the same with and without a breaker
		open    bool
		ctx     func(context.Context) (context.Context, func())
		fn      lookup
		runs    int
		wantErr error
	}{
		"success":                    {fn: returns("fresh", nil)},
		"failure":                    {fn: returns("", errDown), runs: 1},
		"refused further down":       {fn: guard.Wrap(inner, returns("fresh", nil)), runs: 1},
		"deadline passes":            {ctx: deadline(time.Second), fn: hangs, runs: 1},
		"deadline passed beforehand": {ctx: deadline(0), fn: hangs, runs: 1},
		"final":                      {fn: returns("", fmt.Errorf("get: %w", guard.Final(errNotFound))), wantErr: errNotFound},
		"final after the deadline":   {ctx: deadline(time.Second), fn: after(time.Minute, returns("", guard.Final(errNotFound))), wantErr: errNotFound},
		"final and a failure":        {fn: returns("", errors.Join(guard.Final(errNotFound), errDown)), runs: 1},
		"marked as ignored":          {fn: returns("", circuitbreaker.Mark(errInvalid, circuitbreaker.Ignored)), wantErr: errInvalid},
		"cancelled":                  {ctx: cancelAfter(time.Second), fn: after(2*time.Second, returns("", errDown)), wantErr: errDown},

		"refused":                  {s: &settings{}, open: true, fn: returns("fresh", nil), runs: 1},
		"cancelled beforehand":     {s: &settings{}, ctx: cancelAfter(0), fn: hangs, wantErr: context.Canceled},
		"classed a success":        {s: &settings{Classify: classify}, fn: returns("", errNotFound), wantErr: errNotFound},
		"classed ignored":          {s: &settings{Classify: classify}, fn: returns("", errInvalid), wantErr: errInvalid},
		"slow value":               {s: &settings{SlowCall: time.Second}, fn: after(time.Minute, returns("fresh", nil))},
		"slow not found":           {s: &settings{SlowCall: time.Second, Classify: classify}, fn: after(time.Minute, returns("", errNotFound)), wantErr: errNotFound},
		"slow failure":             {s: &settings{SlowCall: time.Second, Classify: classify}, fn: after(time.Minute, returns("", errDown)), runs: 1},
		"CallTimeout over classes": {s: &settings{SlowCall: time.Second, CallTimeout: time.Minute, Classify: allSuccess}, fn: hangs, runs: 1},
		"Classify panics":          {s: &settings{SlowCall: time.Second, Classify: func(error) circuitbreaker.Outcome { panic("boom") }}, fn: after(time.Minute, returns("", errDown)), runs: 1},
	} {
		variants := []*settings{tt.s}
		if tt.s == nil {
			variants = append(variants, &settings{})
		}
		for _, s := range variants {
			t.Run(fmt.Sprint(name, "/breaker=", s != nil), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					var cb *circuitbreaker.CircuitBreaker
					if s != nil {
						cb = circuitbreaker.MustNew(*s)
					}
					if tt.open {
						cb.ForceOpen()
					}
					ctx, cancel := t.Context(), func() {}
					if tt.ctx != nil {
						ctx, cancel = tt.ctx(ctx)
					}
					defer cancel()
					runs := 0
					r, err := guard.WrapResult(cb, tt.fn, counted(&runs, "spare", nil))(ctx, "")
					fellBack := tt.runs > 0
					if runs != tt.runs || !errors.Is(err, tt.wantErr) || (r.Value == "spare") != fellBack || (r.Cause != nil) != fellBack || r.Stale {
						t.Errorf("got %+v, %v, after %d fallbacks", r, err, runs)
					}
				})
			})
		}
	}
}

func TestFallbacksRunOnceInOrder(t *testing.T) {
	errReplica := errors.New("replica is down")
	var first, second, third int
	fails := counted(&first, "junk", errReplica)
	passes := guard.Func(func(_ context.Context, _ string, cause error) (string, error) { second++; return "", cause })

	v, err := guard.Wrap(nil, returns("", errDown), fails, passes)(t.Context(), "")
	if v != "" || !errors.Is(err, errDown) || !errors.Is(err, errReplica) || err.Error() != "down; fallback: replica is down" {
		t.Errorf("got %q, %v", v, err)
	}
	v, err = guard.Wrap(nil, returns("", errDown), fails, guard.Default[string]("default"), counted(&third, "", nil))(t.Context(), "")
	if v != "default" || err != nil {
		t.Errorf("got %q, %v", v, err)
	}
	if first != 2 || second != 1 || third != 0 {
		t.Errorf("the fallbacks ran %d, %d and %d times", first, second, third)
	}
}

// lateTimer is a context whose deadline has passed and whose timer has yet to fire.
type lateTimer struct{ context.Context }

func (lateTimer) Deadline() (time.Time, bool) { return time.Now().Add(-time.Millisecond), true }

func TestNothingIsSentAfterTheCallersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		var got context.Context
		charge := guard.Func(func(ctx context.Context, _ string, _ error) (string, error) {
			got = ctx
			return "charged", ctx.Err()
		})
		cb := circuitbreaker.MustNew(settings{CallTimeout: time.Second})
		if v, err := guard.Wrap(cb, hangs, charge)(ctx, ""); v != "charged" || err != nil || got != ctx {
			t.Errorf("after CallTimeout, within the caller's deadline: %q, %v", v, err)
		}
		if _, err := guard.Wrap(nil, hangs, charge)(ctx, ""); !errors.Is(err, context.DeadlineExceeded) || got != ctx {
			t.Errorf("after the deadline: %v", err)
		}
		if _, err := guard.Wrap(nil, returns("", errDown), charge)(lateTimer{t.Context()}, ""); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("before the deadline's timer: %v", err)
		}

		cache := guard.LastGood[string, string](1, time.Hour)
		_, _ = guard.Wrap(nil, returns("cached", nil), cache)(t.Context(), "")
		for want, fallback := range map[string]guard.Fallback[string, string]{"cached": cache, "spare": guard.Default[string]("spare")} {
			if v, err := guard.Wrap(cb, hangs, charge, fallback)(ctx, ""); v != want || err != nil {
				t.Errorf("got %q, %v, want %q", v, err, want)
			}
		}
	})
}

func TestIfRefusedRunsOnlyIfNothingWasSent(t *testing.T) {
	open := circuitbreaker.MustNew(settings{})
	open.ForceOpen()
	refusal := open.Run(t.Context(), passing)
	runs := 0
	second := guard.IfRefused(func(context.Context, string, error) (string, error) { runs++; return "second", nil })

	for name, fn := range map[string]lookup{
		"a failure":                    returns("", errDown),
		"a timeout":                    hangs,
		"an inner refusal":             returns("", refusal),
		"a failure and then a refusal": returns("", errors.Join(errDown, refusal)),
	} {
		cb := circuitbreaker.MustNew(settings{CallTimeout: time.Millisecond})
		if v, err := guard.Wrap(cb, fn, second, guard.Default[string]("later"))(t.Context(), ""); v != "later" || runs != 0 {
			t.Errorf("after %s: %q, %v", name, v, err)
		}
	}
	for _, err := range []error{errDown, refusal} {
		fails := func(context.Context, string, error) (string, error) { return "", err }
		for _, earlier := range []guard.Fallback[string, string]{guard.IfRefused(fails), guard.Func(fails)} {
			if _, got := guard.Wrap(open, hangs, earlier, second)(t.Context(), ""); !errors.Is(got, err) || runs != 0 {
				t.Errorf("after a fallback that returned %v: %v", err, got)
			}
		}
	}
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	if _, err := guard.Wrap(open, hangs, second)(late, ""); !errors.Is(err, context.DeadlineExceeded) || runs != 0 {
		t.Errorf("after the deadline: %v", err)
	}

	r, err := guard.WrapResult(open, hangs, guard.LastGood[string, string](1, time.Hour), second)(t.Context(), "")
	if r.Value != "second" || !errors.Is(r.Cause, circuitbreaker.ErrRejected) || err != nil || runs != 1 {
		t.Errorf("after a refusal and an empty cache: %+v, %v", r, err)
	}
}

func TestClassifyIsAskedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, took := range []time.Duration{0, time.Minute} {
			for _, err := range []error{errDown, errNotFound, errInvalid} {
				asked := 0
				cb := circuitbreaker.MustNew(settings{SlowCall: time.Second, Classify: func(got error) circuitbreaker.Outcome {
					asked++
					return classify(got)
				}})
				_, _ = guard.Wrap(cb, after(took, returns("", err)), guard.Default[string]("spare"))(t.Context(), "")
				if failed := cb.Counts().Failures == 1; asked != 1 || failed != (took > 0 || errors.Is(err, errDown)) {
					t.Errorf("%v after %v: asked %d times, and counted %+v", err, took, asked, cb.Counts())
				}
			}
		}
	})
}

func TestATypedNilErrorIsAFailure(t *testing.T) {
	var typedNil error = (*fs.PathError)(nil)
	for _, err := range []error{typedNil, fmt.Errorf("read: %w", typedNil), errors.Join(errDown, typedNil)} {
		ctx, cb, runs := t.Context(), circuitbreaker.MustNew(settings{MaxConcurrent: 1}), 0
		for _, cb := range []*circuitbreaker.CircuitBreaker{cb, nil} {
			get := guard.Wrap(cb, returns("", err), counted(&runs, "", err), counted(&runs, "", typedNil), guard.Default[string]("spare"))
			if v, got := get(ctx, ""); v != "spare" {
				t.Errorf("Wrap: %q, %v", v, got)
			}
			if _, got := guard.Go(ctx, cb, func(context.Context) (int, error) { return 0, err }).Wait(ctx); got != err { //nolint:errorlint // errors.Is would panic
				t.Errorf("Go: %v", got)
			}
		}
		wantTotals(t, cb, circuitbreaker.Counts{Requests: 2, Failures: 2})

		if _, got := guard.Wrap(cb, returns("", circuitbreaker.Mark(err, circuitbreaker.Ignored)), counted(&runs, "", nil))(ctx, ""); got == nil || runs != 4 {
			t.Errorf("marked as ignored: %d fallbacks", runs)
		}
		if got := (guard.HealthCheck{Check: func(context.Context) error { return err }}).Once(ctx, cb); !errors.Is(got, guard.ErrUnhealthy) {
			t.Errorf("Once: %v", got)
		}
		wantState(t, cb, circuitbreaker.StateOpen)
	}
}

func TestCancellationsCountedAsFailuresGetNoFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb, runs := circuitbreaker.MustNew(settings{}), 0
		get := guard.Wrap(cb, hangs, counted(&runs, "", nil))
		for range 4 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(5*time.Second, cancel)
			_, _ = get(ctx, "")
		}
		if failures := cb.Counts().Failures; failures == 0 || runs != 0 {
			t.Errorf("%d failures and %d fallbacks", failures, runs)
		}
	})
}

func TestFinalIsASuccess(t *testing.T) {
	cb := circuitbreaker.MustNew(settings{})
	if _, err := guard.Wrap(cb, returns("", guard.Final(errNotFound)))(t.Context(), ""); err.Error() != "not found" {
		t.Errorf("got %v", err)
	}
	_, _ = guard.Go(t.Context(), cb, func(context.Context) (int, error) { return 0, guard.Final(errNotFound) }).Wait(t.Context())
	_ = cb.Run(t.Context(), func(context.Context) error { return fmt.Errorf("get: %w", guard.Final(errNotFound)) })
	_, _ = circuitbreaker.Do(t.Context(), cb, func(context.Context) (int, error) { return 0, guard.Final(errNotFound) })
	wantTotals(t, cb, circuitbreaker.Counts{Requests: 4, Successes: 4})
	if err := guard.Final(nil); err != nil {
		t.Errorf("Final(nil) is %v", err)
	}
}

func TestPanicInWrapIsAFailureAndTravelsOn(t *testing.T) {
	cb, runs := circuitbreaker.MustNew(settings{}), 0
	defer func() {
		if v := recover(); v != "boom" || runs != 0 {
			t.Errorf("recovered %v, after %d fallbacks", v, runs)
		}
		wantTotals(t, cb, circuitbreaker.Counts{Requests: 1, Failures: 1})
	}()
	_, _ = guard.Wrap(cb, func(context.Context, string) (string, error) { panic("boom") }, counted(&runs, "", nil))(t.Context(), "")
}

func TestMistakesShowAtOnce(t *testing.T) {
	cb := circuitbreaker.MustNew(settings{})
	for want, build := range map[string]func(){
		"breaker is nil":           func() { guard.Wrap(nil, hangs) },
		"the function or":          func() { guard.Wrap[string, string](cb, nil) },
		"a fallback is nil":        func() { guard.Wrap(cb, hangs, nil) },
		"fallback function is nil": func() { guard.Func[string, string](nil) },
		"could never run": func() {
			guard.Wrap(nil, hangs, guard.IfRefused(func(context.Context, string, error) (string, error) { return "", nil }))
		},
		"maxKeys is 0":  func() { guard.LastGood[string, string](0, time.Hour) },
		"maxAge is -1s": func() { guard.LastGood[string, string](1, -time.Second) },
	} {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("recovered %q", got)
				}
			}()
			build()
		})
	}
}

func TestWrapAllocatesAtMostOnce(t *testing.T) {
	closed, open := circuitbreaker.MustNew(settings{}), circuitbreaker.MustNew(settings{})
	closed.ForceClosed()
	open.ForceOpen()
	ctx, spare := t.Context(), guard.Default[string]("spare")
	for name, get := range map[string]lookup{
		"passes":           guard.Wrap(closed, returns("", nil)),
		"fails, default":   guard.Wrap(closed, returns("", errDown), spare),
		"refused, default": guard.Wrap(open, returns("", nil), spare),
		"passes, cached":   guard.Wrap(closed, returns("", nil), guard.LastGood[string, string](1, time.Hour)),
	} {
		if n := testing.AllocsPerRun(1000, func() { _, _ = get(ctx, "key") }); n > 1 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}
