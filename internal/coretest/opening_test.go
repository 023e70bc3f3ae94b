package coretest

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestSixFailuresOpenABreakerThatIsNotBusy(t *testing.T) {
	for name, before := range map[string]func(*world){
		"new":                 func(*world) {},
		"a moment of history": func(w *world) { Sleep(time.Hour); w.Calls(1000, nil) },
		"few successes":       func(w *world) { w.offer(1, 10*time.Second, w.calling(takes(0, nil))) },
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

// After a pause, the first calls may only have met stale connections.
func TestIdleBreakerRemembersItsUpstream(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.warmUp(100, 0)
		Sleep(time.Minute)
		w.pace(100*ms, 80, "F")
		Equal(t, w.trips(), 0)
		w.pace(100*ms, 20, "F")
		Equal(t, w.trips(), 1)
	})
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

func TestHastyCallerShutsNobodyOut(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		healthy := w.calling(takes(100*ms, nil))
		w.beside(30, within(ms, healthy))
		Between(t, w.offer(10, 5*time.Minute, within(time.Second, healthy)).refusedShare(), 0, 0.02)
		Equal(t, w.Snapshot().Limit, 0)
	})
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
	for name, c := range map[string]struct {
		rate            float64
		deadline, after time.Duration
	}{
		"half the deadline":          {50, 8 * time.Second, 4 * time.Second},
		"but at least two seconds":   {50, 3 * time.Second, 2 * time.Second},
		"and at most ten":            {50, 45 * time.Second, 10 * time.Second},
		"two once a thousand wait":   {600, 45 * time.Second, 2 * time.Second},
		"or as soon as that many do": {250, 45 * time.Second, 4 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				well := within(c.deadline, w.calling(takes(20*ms, nil)))
				hung := within(c.deadline, w.calling(hangs))
				w.offer(c.rate, 5*time.Second, well)
				w.offer(c.rate, c.after-300*ms, hung)
				w.Is(StateClosed)
				w.offer(c.rate, 800*ms, hung)
				Equal(t, w.rule(), RuleSilence)
				w.offer(c.rate, 3*time.Second, well) // a hung probe's lease is short
				w.Is(StateClosed)
			})
		})
	}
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
			inWorld(t, c.s, func(_ *testing.T, w *world) {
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

func TestWhatDoesNotMeanThatSuccessesHaveStopped(t *testing.T) {
	for name, traffic := range map[string]func(*world){
		"traffic falls, and two in three fail": func(w *world) { w.pace(ms, 3000, "S"); w.pace(50*ms, 50, "FFS") },
		"a streak where failures are common":   func(w *world) { w.pace(100*ms, 50, "FFSSS"); w.pace(200*ms, 8, "F") },
		"a streak once that has become usual":  func(w *world) { w.pace(10*ms, 300, "S"); w.pace(50*ms, 600, "FFS"); w.pace(50*ms, 8, "F") },
		"failed connects among long streams": func(w *world) {
			w.pace(10*ms, 300, "S")
			for range 100 {
				w.pace(10*ms, 1, "F")
				w.Admit().Answered()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				traffic(w)
				Equal(t, w.trips(), 0)
			})
		})
	}
}

func TestPoisonDoesNotHideAnOutage(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.pace(10*ms, 300, "S")
		w.pace(2*ms, 500, "FFFFS")
		w.Is(StateClosed)
		w.pace(2*ms, 150, "F")
		Equal(t, w.trips(), 1)
	})
}

func TestTimeoutsOnANewBreakerLeaveNoHope(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.offer(50, 2500*ms, within(2*time.Second, w.calling(hangs)))
		Equal(t, w.trips(), 1)
	})
}

func TestUpstreamWithLessToGiveIsLeftClosed(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.pace(ms, 3000, "S")
		var next time.Time
		served := 0
		for range 10_000 { // it sheds all but a call each 20 ms
			_ = w.Run(w.ctx, func(context.Context) error {
				if time.Now().Before(next) {
					return ErrDown
				}
				next, served = time.Now().Add(20*ms), served+1
				return nil
			})
			time.Sleep(ms)
		}
		Between(t, served, 400, 500)
	})
}
