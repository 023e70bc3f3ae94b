package circuitbreaker_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestLifeCycle(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 20, OpenTimeout: 30 * time.Second}, func(_ *testing.T, r *Rig) {
		r.Is(StateClosed)
		r.Calls(19, ErrDown)
		r.Is(StateClosed)
		r.Calls(1, ErrDown)
		r.Is(StateOpen)
		Sleep(10 * time.Second)
		r.Is(StateOpen)
		Sleep(20 * time.Second)
		r.Is(StateHalfOpen)
		r.Calls(1, nil)
		r.Is(StateClosed)
		r.Calls(20, ErrDown)
		r.Is(StateOpen)
	})
}

func TestClosedRules(t *testing.T) {
	type run struct {
		n      int
		result error
	}
	never := func(Counts) bool { return false }
	for name, c := range map[string]struct {
		s    Settings
		runs []run
		want State
	}{
		"five failures by default":        {Settings{}, []run{{5, ErrDown}}, StateClosed},
		"six failures by default":         {Settings{}, []run{{6, ErrDown}}, StateOpen},
		"a success ends a streak":         {Settings{ConsecutiveFailures: 2}, []run{{1, ErrDown}, {1, nil}, {1, ErrDown}}, StateClosed},
		"an error classed a success too":  {Settings{ConsecutiveFailures: 2}, []run{{1, ErrDown}, {1, ErrNotFound}, {1, ErrDown}}, StateClosed},
		"an ignored call does not":        {Settings{ConsecutiveFailures: 2}, []run{{1, ErrDown}, {1, ErrSkip}, {1, ErrDown}}, StateOpen},
		"nor does it extend one":          {Settings{ConsecutiveFailures: 2}, []run{{1, ErrDown}, {5, ErrSkip}}, StateClosed},
		"ReadyToTrip replaces the six":    {Settings{ReadyToTrip: never}, []run{{100, ErrDown}}, StateClosed},
		"any rule can trip":               {Settings{ReadyToTrip: never, FailureRate: 0.9, ConsecutiveFailures: 3}, []run{{3, ErrDown}}, StateOpen},
		"56 in 99 against 0.57":           {Settings{FailureRate: 0.57, MinCalls: 99}, []run{{43, nil}, {56, ErrDown}}, StateClosed},
		"57 in 100 against 0.57":          {Settings{FailureRate: 0.57, MinCalls: 100}, []run{{43, nil}, {57, ErrDown}}, StateOpen},
		"1 of 1":                          {Settings{FailureRate: 0.5}, []run{{1, ErrDown}}, StateClosed},
		"6 of 4,000":                      {Settings{FailureRate: 0.5}, []run{{3994, nil}, {6, ErrDown}}, StateClosed},
		"one short of MinCalls":           {Settings{FailureRate: 0.5}, []run{{1, nil}, {5, ErrSkip}, {18, ErrDown}}, StateClosed},
		"at MinCalls":                     {Settings{FailureRate: 0.5}, []run{{1, nil}, {19, ErrDown}}, StateOpen},
		"MinCalls in a row":               {Settings{FailureRate: 0.5, ConsecutiveFailures: 50}, []run{{1000, nil}, {20, ErrDown}}, StateOpen},
		"a success is no moment to trip":  {Settings{FailureRate: 0.5}, []run{{19, ErrDown}, {1, nil}}, StateClosed},
		"a small window lowers MinCalls":  {Settings{FailureRate: 0.5, WindowCalls: 4}, []run{{100, nil}, {2, ErrDown}}, StateOpen},
		"a large window leaves it at 20":  {Settings{FailureRate: 0.5, WindowCalls: 100}, []run{{1, nil}, {19, ErrDown}}, StateOpen},
		"old results leave a call window": {Settings{FailureRate: 0.5, WindowCalls: 4}, []run{{1, ErrDown}, {3, nil}, {1, ErrDown}}, StateClosed},
	} {
		t.Run(name, func(t *testing.T) {
			c.s.Classify = ByName
			Bubble(t, c.s, func(_ *testing.T, r *Rig) {
				for _, run := range c.runs {
					r.Calls(run.n, run.result)
				}
				r.Is(c.want)
			})
		})
	}
}

func TestWindowAtAnyAlignment(t *testing.T) {
	for offset := 0; offset < 1000; offset += 137 {
		var seen Counts
		s := Settings{Window: 10 * time.Second, ReadyToTrip: func(c Counts) bool { seen = c; return false }}
		Bubble(t, s, func(t *testing.T, r *Rig) {
			for ms := -12_000 - offset; ms < 1000; ms++ {
				time.Sleep(time.Millisecond)
				if ms >= 0 && ms%10 != 0 {
					r.Calls(1, ErrDown)
				} else {
					r.Calls(1, nil)
				}
			}
			Between(t, seen.FailureRate(), 0.09, 0.092)
			Equal(t, seen.Requests, seen.Successes+900)
			Equal(t, seen.ConsecutiveFailures, 9)
		})
	}
}

func TestDefaultWindowIsTenSeconds(t *testing.T) {
	for wait, want := range map[time.Duration]State{9700 * time.Millisecond: StateOpen, 10 * time.Second: StateClosed} {
		Bubble(t, Settings{FailureRate: 0.5}, func(_ *testing.T, r *Rig) {
			r.Calls(18, ErrDown)
			r.Calls(1, nil)
			Sleep(wait)
			r.Calls(1, ErrDown)
			r.Is(want)
		})
	}
}

func TestOldSuccessesDoNotShield(t *testing.T) {
	Bubble(t, Settings{FailureRate: 0.5}, func(_ *testing.T, r *Rig) {
		r.Calls(1_000_000, nil)
		Sleep(time.Hour)
		r.Calls(10, ErrDown)
		r.Calls(1, nil)
		r.Calls(8, ErrDown)
		r.Is(StateClosed)
		r.Calls(1, ErrDown)
		r.Is(StateOpen)
	})
}

func TestSlowFailuresTrip(t *testing.T) {
	Bubble(t, Settings{FailureRate: 0.5, Window: 10 * time.Second}, func(_ *testing.T, r *Rig) {
		for range 20 {
			p := r.Admit()
			Sleep(30 * time.Second)
			p.Done(ErrDown)
		}
		r.Is(StateOpen)
	})
}

func TestCallsInFlightDoNotDilute(t *testing.T) {
	for _, s := range []Settings{
		{FailureRate: 0.5},
		{Window: time.Minute, ReadyToTrip: func(c Counts) bool { return c.Requests == 20 && c.Failures == 20 }},
	} {
		Bubble(t, s, func(_ *testing.T, r *Rig) {
			for range 1000 {
				r.Admit()
			}
			r.Calls(20, ErrDown)
			r.Is(StateOpen)
		})
	}
}

func TestReadyToTripSeesTheGeneration(t *testing.T) {
	var seen []Counts
	Bubble(t, Settings{ReadyToTrip: func(c Counts) bool { seen = append(seen, c); return true }}, func(t *testing.T, r *Rig) {
		r.Calls(2, nil)
		r.Admit()
		r.Admit().Cancel()
		Sleep(time.Hour)
		r.Calls(1, ErrDown)
		Equal(t, seen, []Counts{{Requests: 5, Successes: 2, Failures: 1, Ignored: 1, ConsecutiveFailures: 1}})
		r.Is(StateOpen)
	})
}

func TestOnlyAReshapedWindowStartsEmpty(t *testing.T) {
	var seen Counts
	s := Settings{WindowCalls: 10, ReadyToTrip: func(c Counts) bool { seen = c; return false }}
	Bubble(t, s, func(t *testing.T, r *Rig) {
		for _, step := range []struct {
			window time.Duration
			calls  int
			want   uint64
		}{{0, 10, 1}, {0, 10, 2}, {0, 11, 1}, {time.Minute, 0, 1}, {time.Minute, 0, 2}, {time.Hour, 0, 1}, {0, 0, 7}} {
			s.Window, s.WindowCalls = step.window, step.calls
			Equal(t, r.Configure(s), nil)
			r.Calls(1, ErrDown)
			Equal(t, seen.Failures, step.want)
			Equal(t, seen.ConsecutiveFailures, r.Counts().Failures)
		}
	})
}

// abandon makes a call whose caller gives up after d. The driver says so in words of its own.
func abandon(r *Rig, d time.Duration, answered bool) Outcome {
	r.T.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := r.AdmitCtx(ctx)
	if answered {
		p.Answered()
	}
	time.Sleep(d)
	cancel()
	return p.Done(errors.New("pq: canceling statement due to user request"))
}

func TestCancelledCallsAreIgnored(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		for range 100 {
			abandon(r, time.Millisecond, false)
		}
		Equal(t, r.Counts(), Counts{Requests: 100, Ignored: 100})
	})
}

func TestHungUpstreamTrips(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		Equal(t, abandon(r, 5*time.Second, false), Ignored)
		Equal(t, abandon(r, 5*time.Second, false), Ignored)
		Equal(t, abandon(r, 4*time.Second, false), Ignored)
		Equal(t, abandon(r, time.Second, false), Failure)
		r.Admit().Cancel()
		for range 5 {
			Equal(t, abandon(r, 5*time.Second, false), Failure)
		}
		r.Is(StateOpen)
	})
}

func TestSignsOfLifeExcuseCancellations(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		for _, sign := range []func(){func() { r.Calls(1, nil) }, func() { r.Admit().Answered() }} {
			for range 5 {
				Equal(t, abandon(r, time.Minute, false), Ignored)
				sign()
			}
		}
		abandon(r, 0, true)
		Equal(t, abandon(r, time.Minute, false), Ignored) // the answered one started no clock
	})
}

func TestAnswersAndStreaks(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 3}, func(t *testing.T, r *Rig) {
		for range 10 {
			r.Calls(2, ErrDown)
			r.Admit().Answered()
			Equal(t, r.Counts().ConsecutiveFailures, 0)
		}
		for range 3 {
			p := r.Admit()
			p.Answered()
			p.Done(ErrDown)
		}
		r.Is(StateOpen)
	})
}

func TestRampUp(t *testing.T) {
	Bubble(t, Settings{RampUp: 10 * time.Second}, func(t *testing.T, r *Rig) {
		share := func() (admitted float64) {
			for range 2000 {
				if err := r.Call(nil); err == nil {
					admitted++
				} else if !errors.Is(err, ErrOpenState) {
					t.Fatal(err)
				}
			}
			return admitted / 2000
		}
		Equal(t, share(), 1)
		r.HalfOpen()
		r.Calls(1, nil)
		Between(t, share(), 0.05, 0.15)
		Sleep(5 * time.Second)
		Between(t, share(), 0.47, 0.63)
		Sleep(5 * time.Second)
		Equal(t, share(), 1)
		Equal(t, r.Counts().Requests+r.Counts().Rejected, 6000)

		r.HalfOpen()
		r.Reset()
		Equal(t, share(), 1)

		Equal(t, r.Configure(Settings{RampUp: time.Hour, DryRun: true}), nil)
		r.HalfOpen()
		r.Calls(1, nil)
		Equal(t, share(), 1)
		Between(t, r.Counts().Rejected, 1700, 1900)
	})
}

func TestLateResultsGoToTotalsOnly(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: 30 * time.Second}, func(t *testing.T, r *Rig) {
		late := []*Permit{r.Admit(), r.Admit(), r.Admit()}
		value, err := Do(context.Background(), r.CircuitBreaker, func(context.Context) (string, error) {
			r.Calls(6, ErrDown)
			return "late", nil
		})
		Equal(t, value, "late")
		Equal(t, err, nil)
		r.Is(StateOpen)

		Sleep(29 * time.Second)
		late[0].Done(ErrDown)
		late[1].Cancel()
		for range 10 {
			r.Refused(ErrOpenState)
			Sleep(100 * time.Millisecond)
		}
		late[2].Done(ErrDown)
		r.Calls(1, nil)
		Equal(t, len(r.Heard()), 3)
		Equal(t, r.History()[0].Counts, Counts{Requests: 10, Failures: 6, ConsecutiveFailures: 6})
		Equal(t, r.Snapshot().Totals, Counts{Requests: 11, Successes: 2, Failures: 8, Ignored: 1, Rejected: 10})
	})
}

func TestOpenPeriodEndsWithoutTraffic(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: 5 * time.Second}, func(t *testing.T, r *Rig) {
		r.Calls(6, ErrDown)
		Sleep(5*time.Second - 1)
		Equal(t, len(r.Heard()), 1)
		Sleep(1)
		Equal(t, []State{r.Last().From, r.Last().To}, []State{StateOpen, StateHalfOpen})
		Equal(t, r.Last().Reason, ReasonTimeout)
		r.Is(StateHalfOpen)
	})
}

// TestOpenPeriodIsExact wakes at the same instant as the timer, and in either order.
func TestOpenPeriodIsExact(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		for i := range 40 {
			r.Trip(0)
			for range 1100 { // enough for the breaker to stop reading the clock
				r.Refused(ErrOpenState)
			}
			time.Sleep(time.Minute - 1)
			Equal(t, r.Refusal(ErrOpenState).State, StateOpen)
			time.Sleep(time.Nanosecond)
			[]func(){
				func() { r.Is(StateHalfOpen) },
				func() { Equal(t, r.Snapshot().Generation.State, StateHalfOpen) },
				func() { Equal(t, r.Counts(), Counts{}) },
				func() { h := r.History(); Equal(t, h[len(h)-1].State, StateOpen) },
				func() {},
			}[i%5]()
			r.Calls(1, nil)
		}
	})
}

func TestSleepingUntilRetryAtIsAdmittedOnTheRealClock(t *testing.T) {
	r := NewRig(t, Settings{})
	for range 100 {
		r.Trip(2 * time.Millisecond)
		var refusal *RejectedError
		if errors.As(r.Call(nil), &refusal) {
			time.Sleep(time.Until(refusal.RetryAt))
			r.Calls(1, nil)
		}
	}
}

func TestDoublingPeriod(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		seen := map[time.Duration]bool{}
		for i := range 10_000 {
			r.Calls(1, ErrDown)
			aim := min(time.Second<<min(i, 10), time.Minute)
			Between(t, r.Period(), max(aim*9/10, time.Second), min(aim*11/10, time.Minute))
			seen[r.Period()] = true
			time.Sleep(r.Period())
		}
		Between(t, len(seen), 5000, 10_000)
		Equal(t, r.Snapshot().Trips, 1)
		r.Calls(1, nil)
		r.Is(StateClosed)
	})
}

func TestDoublingUpToTheLargestDuration(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: 1<<63 - 1}, func(t *testing.T, r *Rig) {
		for range 100 {
			r.HalfOpen()
		}
		r.Calls(1, ErrDown)
		Between(t, r.Period(), 1<<62, 1<<63-1)
	})
}

func TestWhenAnOutageIsOver(t *testing.T) {
	for name, c := range map[string]struct {
		pause func(r *Rig, lastOpen time.Duration)
		want  time.Duration
	}{
		"closed for less than it was open": {func(_ *Rig, d time.Duration) { Sleep(d - 1) }, 8 * time.Second},
		"closed for as long":               {func(_ *Rig, d time.Duration) { Sleep(d) }, time.Second},
		"reset":                            {func(r *Rig, _ time.Duration) { r.Reset() }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: time.Hour}, func(t *testing.T, r *Rig) {
				var lastOpen time.Duration
				for range 3 {
					r.Calls(1, ErrDown)
					lastOpen = r.Period()
					Sleep(lastOpen)
				}
				r.Calls(1, nil)
				c.pause(r, lastOpen)
				r.Calls(1, ErrDown)
				Between(t, r.Period(), c.want*9/10, c.want*11/10)
				Equal(t, r.Snapshot().Trips, 2)
			})
		})
	}
}

func TestAdaptivePeriod(t *testing.T) {
	// periodAfter returns the period that an outage has reached, with one call each gap.
	periodAfter := func(age, gap time.Duration) (period time.Duration) {
		Bubble(t, Settings{MaxProbes: 1}, func(t *testing.T, r *Rig) {
			r.Trip(time.Hour) // an earlier outage, which must not count
			for range 100_000 {
				_ = r.Call(nil)
			}
			r.Reset()
			r.Calls(6, ErrDown)
			Between(t, r.Period(), 200*time.Millisecond, 220*time.Millisecond)
			for range age / gap {
				time.Sleep(gap)
				if errors.Is(r.Call(ErrDown), ErrDown) {
					period = r.Period()
					Between(t, period, 100*time.Millisecond, 30*time.Second)
				}
			}
		})
		return period
	}
	Between(t, periodAfter(time.Second, time.Millisecond), 100*time.Millisecond, 110*time.Millisecond)
	Between(t, periodAfter(time.Minute, 5*time.Millisecond), 500*time.Millisecond, time.Second)
	Between(t, periodAfter(time.Minute, 100*time.Millisecond), 3*time.Second, 6*time.Second)
	Between(t, periodAfter(24*time.Hour, time.Minute), 27*time.Second, 30*time.Second)
}

type retryAfter time.Duration

func (retryAfter) Error() string               { return "busy" }
func (d retryAfter) RetryAfter() time.Duration { return time.Duration(d) }

func TestRetryAfter(t *testing.T) {
	const second = time.Second
	for _, c := range []struct{ base, limit, asked, low, high time.Duration }{
		{0, 0, 7 * second, 7 * second, 7 * second},
		{0, 0, time.Hour, 30 * second, 30 * second},
		{0, 0, -second, 100 * time.Millisecond, second},
		{5 * second, 0, 7 * second, 5 * second, 5 * second},
		{5 * second, 0, second, 5 * second, 5 * second},
		{second, time.Minute, 40 * second, 40 * second, 40 * second},
		{second, time.Minute, time.Hour, time.Minute, time.Minute},
	} {
		Bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: c.base, MaxOpenTimeout: c.limit}, func(t *testing.T, r *Rig) {
			for range 2 { // the trip, then a probe
				r.Calls(1, fmt.Errorf("get: %w", retryAfter(c.asked)))
				Between(t, r.Period(), c.low, c.high)
				for range 1000 { // traffic keeps the adaptive period short
					r.Refused(ErrOpenState)
				}
				Sleep(r.Period())
			}
		})
	}
}

type stuckHint struct {
	error
	until <-chan struct{}
}

func (h stuckHint) RetryAfter() time.Duration { <-h.until; return 0 }

func TestStuckRetryAfterCannotWedgeTheBreaker(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.HalfOpen()
		go r.Admit().Done(stuckHint{ErrDown, t.Context().Done()})
		Sleep(10 * time.Second)
		r.Calls(1, nil)
		r.Is(StateClosed)
	})
}

// storm makes n calls at once, after a wait, and returns how many ran. They block until the test ends.
func storm(r *Rig, n int, wait time.Duration) int {
	var ran atomic.Int32
	var wg sync.WaitGroup
	r.T.Cleanup(wg.Wait)
	for range n {
		wg.Go(func() {
			time.Sleep(wait)
			err := r.Run(r.T.Context(), func(ctx context.Context) error {
				ran.Add(1)
				<-ctx.Done()
				return nil
			})
			var refusal *RejectedError
			if err != nil && (!errors.As(err, &refusal) || refusal.State != StateHalfOpen) {
				r.T.Errorf("got %v, want a refusal while half-open", err)
			}
		})
	}
	time.Sleep(wait)
	synctest.Wait()
	return int(ran.Load())
}

func TestProbeSlots(t *testing.T) {
	Bubble(t, Settings{MaxProbes: 2, MaxConcurrent: 1}, func(t *testing.T, r *Rig) {
		r.Admit() // holds the one slot of MaxConcurrent, which probes do not need
		r.HalfOpen()
		Equal(t, storm(r, 100, 0), 2)
		Equal(t, r.Counts(), Counts{Requests: 2, Rejected: 98})
	})
}

func TestStormAtTheEndOfThePeriod(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		r.Calls(6, ErrDown)
		Equal(t, storm(r, 50, time.Minute), 1)
		Equal(t, len(r.Heard()), 2)
	})
}

func TestProbeLease(t *testing.T) {
	for set, lease := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Minute: time.Minute} {
		for _, finisher := range []int{0, 1} {
			Bubble(t, Settings{ProbeLease: set}, func(_ *testing.T, r *Rig) {
				r.HalfOpen()
				probes := []*Permit{r.Admit()}
				Sleep(lease - 1)
				r.Refused(ErrOpenState)
				Sleep(1)
				probes = append(probes, r.Admit())
				probes[finisher].Done(nil)
				r.Is(StateClosed)
				probes[1-finisher].Done(ErrDown)
				r.Is(StateClosed)
			})
		}
	}
}

func TestExpiredProbeFreesNoOtherSlot(t *testing.T) {
	Bubble(t, Settings{}, func(_ *testing.T, r *Rig) {
		r.HalfOpen()
		first := r.Admit()
		Sleep(10 * time.Second)
		r.Admit()
		first.Cancel()
		r.Refused(ErrOpenState)
	})
}

func TestIgnoredProbeFreesItsSlot(t *testing.T) {
	Bubble(t, Settings{Classify: ByName}, func(t *testing.T, r *Rig) {
		r.HalfOpen()
		abandon(r, 0, false)
		abandon(r, time.Hour, false)
		r.Calls(1, ErrSkip)
		r.Admit().Cancel()
		Equal(t, r.Counts(), Counts{Requests: 4, Ignored: 4})
		r.Calls(1, ErrNotFound)
		r.Is(StateClosed)
	})
}

func TestProbeVotes(t *testing.T) {
	Bubble(t, Settings{ProbeSuccesses: 3, OpenTimeout: time.Second}, func(t *testing.T, r *Rig) {
		r.HalfOpen()
		r.Calls(2, nil)
		r.Calls(1, ErrDown)
		Equal(t, r.Last().Reason, ReasonProbeFailed)
		Equal(t, r.Last().Err, ErrDown)
		Sleep(time.Second)
		r.Calls(2, nil)
		r.Is(StateHalfOpen)
		r.Calls(1, nil)
		Equal(t, r.Last().Reason, ReasonRecovered)

		Equal(t, r.Configure(Settings{ProbeSuccesses: 2, ProbeFailures: 2}), nil)
		for decider, want := range map[error]State{nil: StateClosed, ErrDown: StateOpen} {
			r.Reset()
			r.HalfOpen()
			r.Calls(1, nil)
			r.Calls(1, ErrDown)
			r.Is(StateHalfOpen)
			r.Calls(1, decider)
			r.Is(want)
		}
	})
}

func TestAnswerIsAProbesOnlyVote(t *testing.T) {
	Bubble(t, Settings{ProbeSuccesses: 2}, func(t *testing.T, r *Rig) {
		r.HalfOpen()
		first := r.Admit()
		first.Answered()
		first.Answered()
		first.Done(ErrDown)
		Equal(t, r.Counts(), Counts{Requests: 1, Failures: 1, ConsecutiveFailures: 1})
		second := r.Admit()
		second.Answered()
		r.Is(StateClosed)
		second.Done(ErrDown)
		Equal(t, r.Counts(), Counts{})
		Equal(t, r.Snapshot().Totals.Failures, 2)
	})
}

func TestMaxConcurrentBoundsProbesThatNeverReturn(t *testing.T) {
	Bubble(t, Settings{MaxConcurrent: 10}, func(t *testing.T, r *Rig) {
		r.HalfOpen()
		var hung []*Permit
		for range 100 {
			if p, err := r.Allow(t.Context()); err == nil {
				hung = append(hung, p)
			}
			Sleep(time.Minute)
		}
		Equal(t, len(hung), 11)
		hung[0].Cancel()
		r.Calls(1, nil)
		r.Is(StateClosed)
	})
}

// TestEachStateExecutes takes a breaker round its states through Execute alone.
func TestEachStateExecutes(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxConcurrent: 1}, func(t *testing.T, r *Rig) {
		var second error
		execute := func(result error) error {
			_, err := r.Execute(func() (any, error) {
				_, second = r.Execute(func() (any, error) { return nil, nil })
				return nil, result
			})
			return err
		}
		Equal(t, execute(ErrDown), ErrDown)
		Equal(t, second, ErrMaxConcurrent)
		for _, probe := range []error{ErrDown, nil} {
			Equal(t, execute(nil), ErrOpenState)
			Sleep(time.Second)
			Equal(t, execute(probe), probe)
			Equal(t, second, ErrOpenState)
		}
		r.Is(StateClosed)
		Equal(t, r.Snapshot().Totals, Counts{Requests: 3, Successes: 1, Failures: 2, Rejected: 5})
	})
}

func TestEssentialCallsAlwaysRunAndCastNoVote(t *testing.T) {
	for name, prepare := range map[string]func(*Rig){
		"open":             func(r *Rig) { r.Trip(time.Hour) },
		"forced open":      func(r *Rig) { r.ForceOpen() },
		"half-open":        func(r *Rig) { r.HalfOpen() },
		"with no probe":    func(r *Rig) { r.HalfOpen(); r.Admit() },
		"at MaxConcurrent": func(r *Rig) { r.Admit() },
	} {
		for _, entrance := range WithContext {
			t.Run(name+"/"+entrance.Name, func(t *testing.T) {
				Bubble(t, Settings{MaxConcurrent: 1}, func(t *testing.T, r *Rig) {
					prepare(r)
					want := r.Snapshot().Generation
					ctx := WithPriority(t.Context(), PriorityEssential)
					for _, result := range []error{nil, ErrDown} {
						Equal(t, entrance.Call(ctx, r.CircuitBreaker, func() error { return result }), result)
					}
					want.Counts = Counts{Requests: want.Counts.Requests + 2, Successes: 1, Failures: 1, ConsecutiveFailures: 1}
					Equal(t, r.Snapshot().Generation, want)
				})
			})
		}
	}
}

func TestSnapshotAndHistory(t *testing.T) {
	Bubble(t, Settings{Name: "db", ConsecutiveFailures: 2, OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		born := time.Now()
		r.Calls(3, nil)
		Equal(t, r.Counts(), Counts{Requests: 3, Successes: 3, ConsecutiveSuccesses: 3})
		Sleep(time.Second)
		r.Calls(2, ErrDown)
		r.Refused(ErrOpenState)
		Equal(t, r.Snapshot(), Snapshot{
			Name:       "db",
			Generation: Generation{Number: 2, State: StateOpen, Reason: ReasonTripped, Start: time.Now(), Counts: Counts{Rejected: 1}},
			RetryAt:    time.Now().Add(time.Minute),
			Totals:     Counts{Requests: 5, Successes: 3, Failures: 2, Rejected: 1},
			Trips:      1,
			Recent:     Recent{Successes: 3, Failures: 2, Rejected: 1},
		})
		want := []Generation{{
			Number: 1, State: StateClosed, Reason: ReasonNew, Start: born, End: time.Now(),
			Counts: Counts{Requests: 5, Successes: 3, Failures: 2, ConsecutiveFailures: 2},
		}}
		Equal(t, r.History(), want)
		r.History()[0].Number = 99
		Equal(t, r.History(), want)

		for range 40 {
			r.Reset()
		}
		history := r.History()
		Equal(t, len(history), 32)
		for i, g := range history {
			Equal(t, g.Number, uint64(10+i))
		}
	})
}

func TestForceOpenHolds(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Second}, func(t *testing.T, r *Rig) {
		r.Calls(6, ErrDown)
		r.ForceOpen()
		Equal(t, []State{r.Last().From, r.Last().To}, []State{StateOpen, StateOpen})
		Equal(t, r.Last().Forced && r.Snapshot().Forced, true)
		r.ForceOpen()
		r.Trip(time.Millisecond)
		for range 10 {
			Sleep(time.Second)
			Equal(t, r.Refusal(ErrOpenState).RetryAt, time.Time{})
		}
		Equal(t, len(r.Heard()), 2)
		Equal(t, r.Snapshot().Trips, 1)
		r.Reset()
		r.Calls(1, nil)
		Equal(t, r.Snapshot().Forced, false)
	})
}

func TestForceClosedHolds(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.ForceOpen()
		r.ForceClosed()
		r.ForceClosed()
		r.Trip(time.Hour)
		r.Calls(100, ErrDown)
		Equal(t, r.Counts().Failures, 100)
		Equal(t, len(r.Heard()), 2)
		r.Reset()
		r.Calls(6, ErrDown)
		r.Is(StateOpen)
	})
}

func TestTrip(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		r.Trip(10 * time.Second)
		Equal(t, r.Last().Reason, ReasonManual)
		r.Trip(time.Second)
		Equal(t, r.Period(), 10*time.Second)
		Sleep(9500 * time.Millisecond)
		r.Trip(0)
		Equal(t, r.Refusal(ErrOpenState).RetryAt, time.Now().Add(time.Minute))
		Sleep(time.Minute - 1)
		r.Refused(ErrOpenState)
		Equal(t, len(r.Heard()), 1)
		Sleep(1)
		Equal(t, r.Last().To, StateHalfOpen)

		r.Trip(-1)
		Equal(t, r.Period(), time.Minute)
		r.Trip(1<<63 - 1)
		Sleep(1000 * time.Hour)
		r.Is(StateOpen)
	})
}

func TestConfigure(t *testing.T) {
	Bubble(t, Settings{Name: "db", ConsecutiveFailures: 10, OpenTimeout: time.Minute, Classify: ByName}, func(t *testing.T, r *Rig) {
		r.Calls(2, ErrDown)
		running := r.Admit()
		Equal(t, r.Configure(Settings{Name: "other", ConsecutiveFailures: 3, OpenTimeout: time.Hour, MaxConcurrent: 1}), nil)
		Equal(t, running.Done(ErrSkip), Ignored)
		Equal(t, r.Name()+r.Settings().Name, "dbdb")
		Equal(t, r.Settings().MaxProbes, 0)

		held := r.Admit()
		r.Refused(ErrMaxConcurrent)
		held.Done(ErrSkip)
		Equal(t, r.Last().Ended.Counts.ConsecutiveFailures, 3)

		Equal(t, r.Configure(Settings{OpenTimeout: time.Second}), nil)
		Equal(t, r.Period(), time.Hour)
		if r.Configure(Settings{MaxProbes: -1}) == nil {
			t.Error("bad settings were taken")
		}
		Equal(t, r.Settings().OpenTimeout, time.Second)
	})
}
