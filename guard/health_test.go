package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

func passing(context.Context) error { return nil }
func failing(context.Context) error { return errDown }

// start runs h until stop is called, or the test ends.
func start(t *testing.T, h guard.HealthCheck, cb *circuitbreaker.CircuitBreaker) (stop func()) {
	ctx, stop := context.WithCancel(circuitbreaker.WithPriority(t.Context(), circuitbreaker.PriorityEssential)) // which must lift no bound
	go func() {
		if err := h.Run(ctx, cb); err != nil {
			t.Error(err)
		}
	}()
	synctest.Wait()
	return stop
}

func TestNoCallIsSpentWhileTheCheckFails(t *testing.T) {
	for _, interval := range []time.Duration{0, 10 * time.Millisecond, time.Minute} {
		t.Run(interval.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var checks atomic.Int32
				var well atomic.Bool
				cb := circuitbreaker.MustNew(settings{})
				start(t, guard.HealthCheck{Interval: interval, Check: func(ctx context.Context) error {
					if well.Load() {
						return nil
					}
					if checks.Add(1)%2 == 0 { // a quick failure and then a timeout leave the longest gap
						<-ctx.Done()
					}
					return errDown
				}}, cb)

				time.Sleep(10 * time.Minute)
				if g := cb.Snapshot().Generation; g.Number != 2 || g.State != circuitbreaker.StateOpen {
					t.Errorf("the first open period has not lasted: %+v", g)
				}
				well.Store(true)
				time.Sleep(interval + 10*time.Second)
				wantState(t, cb, circuitbreaker.StateHalfOpen)
				wantTotals(t, cb, circuitbreaker.Counts{})
				_ = cb.Run(t.Context(), passing)
				wantState(t, cb, circuitbreaker.StateClosed)
			})
		})
	}
}

// callEvery makes a real call after each pause, until the test ends.
func callEvery(t *testing.T, pause time.Duration, cb *circuitbreaker.CircuitBreaker, call func(context.Context) error) {
	go func() {
		for tick := time.Tick(pause); t.Context().Err() == nil; {
			go cb.Run(t.Context(), call) //nolint:errcheck // the breaker counts it
			select {
			case <-tick:
			case <-t.Context().Done():
			}
		}
	}()
	synctest.Wait()
}

func hanging(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestAFlakyCheckRefusesNothingWhileCallsSucceed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, tt := range map[string]struct {
		pause time.Duration // between real calls
		fails func(check int) bool
		how   func(context.Context) error
	}{
		"one in 24 times out":              {500 * time.Millisecond, func(n int) bool { return n%24 == 0 }, hanging},
		"and calls are five minutes apart": {5 * time.Minute, func(n int) bool { return n%24 == 0 }, hanging},
		"one in ten fails, at random":      {500 * time.Millisecond, func(int) bool { return random.IntN(10) == 0 }, failing},
		"four in five fail":                {500 * time.Millisecond, func(n int) bool { return n%5 != 0 }, failing},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var checks, heard atomic.Int32
				cb := circuitbreaker.MustNew(settings{})
				callEvery(t, tt.pause, cb, passing)
				start(t, guard.HealthCheck{
					Check: func(ctx context.Context) error {
						if tt.fails(int(checks.Add(1))) {
							return tt.how(ctx)
						}
						return nil
					},
					OnResult: func(err error) {
						if err != nil {
							heard.Add(1)
						}
					},
				}, cb)
				time.Sleep(time.Hour)
				if s := cb.Snapshot(); s.Trips != 0 || s.Totals.Rejected != 0 || heard.Load() < 25 {
					t.Errorf("after %d failed checks: %+v", heard.Load(), s)
				}
			})
		})
	}
}

func TestHowSoonFailingChecksTrip(t *testing.T) {
	const often = 130 * time.Millisecond
	for name, tt := range map[string]struct {
		pause       time.Duration // between real calls; 0 for none
		call, check func(context.Context) error
		maxFailures int
		want        time.Duration // after the start of the first check that fails
	}{
		"never called":            {check: failing},
		"idle since a success":    {pause: time.Hour, call: passing, check: failing, want: time.Second},
		"calls fail":              {pause: often, call: failing, check: failing},
		"calls hang":              {pause: often, call: hanging, check: hanging, want: 5 * time.Second},
		"calls succeed":           {pause: often, call: passing, check: failing, want: 16 * time.Second},
		"calls succeed, no doubt": {pause: often, call: passing, check: failing, maxFailures: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				firstFailure := time.Now().Add(time.Minute)
				later := func(fn func(context.Context) error) func(context.Context) error {
					return func(ctx context.Context) error {
						if time.Until(firstFailure) > 4*time.Second {
							return nil
						}
						return fn(ctx)
					}
				}
				cb := circuitbreaker.MustNew(settings{ReadyToTrip: func(circuitbreaker.Counts) bool { return false }})
				if tt.pause > 0 {
					callEvery(t, tt.pause, cb, later(tt.call))
				}
				start(t, guard.HealthCheck{Check: later(tt.check), MaxFailures: tt.maxFailures}, cb)
				time.Sleep(10 * time.Minute)
				if g := cb.Snapshot().Generation; g.Number != 2 || g.Start.Sub(firstFailure) != tt.want {
					t.Errorf("generation %d began after %v, want %v", g.Number, g.Start.Sub(firstFailure), tt.want)
				}
			})
		})
	}
}

func TestOneFailedCheckHoldsABreakerThatIsNotClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{})
		_ = cb.Run(t.Context(), passing)
		cb.Trip(time.Millisecond)
		start(t, guard.HealthCheck{Check: failing}, cb)()
		time.Sleep(7 * time.Second)
		wantState(t, cb, circuitbreaker.StateOpen)
	})
}

func TestATripCarriesTheChecksError(t *testing.T) {
	cb := circuitbreaker.MustNew(settings{})
	var heard error
	cb.OnEnter(circuitbreaker.StateOpen, func(t circuitbreaker.Transition) { heard = t.Err })
	_ = guard.HealthCheck{Check: failing, Hold: time.Hour}.Once(t.Context(), cb)
	outage, _ := cb.Outage()
	if outage.Rule != circuitbreaker.RuleHealthCheck || !errors.Is(outage.Cause, errDown) || !errors.Is(heard, guard.ErrUnhealthy) {
		t.Errorf("the outage is %+v, and the subscriber heard %v", outage, heard)
	}
}

func TestChecksLeaveOtherReasonsAlone(t *testing.T) {
	for name, tt := range map[string]struct {
		prepare func(*circuitbreaker.CircuitBreaker)
		check   func(context.Context) error
	}{
		"real failures, passing": {func(cb *circuitbreaker.CircuitBreaker) { _ = cb.Run(context.Background(), failing) }, passing},
		"real failures, failing": {func(cb *circuitbreaker.CircuitBreaker) { _ = cb.Run(context.Background(), failing) }, failing},
		"forced open":            {(*circuitbreaker.CircuitBreaker).ForceOpen, passing},
		"forced closed":          {(*circuitbreaker.CircuitBreaker).ForceClosed, failing},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cb := circuitbreaker.MustNew(settings{ConsecutiveFailures: 1, OpenTimeout: time.Hour})
				tt.prepare(cb)
				before := cb.Snapshot()
				start(t, guard.HealthCheck{Check: tt.check}, cb)
				time.Sleep(30 * time.Minute)
				before.Recent = circuitbreaker.Recent{} // time alone empties it
				if now := cb.Snapshot(); now != before {
					t.Errorf("%+v became %+v", before, now)
				}
			})
		})
	}
}

func TestCheckMayGoThroughTheBreakerThatItHoldsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb, recovery := circuitbreaker.MustNew(settings{}), time.Now().Add(time.Minute)
		start(t, guard.HealthCheck{Check: func(ctx context.Context) error {
			if time.Now().Before(recovery) {
				return cb.Run(ctx, failing)
			}
			return cb.Run(ctx, passing)
		}}, cb)
		time.Sleep(time.Minute)
		wantState(t, cb, circuitbreaker.StateOpen)
		time.Sleep(time.Minute)
		wantState(t, cb, circuitbreaker.StateHalfOpen) // and a check is no probe
	})
}

func TestBreakerRecoversWhenTheCheckerStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{})
		start(t, guard.HealthCheck{Check: failing}, cb)()
		time.Sleep(8*time.Second - time.Nanosecond)
		wantState(t, cb, circuitbreaker.StateOpen)
		time.Sleep(time.Nanosecond)
		wantState(t, cb, circuitbreaker.StateHalfOpen)
	})
}

func TestStoppingInMidCheckIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{})
		h := guard.HealthCheck{
			Check:    func(ctx context.Context) error { <-ctx.Done(); return errDown },
			OnResult: func(err error) { t.Errorf("heard %v", err) },
		}
		start(t, h, cb)()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := h.Once(ctx, cb); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, guard.ErrUnhealthy) {
			t.Errorf("got %v", err)
		}
		wantState(t, cb, circuitbreaker.StateClosed)
	})
}

func TestOnce(t *testing.T) {
	for want, check := range map[string]func(context.Context) error{
		"<nil>":                          passing,
		"health check failed: down":      failing,
		"health check failed: not found": func(context.Context) error { return guard.Final(errNotFound) },
		"health check failed: guard: the call panicked: boom":                        func(context.Context) error { panic("boom") },
		"health check failed: guard: no result within 2s: context deadline exceeded": func(context.Context) error { time.Sleep(time.Minute); return nil },
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cb := circuitbreaker.MustNew(settings{Logger: slog.New(slog.DiscardHandler)})
				_ = cb.Run(t.Context(), passing)
				var heard []error
				err := guard.HealthCheck{Check: check, Hold: time.Second, OnResult: func(err error) { heard = append(heard, err) }}.Once(t.Context(), cb)
				if fmt.Sprint(err) != want || len(heard) != 1 || !errors.Is(heard[0], err) {
					t.Errorf("got %v, and heard %v", err, heard)
				}
				if held := cb.Snapshot().RetryAt.Equal(time.Now().Add(time.Second)); held != (err != nil) || held != errors.Is(err, guard.ErrUnhealthy) {
					t.Errorf("after %v: %+v", err, cb.Snapshot())
				}
				time.Sleep(time.Hour)
			})
		})
	}
}

func TestStuckChecksAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int32
		var last atomic.Value
		cb, release := circuitbreaker.MustNew(settings{}), make(chan struct{})
		start(t, guard.HealthCheck{
			Check:    func(context.Context) error { started.Add(1); <-release; return nil },
			OnResult: func(err error) { last.Store(fmt.Sprint(err)) },
		}, cb)
		time.Sleep(time.Hour)
		if started.Load() != 100 || last.Load() != "health check failed: 100 earlier checks have not returned" {
			t.Errorf("%d checks started, and the last result is %v", started.Load(), last.Load())
		}
		wantState(t, cb, circuitbreaker.StateOpen)
		close(release)
		time.Sleep(time.Minute)
		wantState(t, cb, circuitbreaker.StateHalfOpen)
	})
}

func TestWrongFieldsAreNamed(t *testing.T) {
	cb := circuitbreaker.MustNew(settings{})
	for want, err := range map[string]error{
		"Check is nil":                     guard.HealthCheck{}.Once(t.Context(), cb),
		"breaker to hold open is nil":      guard.HealthCheck{Check: failing}.Once(t.Context(), nil),
		"Interval is -1s":                  guard.HealthCheck{Check: failing, Interval: -time.Second}.Run(t.Context(), cb),
		"Timeout is 100000h":               guard.HealthCheck{Check: failing, Timeout: 100_000 * time.Hour}.Once(t.Context(), cb),
		"MaxFailures is -1":                guard.HealthCheck{Check: failing, MaxFailures: -1}.Run(t.Context(), cb),
		"Hold is -1s":                      guard.HealthCheck{Check: failing, Hold: -time.Second}.Once(t.Context(), cb),
		"Hold is 7s: it must be more than": guard.HealthCheck{Check: failing, Hold: 7 * time.Second}.Run(t.Context(), cb),
	} {
		if !strings.Contains(fmt.Sprint(err), want) || errors.Is(err, guard.ErrUnhealthy) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	wantState(t, cb, circuitbreaker.StateClosed)
}
