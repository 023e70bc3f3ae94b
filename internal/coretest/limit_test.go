package coretest

import (
	"sync/atomic"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestLimitHoldsAnOverloadedUpstreamAtItsCapacity(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		call := within(time.Second, w.calling(server(always(10*ms))))
		w.offer(50, 10*time.Second, call)
		Equal(t, w.Snapshot().Limit, 0)
		Between(t, w.offer(400, 30*time.Second, call).served.Load(), 2850, 3000)
		Between(t, w.Snapshot().Limit, 8, 20)
		Equal(t, []any{w.trips(), w.rule()}, []any{uint64(0), RuleOverload})

		var held []*Permit
		for p, err := w.Allow(w.ctx); err == nil; p, err = w.Allow(w.ctx) {
			held = append(held, p)
		}
		Equal(t, w.Refusal(ErrOpenState).Error(), "circuit breaker is closed but limiting calls to an overloaded upstream")
		for _, p := range held {
			p.Cancel()
		}

		w.offer(50, 2*time.Second, call)
		Equal(t, w.offer(50, 15*time.Second, call).refused.Load(), 0)
		Equal(t, []any{w.Snapshot().Limit, w.rule()}, []any{0, Rule("")})
	})
}

func TestSettingsThatRuleOutTheLimit(t *testing.T) {
	for name, c := range map[string]struct {
		s    Settings
		lift func(*world)
	}{
		"a trip rule":   {s: Settings{FailureRate: 1, MinCalls: 1e6}},
		"MaxConcurrent": {s: Settings{MaxConcurrent: 1000}},
		"Configure":     {lift: func(w *world) { _ = w.Configure(Settings{MaxConcurrent: 1000}) }},
		"Reset":         {lift: func(w *world) { w.Reset() }},
		"ForceClosed":   {lift: func(w *world) { w.ForceClosed(); w.offer(400, time.Second, w.calling(hangs)) }},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, c.s, func(t *testing.T, w *world) {
				w.offer(400, time.Second, within(time.Second, w.calling(server(always(10*ms)))))
				if c.lift != nil {
					Between(t, w.Snapshot().Limit, 1, 100)
					c.lift(w)
				}
				Equal(t, []any{w.Snapshot().Limit, w.rule()}, []any{0, Rule("")})
			})
		})
	}
}

func TestDryRunCoversTheLimit(t *testing.T) {
	inWorld(t, Settings{DryRun: true}, func(t *testing.T, w *world) {
		f := w.offer(400, time.Second, within(time.Second, w.calling(server(always(10*ms)))))
		Equal(t, f.refused.Load(), 0)
		Between(t, w.Snapshot().Limit, 1, 100)
		Between(t, w.Counts().Rejected, 100, 400)
	})
}

func TestRelapseByTimeoutsLeavesALimit(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		for _, most := range []int{0, 6} { // two calls are usually in flight
			w.warmUp(100, 20*ms)
			w.offer(100, 3*time.Second, within(time.Second, w.calling(hangs)))
			Between(t, w.Snapshot().Limit, most/2, most)
		}
		w.offer(100, 3*time.Second, within(time.Second, w.calling(takes(20*ms, nil))))
		Equal(t, w.offer(100, 15*time.Second, within(time.Second, w.calling(takes(20*ms, nil)))).refused.Load(), 0)
		Equal(t, w.Snapshot().Limit, 0)
	})
}

func TestCallsThatNeverEndCannotHoldTheLimit(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.offer(40, 10*time.Second, within(time.Second, w.calling(server(always(50*ms)))))
		Between(t, w.Snapshot().Limit, 1, 11)
		w.offer(40, time.Second, w.calling(hangs))
		w.offer(10, 10*time.Second, w.calling(takes(ms, nil)))
		Equal(t, w.offer(10, 10*time.Second, w.calling(takes(ms, nil))).refused.Load(), 0)
	})
}

func TestUpstreamThatBecomesSlowerIsNotLimitedForLong(t *testing.T) {
	for _, rate := range []float64{10, 200} {
		inWorld(t, Settings{}, func(t *testing.T, w *world) {
			w.offer(3*rate, 10*time.Second, within(time.Second, w.calling(server(always(time.Second/time.Duration(2*rate))))))
			Between(t, w.Snapshot().Limit, 1, 100)
			slower := within(time.Second, w.calling(takes(700*ms, nil)))
			w.offer(rate, 40*time.Second, slower)
			Between(t, w.offer(rate, 20*time.Second, slower).refusedShare(), 0, 0.01)
		})
	}
}

func TestTimeoutsAfterSlowSuccessesBeginALimit(t *testing.T) {
	for name, c := range map[string]struct {
		latency  time.Duration
		timeouts int
		limited  bool
	}{
		"three":                 {600 * ms, 3, true},
		"two":                   {600 * ms, 2, false},
		"after quick successes": {20 * ms, 3, false},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				w.warmUp(10, 20*ms)
				Sleep(time.Second)
				for range 5 {
					_ = w.Run(w.ctx, takes(c.latency, nil))
				}
				for range c.timeouts {
					_ = within(time.Second, w.calling(hangs))(w.ctx)
				}
				Equal(t, w.Snapshot().Limit > 0, c.limited)
				Equal(t, w.trips(), 0)
			})
		})
	}
}

// The upstream finishes 100 calls a second, and a queue that stands is held to about a tenth of the deadline.
func TestLimitGoesByTheTypicalDeadline(t *testing.T) {
	for name, c := range map[string]struct {
		patient, hasty float64 // calls a second
		low, high      int
	}{
		"a few are hasty":   {270, 30, 15, 30},
		"a few are patient": {30, 270, 3, 9},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				call := w.calling(server(always(10 * ms)))
				w.beside(c.patient, within(2*time.Second, call))
				w.beside(c.hasty, within(400*ms, call))
				Sleep(10 * time.Second)
				for range 100 {
					Sleep(100 * ms)
					Between(t, w.Snapshot().Limit, c.low, c.high)
				}
			})
		})
	}
}

func TestLimitAimsLowAgainAfterASlowSpell(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		var service atomic.Int64
		call := within(time.Second, w.calling(server(func() time.Duration { return time.Duration(service.Load()) })))
		for _, d := range []time.Duration{10 * ms, 500 * ms, 10 * ms} {
			service.Store(int64(d))
			w.offer(200, 40*time.Second, call)
		}
		Between(t, w.Snapshot().Limit, 8, 30)
	})
}

func TestWorkersThatQueueWithinTheirDeadlineAreNotLimited(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		call := within(time.Second, w.calling(server(always(8*ms))))
		w.offer(20, 5*time.Second, call)
		for range 100 {
			w.retrying(call, false)
			Sleep(time.Microsecond) // of calls in the same instant, chance decides which are timed
		}
		Sleep(20 * time.Second)
		Equal(t, []uint64{w.Counts().Rejected, w.Counts().Failures}, []uint64{0, 0})
	})
}

func TestLimitIsLiftedWithoutTraffic(t *testing.T) {
	for _, limited := range []func(*world) bool{
		func(w *world) bool { return w.Snapshot().Limit > 0 },
		func(w *world) bool { return w.rule() == RuleOverload },
		func(w *world) bool { return w.Outages()[0].Ended.IsZero() },
	} {
		inWorld(t, Settings{}, func(t *testing.T, w *world) {
			w.offer(400, 2*time.Second, within(time.Second, w.calling(server(always(10*ms)))))
			Sleep(9 * time.Second)
			Equal(t, limited(w), true)
			Sleep(6 * time.Second)
			Equal(t, limited(w), false)
		})
	}
}
