package coretest

import (
	"context"
	"fmt"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestParallelCallsCloseIt(t *testing.T) {
	for width, jobs := range map[int]int{3: 2, 50: 5} {
		inWorld(t, Settings{}, func(_ *testing.T, w *world) {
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
	inWorld(t, Settings{}, func(_ *testing.T, w *world) { // with no context to tell by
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

func TestOneTenantsRetryAfterIsNotEveryones(t *testing.T) {
	for _, rate := range []float64{0.5, 100} {
		for _, pause := range []time.Duration{0, 50 * ms} {
			inWorld(t, Settings{}, func(_ *testing.T, w *world) {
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

func TestWhichFailedProbesLeaveOthersAChance(t *testing.T) {
	quick, steady := takes(0, ErrDown), func(w *world) { w.warmUp(10, 20*ms) }
	for name, c := range map[string]struct {
		before func(*world)
		after  time.Duration // the start of the trial
		probe  func(*world) job
		want   State
	}{
		"an ordinary one":       {steady, 50 * ms, func(w *world) job { return w.calling(quick) }, StateOpen},
		"a timeout":             {steady, 50 * ms, func(w *world) job { return within(time.Second, w.calling(hangs)) }, StateOpen},
		"one that was waiting":  {steady, 0, func(w *world) job { return w.calling(quick) }, StateHalfOpen},
		"a hasty caller's":      {steady, 50 * ms, func(w *world) job { return within(ms, w.calling(hangs)) }, StateHalfOpen},
		"a Retry-After":         {steady, 50 * ms, func(w *world) job { return w.calling(takes(0, retryAfter(time.Minute))) }, StateHalfOpen},
		"where most calls fail": {func(w *world) { w.pace(50*ms, 100, "FSFSF") }, 50 * ms, func(w *world) job { return w.calling(quick) }, StateHalfOpen},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(_ *testing.T, w *world) {
				c.before(w)
				w.Trip(time.Second)
				w.pace(0, 5, "S") // refused
				Sleep(time.Second + c.after)
				_ = c.probe(w)(w.ctx)
				w.Is(c.want)
			})
		})
	}
}

func TestTrialWaitsForCallsThatComeInGroups(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		for range 30 {
			w.Calls(100, nil)
			Sleep(time.Second)
		}
		w.Trip(time.Second)
		w.pace(0, 5, "S")
		Sleep(time.Second)
		w.pace(100*ms, 4, "F")
		Equal(t, w.Counts().Failures, 4)
	})
}

func TestFairTrialsLetLittleOfAnOutageThrough(t *testing.T) {
	for name, c := range map[string]struct {
		traffic func(*world)
		most    uint64
	}{
		"a worker that retries at once": {func(w *world) {
			w.warmUp(10, 5*ms)
			w.retrying(w.calling(takes(5*ms, ErrDown)), false)
			Sleep(time.Minute)
		}, 3000}, // of 10,000
		"many callers, from the first call": {func(w *world) { w.offer(200, 70*time.Second, w.calling(takes(20*ms, ErrDown))) }, 380},
		"callers that give up on a hang": {func(w *world) {
			w.warmUp(10, 5*ms)
			w.Trip(0)
			w.offer(50, time.Minute, cancelledAfter(5*time.Second, w.calling(hangs)))
		}, 31},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				c.traffic(w)
				o, _ := w.Outage()
				Between(t, o.Probes, 20, c.most)
			})
		})
	}
}

func TestStreamsThatBreakOnceNeedNoProof(t *testing.T) {
	Bubble(t, Settings{}, func(_ *testing.T, r *Rig) {
		for range 6 {
			p := r.Admit()
			p.Answered()
			Sleep(5 * time.Second)
			p.Done(ErrDown)
		}
		Sleep(r.Period())
		r.Admit().Answered()
		r.Is(StateClosed)
	})
}
