package guard_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// sleeps ignores its context.
func sleeps(d time.Duration) func(context.Context) (int, error) {
	return func(context.Context) (int, error) {
		time.Sleep(d)
		return 7, nil
	}
}

func TestWaitCanBeGivenUpAndRepeated(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{CallTimeout: time.Hour})
		f := guard.Go(t.Context(), cb, sleeps(time.Minute))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := f.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		if v, err := f.Wait(context.Background()); v != 7 || err != nil {
			t.Errorf("with a context that never ends: %v, %v", v, err)
		}
		<-f.Done()
		wantTotals(t, cb, circuitbreaker.Counts{Requests: 1, Successes: 1})
		for range 20 {
			if v, err := f.Wait(ctx); v != 7 || err != nil {
				t.Fatalf("with a result and an ended context: %v, %v", v, err)
			}
		}
	})
}

func TestRefusedFutureIsDoneAtOnce(t *testing.T) {
	cb := circuitbreaker.MustNew(settings{})
	cb.ForceOpen()
	for range 100 {
		f := guard.Go(t.Context(), cb, func(context.Context) (int, error) { t.Error("it ran"); return 0, nil })
		select {
		case <-f.Done():
		default:
			t.Fatal("the refusal was left to another goroutine")
		}
		if _, err := f.Wait(t.Context()); !errors.Is(err, circuitbreaker.ErrOpenState) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestWaitingEndsAtCallTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb, start := circuitbreaker.MustNew(settings{CallTimeout: time.Second, MaxConcurrent: 1}), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		f := guard.Go(ctx, cb, sleeps(time.Minute))
		cancel()
		if _, err := f.Wait(t.Context()); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
		if _, err := guard.Go(t.Context(), cb, sleeps(0)).Wait(t.Context()); !errors.Is(err, circuitbreaker.ErrMaxConcurrent) {
			t.Errorf("while the function still runs: %v", err)
		}
		time.Sleep(time.Hour)
		if v, err := f.Wait(t.Context()); v != 0 || err == nil {
			t.Errorf("the late result replaced the timeout: %v, %v", v, err)
		}
		if _, err := guard.Go(t.Context(), cb, sleeps(0)).Wait(t.Context()); err != nil {
			t.Errorf("once it has returned: %v", err)
		}
		wantTotals(t, cb, circuitbreaker.Counts{Requests: 2, Successes: 1, Failures: 1, Rejected: 1})
	})
}

func TestFuturesThatNeverReturnAreBounded(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"CallTimeout": time.Second, "no timeout": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const maxConcurrent = 10
				var started atomic.Int32
				cb, release := circuitbreaker.MustNew(settings{MaxConcurrent: maxConcurrent, CallTimeout: timeout}), make(chan struct{})
				for range 6 * time.Hour / time.Second {
					guard.Go(t.Context(), cb, func(context.Context) (int, error) { started.Add(1); <-release; return 0, nil })
					time.Sleep(time.Second)
				}
				if n := started.Load(); n > 2*maxConcurrent {
					t.Errorf("%d goroutines are stuck", n)
				}
				close(release)
				time.Sleep(time.Minute)
				if _, err := guard.Go(t.Context(), cb, sleeps(0)).Wait(t.Context()); err != nil {
					t.Errorf("once they have returned: %v", err)
				}
			})
		})
	}
}

func TestDryRunTimesNoFutureOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{CallTimeout: time.Second, DryRun: true})
		if v, err := guard.Go(t.Context(), cb, sleeps(time.Minute)).Wait(t.Context()); v != 7 || err != nil {
			t.Errorf("got %v, %v", v, err)
		}
	})
}

func explode(context.Context) (int, error) { panic("boom") }

func quit(context.Context) (int, error) {
	runtime.Goexit()
	return 0, nil
}

func TestCrashIsLoggedCountedAndReturned(t *testing.T) {
	for frame, tt := range map[string]struct {
		fn      func(context.Context) (int, error)
		value   any
		message string
	}{
		"guard_test.explode": {explode, "boom", "guard: the call panicked: boom"},
		"guard_test.quit":    {quit, nil, "guard: the call ended its goroutine"},
	} {
		t.Run(frame, func(t *testing.T) {
			var log bytes.Buffer
			cb := circuitbreaker.MustNew(settings{
				Logger:   slog.New(slog.NewTextHandler(&log, nil)),
				Classify: func(error) circuitbreaker.Outcome { return circuitbreaker.Success },
			})
			_, err := guard.Go(t.Context(), cb, tt.fn).Wait(t.Context())
			var crash *guard.PanicError
			if !errors.As(err, &crash) || crash.Value != tt.value || err.Error() != tt.message || !bytes.Contains(crash.Stack, []byte(frame)) {
				t.Errorf("got %v", err)
			}
			if !strings.Contains(log.String(), frame) {
				t.Errorf("the log has no stack: %s", &log)
			}
			wantTotals(t, cb, circuitbreaker.Counts{Requests: 1, Failures: 1})
		})
	}
}

func TestSubscriberCannotStrandAWaiter(t *testing.T) {
	for name, tt := range map[string]struct {
		subscriber func()
		want       error
	}{
		"Goexit": {runtime.Goexit, errDown},
		"blocks": {func() { time.Sleep(time.Minute) }, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cb := circuitbreaker.MustNew(settings{ConsecutiveFailures: 1, CallTimeout: time.Second})
				cb.OnEnter(circuitbreaker.StateOpen, func(circuitbreaker.Transition) { tt.subscriber() })
				f := guard.Go(t.Context(), cb, func(context.Context) (int, error) { return 0, errDown })
				if _, err := f.Wait(t.Context()); !errors.Is(err, tt.want) {
					t.Errorf("got %v", err)
				}
				time.Sleep(time.Hour)
			})
		})
	}
}

func TestFutureOfAWrappedFunctionGetsItsFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get := guard.Wrap(circuitbreaker.MustNew(settings{}), hangs, guard.Default[string]("spare"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		f := guard.Go(ctx, nil, func(ctx context.Context) (string, error) { return get(ctx, "") })
		if v, err := f.Wait(t.Context()); v != "spare" || err != nil {
			t.Errorf("got %q, %v", v, err)
		}
	})
}
