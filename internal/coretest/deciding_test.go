package coretest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

type retryAfter time.Duration

func (retryAfter) Error() string               { return http.StatusText(http.StatusTooManyRequests) }
func (d retryAfter) RetryAfter() time.Duration { return time.Duration(d) }

func TestSixFailuresOpenABreakerThatIsNotBusy(t *testing.T) {
	for name, before := range map[string]func(*world){
		"new":                 func(*world) {},
		"a moment of history": func(w *world) { Sleep(time.Hour); w.Calls(1000, nil) },
		"few successes":       func(w *world) { w.offer(1, 10*time.Second, w.calling(takes(0, nil))) },
		"once busy, now idle": func(w *world) { w.warmUp(100, 0); Sleep(time.Minute) },
		"a call a minute":     func(w *world) { w.offer(1.0/60, 2*time.Hour, w.calling(takes(0, nil))) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				before(w)
				w.Calls(5, ErrDown)
				w.Is(StateClosed)
				w.Calls(1, ErrDown)
				Equal(t, w.rule(), RuleFailures)
			})
		})
	}
}

func TestBusyBreakerOpensWhenSuccessesStop(t *testing.T) {
	for rate, most := range map[float64]uint64{2: 12, 20: 12, 2000: 300} {
		inWorld(t, Settings{}, func(t *testing.T, w *world) {
			w.warmUp(rate, 5*ms)
			w.offer(rate, 15*time.Second, w.calling(takes(5*ms, ErrDown)))
			Between(t, w.Heard()[0].Ended.Counts.Failures, 6, most)
			Between(t, w.Snapshot().Totals.Requests-w.Heard()[0].Ended.Counts.Requests, 3, uint64(len(w.Heard())))
		})
	}
}

func TestGlitchAndDeadShardLeaveABusyBreakerClosed(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.warmUp(1000, 2*ms)
		w.offer(1000, 100*ms, w.calling(takes(2*ms, ErrDown)))
		w.offer(1000, time.Second, w.calling(takes(2*ms, nil)))
		var n atomic.Int64
		w.offer(1000, 10*time.Second, w.calling(func(ctx context.Context) error {
			return takes(2*ms, map[bool]error{true: ErrDown}[n.Add(1)%30 < 10])(ctx)
		}))
		Equal(t, w.trips(), 0)
		Between(t, w.RecentFailureRate(), 0.3, 0.37)
	})
}

func TestRelapseOpensWithoutWaitingOutAGlitch(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.warmUp(1000, ms)
		w.HalfOpen()
		w.Calls(1, nil)
		w.offer(1000, 50*ms, w.calling(takes(ms, ErrDown)))
		w.Is(StateOpen)
	})
}

func TestParallelCallsCloseIt(t *testing.T) {
	for width, jobs := range map[int]int{3: 2, 50: 5} {
		inWorld(t, Settings{}, func(t *testing.T, w *world) {
			w.HalfOpen()
			for range jobs {
				_ = inParallel(width, w.calling(takes(20*ms, nil)))(w.ctx)
			}
			w.Is(StateClosed)
		})
	}
}

func TestNestedCallsCloseIt(t *testing.T) {
	for _, s := range []Settings{{}, {MaxProbes: 1}, {MaxProbes: 1, ProbeSuccesses: 3, CallTimeout: time.Second}} {
		inWorld(t, s, func(t *testing.T, w *world) {
			w.HalfOpen()
			for range max(s.ProbeSuccesses, 1) {
				w.Is(StateHalfOpen)
				Equal(t, w.calling(inParallel(2, w.calling(w.calling(takes(ms, nil)))))(w.ctx), nil)
			}
			w.Is(StateClosed)
		})
	}
	inWorld(t, Settings{}, func(t *testing.T, w *world) { // with no context to tell by
		w.HalfOpen()
		for range 2 {
			_, _ = w.Execute(func() (any, error) { return nil, w.Call(nil) })
		}
		w.Is(StateClosed)
	})
}

func TestProbesContextAdmitsOnlyWhileItRuns(t *testing.T) {
	inWorld(t, Settings{MaxProbes: 1}, func(t *testing.T, w *world) {
		w.HalfOpen()
		first := w.Admit()
		w.AdmitCtx(first.Context()).Cancel()
		w.Refused(ErrOpenState) // the call that joined has not given up the probe's slot
		first.Cancel()
		w.Admit()
		Equal(t, w.Run(first.Context(), hangs), ErrOpenState)
	})
}

func TestPoisonRequestShutsNobodyOut(t *testing.T) {
	for _, atRetryAt := range []bool{false, true} {
		for name, c := range map[string]struct {
			before func(*world)
			takes  time.Duration
			most   float64
		}{
			"on a busy breaker":  {func(w *world) { w.warmUp(10, 20*ms) }, 20 * ms, 0},
			"after a trip":       {func(w *world) { w.warmUp(10, 20*ms); w.Trip(time.Second) }, 20 * ms, 0.05},
			"among slow calls":   {func(w *world) { w.warmUp(10, 3*time.Second); w.Trip(time.Second) }, 3 * time.Second, 0.15},
			"after five calls":   {func(w *world) { w.offer(10, time.Second/2, w.calling(takes(ms, nil))) }, 20 * ms, 0.15},
			"before any success": {func(*world) {}, 20 * ms, 0.3},
		} {
			t.Run(fmt.Sprint(name, atRetryAt), func(t *testing.T) {
				inWorld(t, Settings{}, func(t *testing.T, w *world) {
					c.before(w)
					w.retrying(w.calling(takes(5*ms, ErrDown)), atRetryAt)
					Sleep(100 * ms)
					Between(t, w.offer(10, 2*time.Minute, w.calling(takes(c.takes, nil))).refusedShare(), 0, c.most)
				})
			})
		}
	}
}

func TestPoisonBetweenBurstsIsLearnt(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		bursts := func(n int) (refused int64) {
			for range n {
				f := w.offer(400, 500*ms, w.calling(takes(20*ms, nil)))
				Sleep(4500 * ms)
				refused += f.refused.Load()
			}
			return refused
		}
		bursts(4)
		w.retrying(w.calling(takes(5*ms, ErrDown)), false)
		bursts(3)
		Equal(t, bursts(5), 0)
	})
}

func TestHastyCallerShutsNobodyOut(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		healthy := w.calling(takes(100*ms, nil))
		w.beside(30, within(ms, healthy))
		Between(t, w.offer(10, 5*time.Minute, within(time.Second, healthy)).refusedShare(), 0, 0.02)
		Equal(t, w.Snapshot().Limit, 0)
	})
}

func TestOneTenantsRetryAfterIsNotEveryones(t *testing.T) {
	for _, rate := range []float64{0.5, 100} {
		for _, pause := range []time.Duration{0, 50 * ms} {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				w.warmUp(rate, ms)
				for range 10 {
					_ = w.Call(retryAfter(time.Minute))
					Sleep(pause)
				}
				Sleep(220 * ms)
				w.Calls(10, nil)
			})
		}
	}
}

func TestRetryAfterIsHonouredIfAllGetIt(t *testing.T) {
	for _, warm := range []bool{false, true} {
		inWorld(t, Settings{}, func(t *testing.T, w *world) {
			if warm {
				w.warmUp(20, ms)
			}
			w.offer(20, 3*time.Second, w.calling(takes(ms, retryAfter(20*time.Second))))
			Between(t, w.Period(), 17*time.Second, 20*time.Second)
		})
	}
}

func TestBatchOnANewBreaker(t *testing.T) {
	for _, s := range []Settings{{}, {FailureRate: 0.5}} {
		inWorld(t, s, func(t *testing.T, w *world) {
			var n atomic.Int64
			f := w.offer(1000, 400*ms, w.calling(func(ctx context.Context) error {
				if n.Add(1)%10 == 1 {
					return takes(5*ms, ErrDown)(ctx)
				}
				return takes(2*time.Second, nil)(ctx)
			}))
			Equal(t, f.refused.Load(), 0)
		})
		inWorld(t, s, func(t *testing.T, w *world) { // the hope does not outlive the calls
			w.offer(1000, 400*ms, w.calling(takes(2*time.Second, ErrDown)))
			Sleep(2 * time.Second)
			Equal(t, w.trips(), 1)
		})
	}
}

func TestResetOfSlowCallsIsNoOutage(t *testing.T) {
	for _, warm := range []bool{false, true} {
		inWorld(t, Settings{}, func(t *testing.T, w *world) {
			if warm {
				w.warmUp(5, 22*time.Second)
				Sleep(22 * time.Second)
			}
			var running []*Permit
			for range 100 {
				running = append(running, w.Admit())
				Sleep(200 * ms)
			}
			for _, p := range running[:10] {
				p.Done(ErrDown)
			}
			Sleep(time.Second)
			w.Calls(10, ErrDown)
			Equal(t, w.trips(), 0)
		})
	}
}

func TestShortCancellationsAreNoHang(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.offer(1.0/3600, 100*time.Hour, cancelledAfter(ms, w.calling(hangs)))
		w.warmUp(100, 20*ms)
		w.offer(1000, 20*time.Second, cancelledAfter(30*ms, w.calling(takes(100*ms, nil)))) // it loses every hedge
		Equal(t, []uint64{w.trips(), w.Snapshot().Totals.Failures}, []uint64{0, 0})
	})
}

func TestHangTripsWhenCallersCancel(t *testing.T) {
	for _, s := range []Settings{{}, {ConsecutiveFailures: 6}} {
		for _, patience := range []time.Duration{500 * ms, 5 * time.Second} {
			inWorld(t, s, func(t *testing.T, w *world) {
				w.warmUp(2, 20*ms)
				w.offer(2, time.Minute, cancelledAfter(patience, w.calling(hangs)))
				Equal(t, w.trips(), 1)
			})
		}
	}
}

func TestSilenceOpensWithinSeconds(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.warmUp(300, 20*ms)
		w.offer(300, 1900*ms, within(45*time.Second, w.calling(hangs)))
		w.Is(StateClosed)
		w.offer(300, 20*time.Second, within(45*time.Second, w.calling(hangs)))
		Equal(t, w.rule(), RuleSilence)
		Between(t, w.Snapshot().Totals.InFlight(), 550, 700)
		w.offer(300, 2100*ms, w.calling(takes(20*ms, nil))) // a hung probe's lease is short too
		w.Is(StateClosed)
	})
}

func TestWhatIsNotSilence(t *testing.T) {
	for name, c := range map[string]struct {
		s     Settings
		usual time.Duration
		calls int
		mark  func(*Permit)
	}{
		"a few calls":          {usual: ms, calls: 11, mark: func(*Permit) {}},
		"slow by nature":       {usual: 5 * time.Second, calls: 40, mark: func(*Permit) {}},
		"streams":              {usual: ms, calls: 40, mark: (*Permit).Answered},
		"long polls":           {usual: ms, calls: 40, mark: (*Permit).LongPoll},
		"watches":              {usual: ms, calls: 40, mark: (*Permit).AllowSilence},
		"a rule of the user's": {s: Settings{ConsecutiveFailures: 6}, usual: ms, calls: 40, mark: func(*Permit) {}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, c.s, func(t *testing.T, w *world) {
				w.warmUp(10, c.usual)
				Sleep(c.usual)
				for range c.calls {
					c.mark(w.Admit())
					Sleep(time.Second / 2)
				}
				w.Calls(1, nil)
			})
		})
	}
}

func TestLongPollIsFreeOfTimeLimits(t *testing.T) {
	Bubble(t, Settings{SlowCall: time.Second, CallTimeout: 2 * time.Second}, func(t *testing.T, r *Rig) {
		poll, watch := r.Admit(), r.Admit()
		poll.LongPoll()
		watch.AllowSilence()
		Sleep(time.Hour)
		Equal(t, []error{poll.Context().Err(), watch.Context().Err()}, []error{nil, context.DeadlineExceeded})
		Equal(t, []Outcome{poll.Done(nil), watch.Done(nil)}, []Outcome{Success, Failure})

		r.HalfOpen()
		r.Admit().LongPoll() // it casts no vote, and keeps no other probe out
		r.Is(StateHalfOpen)
		r.Calls(1, nil)
	})
}

func TestStreamsThatAlwaysBreakAreOneOutage(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		stream := func(length time.Duration, end error) job {
			return func(ctx context.Context) error {
				p, err := w.Allow(ctx)
				if err == nil {
					p.Answered()
					err = takes(length, end)(ctx)
					p.Done(err)
				}
				return err
			}
		}
		Between(t, w.offer(10, 5*time.Minute, stream(5*time.Second, ErrDown)).refusedShare(), 0.85, 1)
		Equal(t, len(w.Outages()), 1)
		w.offer(10, 40*time.Second, stream(time.Hour, nil)) // one that lasts twice as long shows the recovery
		w.Is(StateClosed)
	})
}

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
		for _, most := range []int{0, 40} {
			w.warmUp(100, 20*ms)
			w.offer(100, 3*time.Second, within(time.Second, w.calling(hangs)))
			Between(t, w.Snapshot().Limit, most/3, most)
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

// TestAlwaysClosesAgain mixes callers of every kind with trouble of every kind. Once the upstream is well, each kind
// of caller must be served.
func TestAlwaysClosesAgain(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				rng := rand.New(rand.NewPCG(seed, 0))
				w.rng = rng
				usual := []time.Duration{ms, 50 * ms, 800 * ms}[rng.IntN(3)]
				var trouble atomic.Pointer[job]
				call := w.calling(func(ctx context.Context) error {
					if j := trouble.Load(); j != nil {
						return (*j)(ctx)
					}
					return takes(usual, nil)(ctx)
				})
				shape := []job{
					call, w.calling(call), inParallel(2+rng.IntN(8), call), w.calling(inParallel(3, call)),
					func(ctx context.Context) error { return w.Run(ctx, func(context.Context) error { return call(ctx) }) },
				}[rng.IntN(5)]
				j := []job{within(2*time.Second, shape), cancelledAfter(3*time.Second, shape), shape}[rng.IntN(3)]
				rate := []float64{1, 3, 10}[rng.IntN(3)]

				w.offer(rate, time.Duration(rng.IntN(2))*20*time.Second, j)
				switch rng.IntN(5) {
				case 0:
					w.retrying(w.calling(takes(50*ms, ErrDown)), true)
				case 1:
					w.beside(rate, within(usual/10, call))
				case 2:
					w.beside(rate, cancelledAfter(usual/10, call))
				}
				trouble.Store(&[]job{takes(ms, ErrDown), hangs, takes(ms, retryAfter(10*time.Second)), server(always(time.Second))}[rng.IntN(4)])
				w.Trip(0)
				w.offer(rate, time.Duration(1+rng.IntN(40))*time.Second, j)

				trouble.Store(nil)
				for waited := 0; w.State() != StateClosed || !errors.Is(j(w.ctx), nil); waited++ {
					if waited == 180 {
						t.Fatalf("three minutes after the recovery, at %v calls a second of %v: %+v\n%v", rate, usual, w.Snapshot(), w.Last().Err)
					}
					w.offer(rate, time.Second, j)
				}
			})
		})
	}
}
