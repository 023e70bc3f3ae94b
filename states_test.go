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

	. "github.com/circuitbreaker/circuitbreaker" //nolint:revive // the tests read as the manual does
)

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
		"five failures by default":        {Settings{}, []run{{5, errDown}}, StateClosed},
		"six failures by default":         {Settings{}, []run{{6, errDown}}, StateOpen},
		"a success ends a streak":         {Settings{ConsecutiveFailures: 2}, []run{{1, errDown}, {1, nil}, {1, errDown}}, StateClosed},
		"an error classed a success too":  {Settings{ConsecutiveFailures: 2}, []run{{1, errDown}, {1, errNotFound}, {1, errDown}}, StateClosed},
		"an ignored call does not":        {Settings{ConsecutiveFailures: 2}, []run{{1, errDown}, {1, errSkip}, {1, errDown}}, StateOpen},
		"nor does it extend one":          {Settings{ConsecutiveFailures: 2}, []run{{1, errDown}, {5, errSkip}}, StateClosed},
		"ReadyToTrip replaces the six":    {Settings{ReadyToTrip: never}, []run{{100, errDown}}, StateClosed},
		"any rule can trip":               {Settings{ReadyToTrip: never, FailureRate: 0.9, ConsecutiveFailures: 3}, []run{{3, errDown}}, StateOpen},
		"56 in 99 against 0.57":           {Settings{FailureRate: 0.57, MinCalls: 99}, []run{{43, nil}, {56, errDown}}, StateClosed},
		"57 in 100 against 0.57":          {Settings{FailureRate: 0.57, MinCalls: 100}, []run{{43, nil}, {57, errDown}}, StateOpen},
		"1 of 1":                          {Settings{FailureRate: 0.5}, []run{{1, errDown}}, StateClosed},
		"6 of 4,000":                      {Settings{FailureRate: 0.5}, []run{{3994, nil}, {6, errDown}}, StateClosed},
		"one short of MinCalls":           {Settings{FailureRate: 0.5}, []run{{1, nil}, {5, errSkip}, {18, errDown}}, StateClosed},
		"at MinCalls":                     {Settings{FailureRate: 0.5}, []run{{1, nil}, {19, errDown}}, StateOpen},
		"MinCalls in a row":               {Settings{FailureRate: 0.5, ConsecutiveFailures: 50}, []run{{1000, nil}, {20, errDown}}, StateOpen},
		"a success is no moment to trip":  {Settings{FailureRate: 0.5}, []run{{19, errDown}, {1, nil}}, StateClosed},
		"a small window lowers MinCalls":  {Settings{FailureRate: 0.5, WindowCalls: 4}, []run{{100, nil}, {2, errDown}}, StateOpen},
		"a large window leaves it at 20":  {Settings{FailureRate: 0.5, WindowCalls: 100}, []run{{1, nil}, {19, errDown}}, StateOpen},
		"old results leave a call window": {Settings{FailureRate: 0.5, WindowCalls: 4}, []run{{1, errDown}, {3, nil}, {1, errDown}}, StateClosed},
	} {
		t.Run(name, func(t *testing.T) {
			c.s.Classify = classify
			bubble(t, c.s, func(_ *testing.T, r *rig) {
				for _, run := range c.runs {
					r.calls(run.n, run.result)
				}
				r.is(c.want)
			})
		})
	}
}

func TestWindowAtAnyAlignment(t *testing.T) {
	for offset := 0; offset < 1000; offset += 137 {
		var seen Counts
		s := Settings{Window: 10 * time.Second, ReadyToTrip: func(c Counts) bool { seen = c; return false }}
		bubble(t, s, func(t *testing.T, r *rig) {
			for ms := -12_000 - offset; ms < 1000; ms++ {
				time.Sleep(time.Millisecond)
				if ms >= 0 && ms%10 != 0 {
					r.calls(1, errDown)
				} else {
					r.calls(1, nil)
				}
			}
			between(t, seen.FailureRate(), 0.09, 0.092)
			equal(t, seen.Requests, seen.Successes+900)
			equal(t, seen.ConsecutiveFailures, 9)
		})
	}
}

func TestDefaultWindowIsTenSeconds(t *testing.T) {
	for wait, want := range map[time.Duration]State{9700 * time.Millisecond: StateOpen, 10 * time.Second: StateClosed} {
		bubble(t, Settings{FailureRate: 0.5}, func(_ *testing.T, r *rig) {
			r.calls(18, errDown)
			r.calls(1, nil)
			sleep(wait)
			r.calls(1, errDown)
			r.is(want)
		})
	}
}

func TestOldSuccessesDoNotShield(t *testing.T) {
	bubble(t, Settings{FailureRate: 0.5}, func(_ *testing.T, r *rig) {
		r.calls(1_000_000, nil)
		sleep(time.Hour)
		r.calls(10, errDown)
		r.calls(1, nil)
		r.calls(8, errDown)
		r.is(StateClosed)
		r.calls(1, errDown)
		r.is(StateOpen)
	})
}

func TestSlowFailuresTrip(t *testing.T) {
	bubble(t, Settings{FailureRate: 0.5, Window: 10 * time.Second}, func(_ *testing.T, r *rig) {
		for range 20 {
			p := r.allow()
			sleep(30 * time.Second)
			p.Done(errDown)
		}
		r.is(StateOpen)
	})
}

func TestCallsInFlightDoNotDilute(t *testing.T) {
	for _, s := range []Settings{
		{FailureRate: 0.5},
		{Window: time.Minute, ReadyToTrip: func(c Counts) bool { return c.Requests == 20 && c.Failures == 20 }},
	} {
		bubble(t, s, func(_ *testing.T, r *rig) {
			for range 1000 {
				r.allow()
			}
			r.calls(20, errDown)
			r.is(StateOpen)
		})
	}
}

func TestReadyToTripSeesTheGeneration(t *testing.T) {
	var seen []Counts
	bubble(t, Settings{ReadyToTrip: func(c Counts) bool { seen = append(seen, c); return true }}, func(t *testing.T, r *rig) {
		r.calls(2, nil)
		r.allow()
		r.allow().Cancel()
		sleep(time.Hour)
		r.calls(1, errDown)
		equal(t, seen, []Counts{{Requests: 5, Successes: 2, Failures: 1, Ignored: 1, ConsecutiveFailures: 1}})
		r.is(StateOpen)
	})
}

func TestOnlyAReshapedWindowStartsEmpty(t *testing.T) {
	var seen Counts
	s := Settings{WindowCalls: 10, ReadyToTrip: func(c Counts) bool { seen = c; return false }}
	bubble(t, s, func(t *testing.T, r *rig) {
		for _, step := range []struct {
			window time.Duration
			calls  int
			want   uint64
		}{{0, 10, 1}, {0, 10, 2}, {0, 11, 1}, {time.Minute, 0, 1}, {time.Minute, 0, 2}, {time.Hour, 0, 1}, {0, 0, 7}} {
			s.Window, s.WindowCalls = step.window, step.calls
			equal(t, r.Configure(s), nil)
			r.calls(1, errDown)
			equal(t, seen.Failures, step.want)
			equal(t, seen.ConsecutiveFailures, r.Counts().Failures)
		}
	})
}

// abandon makes a call whose caller gives up after d. The driver says so in words of its own.
func (r *rig) abandon(d time.Duration, answered bool) Outcome {
	r.t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	p := r.allowCtx(ctx)
	if answered {
		p.Answered()
	}
	time.Sleep(d)
	cancel()
	return p.Done(errors.New("pq: canceling statement due to user request"))
}

func TestCancelledCallsAreIgnored(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		for range 100 {
			r.abandon(time.Millisecond, false)
		}
		equal(t, r.Counts(), Counts{Requests: 100, Ignored: 100})
	})
}

func TestHungUpstreamTrips(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		equal(t, r.abandon(5*time.Second, false), Ignored)
		equal(t, r.abandon(5*time.Second, false), Ignored)
		equal(t, r.abandon(5*time.Second-1, false), Ignored)
		equal(t, r.abandon(1, false), Failure)
		r.allow().Cancel()
		for range 5 {
			equal(t, r.abandon(5*time.Second, false), Failure)
		}
		r.is(StateOpen)
	})
}

func TestSignsOfLifeExcuseCancellations(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		for _, sign := range []func(){func() { r.calls(1, nil) }, func() { r.allow().Answered() }} {
			for range 5 {
				equal(t, r.abandon(time.Minute, false), Ignored)
				sign()
			}
		}
		r.abandon(0, true)
		equal(t, r.abandon(time.Minute, false), Ignored) // the answered one started no clock
	})
}

func TestAnswersAndStreaks(t *testing.T) {
	bubble(t, Settings{ConsecutiveFailures: 3}, func(t *testing.T, r *rig) {
		for range 10 {
			r.calls(2, errDown)
			r.allow().Answered()
			equal(t, r.Counts().ConsecutiveFailures, 0)
		}
		for range 3 {
			p := r.allow()
			p.Answered()
			p.Done(errDown)
		}
		r.is(StateOpen)
	})
}

func TestRampUp(t *testing.T) {
	bubble(t, Settings{RampUp: 10 * time.Second}, func(t *testing.T, r *rig) {
		share := func() (admitted float64) {
			for range 2000 {
				if err := r.call(nil); err == nil {
					admitted++
				} else if !errors.Is(err, ErrOpenState) {
					t.Fatal(err)
				}
			}
			return admitted / 2000
		}
		equal(t, share(), 1)
		r.halfOpen()
		r.calls(1, nil)
		between(t, share(), 0.05, 0.15)
		sleep(5 * time.Second)
		between(t, share(), 0.47, 0.63)
		sleep(5 * time.Second)
		equal(t, share(), 1)
		equal(t, r.Counts().Requests+r.Counts().Rejected, 6000)

		r.halfOpen()
		r.Reset()
		equal(t, share(), 1)

		equal(t, r.Configure(Settings{RampUp: time.Hour, DryRun: true}), nil)
		r.halfOpen()
		r.calls(1, nil)
		equal(t, share(), 1)
		between(t, r.Counts().Rejected, 1700, 1900)
	})
}

func TestLateResultsGoToTotalsOnly(t *testing.T) {
	bubble(t, Settings{OpenTimeout: 30 * time.Second}, func(t *testing.T, r *rig) {
		late := []*Permit{r.allow(), r.allow(), r.allow()}
		value, err := Do(context.Background(), r.CircuitBreaker, func(context.Context) (string, error) {
			r.calls(6, errDown)
			return "late", nil
		})
		equal(t, value, "late")
		equal(t, err, nil)
		r.is(StateOpen)

		sleep(29 * time.Second)
		late[0].Done(errDown)
		late[1].Cancel()
		for range 10 {
			r.refused(ErrOpenState)
			sleep(100 * time.Millisecond)
		}
		late[2].Done(errDown)
		r.calls(1, nil)
		equal(t, len(r.heard()), 3)
		equal(t, r.History()[0].Counts, Counts{Requests: 10, Failures: 6, ConsecutiveFailures: 6})
		equal(t, r.Snapshot().Totals, Counts{Requests: 11, Successes: 2, Failures: 8, Ignored: 1, Rejected: 10})
	})
}

func TestOpenPeriodEndsWithoutTraffic(t *testing.T) {
	bubble(t, Settings{OpenTimeout: 5 * time.Second}, func(t *testing.T, r *rig) {
		r.calls(6, errDown)
		sleep(5*time.Second - 1)
		equal(t, len(r.heard()), 1)
		sleep(1)
		equal(t, []State{r.last().From, r.last().To}, []State{StateOpen, StateHalfOpen})
		equal(t, r.last().Reason, ReasonTimeout)
		r.is(StateHalfOpen)
	})
}

// TestOpenPeriodIsExact wakes at the same instant as the timer, and in either order.
func TestOpenPeriodIsExact(t *testing.T) {
	bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		for i := range 40 {
			r.Trip(0)
			for range 1100 { // enough for the breaker to stop reading the clock
				r.refused(ErrOpenState)
			}
			time.Sleep(time.Minute - 1)
			equal(t, r.refusal(ErrOpenState).State, StateOpen)
			time.Sleep(time.Nanosecond)
			[]func(){
				func() { r.is(StateHalfOpen) },
				func() { equal(t, r.Snapshot().Generation.State, StateHalfOpen) },
				func() { equal(t, r.Counts(), Counts{}) },
				func() { h := r.History(); equal(t, h[len(h)-1].State, StateOpen) },
				func() {},
			}[i%5]()
			r.calls(1, nil)
		}
	})
}

func TestSleepingUntilRetryAtIsAdmittedOnTheRealClock(t *testing.T) {
	r := newRig(t, Settings{})
	for range 100 {
		r.Trip(2 * time.Millisecond)
		var refusal *RejectedError
		if errors.As(r.call(nil), &refusal) {
			time.Sleep(time.Until(refusal.RetryAt))
			r.calls(1, nil)
		}
	}
}

func TestDoublingPeriod(t *testing.T) {
	bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		seen := map[time.Duration]bool{}
		for i := range 10_000 {
			r.calls(1, errDown)
			aim := min(time.Second<<min(i, 10), time.Minute)
			between(t, r.period(), max(aim*9/10, time.Second), min(aim*11/10, time.Minute))
			seen[r.period()] = true
			time.Sleep(r.period())
		}
		between(t, len(seen), 5000, 10_000)
		equal(t, r.Snapshot().Trips, 1)
		r.calls(1, nil)
		r.is(StateClosed)
	})
}

func TestDoublingUpToTheLargestDuration(t *testing.T) {
	bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: 1<<63 - 1}, func(t *testing.T, r *rig) {
		for range 100 {
			r.halfOpen()
		}
		r.calls(1, errDown)
		between(t, r.period(), 1<<62, 1<<63-1)
	})
}

func TestWhenAnOutageIsOver(t *testing.T) {
	for name, c := range map[string]struct {
		pause func(r *rig, lastOpen time.Duration)
		want  time.Duration
	}{
		"closed for less than it was open": {func(_ *rig, d time.Duration) { sleep(d - 1) }, 8 * time.Second},
		"closed for as long":               {func(_ *rig, d time.Duration) { sleep(d) }, time.Second},
		"reset":                            {func(r *rig, _ time.Duration) { r.Reset() }, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: time.Hour}, func(t *testing.T, r *rig) {
				var lastOpen time.Duration
				for range 3 {
					r.calls(1, errDown)
					lastOpen = r.period()
					sleep(lastOpen)
				}
				r.calls(1, nil)
				c.pause(r, lastOpen)
				r.calls(1, errDown)
				between(t, r.period(), c.want*9/10, c.want*11/10)
				equal(t, r.Snapshot().Trips, 2)
			})
		})
	}
}

func TestAdaptivePeriod(t *testing.T) {
	// periodAfter returns the period that an outage has reached, with one call each gap.
	periodAfter := func(age, gap time.Duration) (period time.Duration) {
		bubble(t, Settings{}, func(t *testing.T, r *rig) {
			r.Trip(time.Hour) // an earlier outage, which must not count
			for range 100_000 {
				_ = r.call(nil)
			}
			r.Reset()
			r.calls(6, errDown)
			between(t, r.period(), 200*time.Millisecond, 220*time.Millisecond)
			for range age / gap {
				time.Sleep(gap)
				if errors.Is(r.call(errDown), errDown) {
					period = r.period()
					between(t, period, 100*time.Millisecond, 30*time.Second)
				}
			}
		})
		return period
	}
	between(t, periodAfter(time.Second, time.Millisecond), 100*time.Millisecond, 110*time.Millisecond)
	between(t, periodAfter(time.Minute, 5*time.Millisecond), 500*time.Millisecond, time.Second)
	between(t, periodAfter(time.Minute, 100*time.Millisecond), 3*time.Second, 6*time.Second)
	between(t, periodAfter(24*time.Hour, time.Minute), 27*time.Second, 30*time.Second)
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
		bubble(t, Settings{ConsecutiveFailures: 1, OpenTimeout: c.base, MaxOpenTimeout: c.limit}, func(t *testing.T, r *rig) {
			for range 2 { // the trip, then a probe
				r.calls(1, fmt.Errorf("get: %w", retryAfter(c.asked)))
				between(t, r.period(), c.low, c.high)
				for range 1000 { // traffic keeps the adaptive period short
					r.refused(ErrOpenState)
				}
				sleep(r.period())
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
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		r.halfOpen()
		go r.allow().Done(stuckHint{errDown, t.Context().Done()})
		sleep(10 * time.Second)
		r.calls(1, nil)
		r.is(StateClosed)
	})
}

// storm makes n calls at once, after a wait, and returns how many ran. They block until the test ends.
func (r *rig) storm(n int, wait time.Duration) int {
	var ran atomic.Int32
	var wg sync.WaitGroup
	r.t.Cleanup(wg.Wait)
	for range n {
		wg.Go(func() {
			time.Sleep(wait)
			err := r.Run(r.t.Context(), func(ctx context.Context) error {
				ran.Add(1)
				<-ctx.Done()
				return nil
			})
			var refusal *RejectedError
			if err != nil && (!errors.As(err, &refusal) || refusal.State != StateHalfOpen) {
				r.t.Errorf("got %v, want a refusal while half-open", err)
			}
		})
	}
	time.Sleep(wait)
	synctest.Wait()
	return int(ran.Load())
}

func TestProbeSlots(t *testing.T) {
	bubble(t, Settings{MaxProbes: 2, MaxConcurrent: 1}, func(t *testing.T, r *rig) {
		r.allow() // holds the one slot of MaxConcurrent, which probes do not need
		r.halfOpen()
		equal(t, r.storm(100, 0), 2)
		equal(t, r.Counts(), Counts{Requests: 2, Rejected: 98})
	})
}

func TestStormAtTheEndOfThePeriod(t *testing.T) {
	bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		r.calls(6, errDown)
		equal(t, r.storm(50, time.Minute), 1)
		equal(t, len(r.heard()), 2)
	})
}

func TestProbeLease(t *testing.T) {
	for set, lease := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Minute: time.Minute} {
		for _, finisher := range []int{0, 1} {
			bubble(t, Settings{ProbeLease: set}, func(_ *testing.T, r *rig) {
				r.halfOpen()
				probes := []*Permit{r.allow()}
				sleep(lease - 1)
				r.refused(ErrOpenState)
				sleep(1)
				probes = append(probes, r.allow())
				probes[finisher].Done(nil)
				r.is(StateClosed)
				probes[1-finisher].Done(errDown)
				r.is(StateClosed)
			})
		}
	}
}

func TestExpiredProbeFreesNoOtherSlot(t *testing.T) {
	bubble(t, Settings{}, func(_ *testing.T, r *rig) {
		r.halfOpen()
		first := r.allow()
		sleep(10 * time.Second)
		r.allow()
		first.Cancel()
		r.refused(ErrOpenState)
	})
}

func TestIgnoredProbeFreesItsSlot(t *testing.T) {
	bubble(t, Settings{Classify: classify}, func(t *testing.T, r *rig) {
		r.halfOpen()
		r.abandon(0, false)
		r.abandon(time.Hour, false)
		r.calls(1, errSkip)
		r.allow().Cancel()
		equal(t, r.Counts(), Counts{Requests: 4, Ignored: 4})
		r.calls(1, errNotFound)
		r.is(StateClosed)
	})
}

func TestProbeVotes(t *testing.T) {
	bubble(t, Settings{ProbeSuccesses: 3, OpenTimeout: time.Second}, func(t *testing.T, r *rig) {
		r.halfOpen()
		r.calls(2, nil)
		r.calls(1, errDown)
		equal(t, r.last().Reason, ReasonProbeFailed)
		equal(t, r.last().Err, errDown)
		sleep(time.Second)
		r.calls(2, nil)
		r.is(StateHalfOpen)
		r.calls(1, nil)
		equal(t, r.last().Reason, ReasonRecovered)

		equal(t, r.Configure(Settings{ProbeSuccesses: 2, ProbeFailures: 2}), nil)
		for decider, want := range map[error]State{nil: StateClosed, errDown: StateOpen} {
			r.Reset()
			r.halfOpen()
			r.calls(1, nil)
			r.calls(1, errDown)
			r.is(StateHalfOpen)
			r.calls(1, decider)
			r.is(want)
		}
	})
}

func TestAnswerIsAProbesOnlyVote(t *testing.T) {
	bubble(t, Settings{ProbeSuccesses: 2}, func(t *testing.T, r *rig) {
		r.halfOpen()
		first := r.allow()
		first.Answered()
		first.Answered()
		first.Done(errDown)
		equal(t, r.Counts(), Counts{Requests: 1, Failures: 1, ConsecutiveFailures: 1})
		second := r.allow()
		second.Answered()
		r.is(StateClosed)
		second.Done(errDown)
		equal(t, r.Counts(), Counts{})
		equal(t, r.Snapshot().Totals.Failures, 2)
	})
}
