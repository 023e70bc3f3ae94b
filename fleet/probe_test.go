package fleet_test

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// counting returns an upstream that takes d to give result.
func counting(calls *atomic.Int64, d time.Duration, result error) func() error {
	return func() error {
		calls.Add(1)
		time.Sleep(d)
		return result
	}
}

func TestLoneQuietProcessLosesNoCall(t *testing.T) {
	simulate(t, func(w *world) {
		s := slowly
		s.ProbeSuccesses = 3
		p := w.start(s)
		for i, result := range []error{errUpstream, errUpstream, errUpstream, nil, nil, nil} {
			if !p.call(result) {
				w.Fatalf("call %d was refused; the record is %s", i, w.raw())
			}
			time.Sleep(time.Minute)
		}
		w.expect(closed, p)
	})
}

func TestPeriodsGrowAcrossProcesses(t *testing.T) {
	for _, s := range []settings{
		{ConsecutiveFailures: 1},
		{ConsecutiveFailures: 1, OpenTimeout: 250 * ms, MaxOpenTimeout: 30 * time.Second},
	} {
		simulate(t, func(w *world) {
			var periods []time.Duration
			for range 12 {
				if !w.once(s, errUpstream) {
					w.Fatalf("the run after %v was refused", periods)
				}
				periods = append(periods, w.status().Left)
				time.Sleep(w.status().Left)
			}
			if periods[0] > 300*ms || periods[11] < 24*time.Second {
				w.Errorf("periods with a new process for each probe: %v", periods)
			}

			w.once(s, nil)
			time.Sleep(time.Second)
			w.once(s, errUpstream)
			if left := w.status().Left; left < 24*time.Second {
				w.Errorf("after a brief recovery the period is %v", left)
			}
			time.Sleep(time.Minute)
			w.once(s, nil)
			time.Sleep(time.Minute)
			w.once(s, errUpstream)
			if left := w.status().Left; left > 300*ms {
				w.Errorf("a new outage begins with %v", left)
			}
		})
	}
}

func TestDoublingWhicheverProcessProbes(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(8, settings{ConsecutiveFailures: 1, OpenTimeout: time.Second, MaxOpenTimeout: time.Hour})
		all[0].fail(1)
		for i, p := range all[1:] {
			time.Sleep(w.status().Left + spread)
			p.fail(1)
			if got, aim := w.status().Left, 2*time.Second<<i; got < aim*8/10 || got > aim*12/10 {
				w.Fatalf("period %d is %v, want about %v", i+2, got, aim)
			}
		}
	})
}

func TestBrokenProcessesCannotShutOutAQuietOne(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, func(w *world) {
			quiet := w.start(settings{})
			for _, p := range w.startMany(2, settings{}) {
				w.traffic(p, 20*ms, broken)
			}
			time.Sleep(time.Duration(rand.New(rand.NewPCG(seed, 0)).Int64N(int64(time.Second))))
			refused := w.traffic(quiet, 2*time.Second, healthy)
			time.Sleep(30 * time.Second)
			if w.expect(closed, quiet); refused.Load() > 4 {
				w.Errorf("seed %d: %d calls were refused", seed, refused.Load())
			}
		})
	}
}

func TestRemoteRecoveryRampsUp(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(settings{RampUp: time.Minute})
		a.fail(1)
		w.traffic(a, 10*ms, healthy)
		time.Sleep(31 * time.Second)
		w.expect(circuitbreaker.StateClosed, b)
		for range 100 {
			b.call(nil)
		}
		if c := b.Counts(); c.Rejected < 50 {
			w.Errorf("just after the recovery: %+v", c)
		}
	})
}

func TestFailedProbeCannotUndoARecovery(t *testing.T) {
	simulate(t, func(w *world) {
		bad, sound := w.start(slowly), w.start(slowly)
		bad.fail(1)
		synctest.Wait()
		bad.wire.cut.Store(true)
		w.traffic(sound, 10*ms, healthy)
		time.Sleep(35 * time.Second)
		bad.fail(1)
		w.expect(open, bad)
		bad.wire.cut.Store(false)
		time.Sleep(2 * time.Second)
		w.expect(closed, sound)
	})
}

func TestLoneProcessIsAdmittedAtRetryAt(t *testing.T) {
	for _, s := range []settings{
		{},
		{OpenTimeout: 10 * ms},
		{OpenTimeout: 5 * time.Minute, MaxProbes: 3, ProbeSuccesses: 3, ProbeFailures: 2},
		{FailureRate: 0.5, MinCalls: 6},
	} {
		simulate(t, func(w *world) {
			p := w.start(s)
			p.fail(6)
			for i, result := range []error{errUpstream, errUpstream, errUpstream, errUpstream, nil, nil, nil} {
				if i == 2 {
					w.must(p.fleet.Close())
					p = w.start(s)
				}
				if time.Sleep(time.Until(p.Snapshot().RetryAt)); !p.call(result) {
					w.Fatalf("call %d was refused; the record is %s", i, w.raw())
				}
			}
			w.expect(closed, p)
		})
	}
}

func TestFewProbesInEachPeriod(t *testing.T) {
	for noHints, most := range map[bool]int64{false: 3, true: 8} {
		simulate(t, func(w *world) {
			const periods = 20
			w.deaf.Store(noHints)
			all := w.startMany(50, settings{ConsecutiveFailures: 1, OpenTimeout: 2 * time.Second})
			all[0].fail(1)
			time.Sleep(time.Second)
			var probes atomic.Int64
			for _, p := range all {
				w.traffic(p, 50*ms, counting(&probes, 100*ms, errUpstream))
				time.Sleep(ms)
			}
			time.Sleep(periods * 2 * time.Second)
			if got := probes.Load(); got < periods/2 || got > most*periods {
				w.Errorf("%d probes in the time of %d periods; hints: %v", got, periods, !noHints)
			}
		})
	}
}

func TestOthersWaitForAProbeUntilItsLeaseEnds(t *testing.T) {
	simulate(t, func(w *world) {
		s := slowly
		s.ProbeLease = 10 * time.Second
		w.once(s, errUpstream)
		time.Sleep(31 * time.Second)
		a, b := w.start(s), w.start(s)
		_, err := a.Allow(w.Context())
		w.must(err)
		w.expectLeft(s.ProbeLease, b, w.start(s))
		if w.expect(halfOpen, a); w.status().Prober == "" {
			w.Errorf("the record names no prober: %s", w.raw())
		}

		w.traffic(b, 10*ms, healthy)
		time.Sleep(s.ProbeLease + spread + 10*ms)
		w.expect(closed, b)
	})
}

func TestProbeWithNoVerdictIsTakenBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		time.Sleep(31 * time.Second)
		a, b := w.start(slowly), w.start(slowly)
		permit, err := a.Allow(context.Background())
		w.must(err)
		w.expect(open, b)
		permit.Cancel()
		w.must(a.fleet.Close())
		time.Sleep(spread + time.Second)
		w.expect(halfOpen, b)
	})
}

func TestNobodyWaitsForAProbeLongAfterTheTrip(t *testing.T) {
	for _, after := range []time.Duration{10 * time.Minute, 12 * time.Hour} {
		simulate(t, func(w *world) {
			w.once(slowly, errUpstream)
			time.Sleep(after)
			for i := range 3 {
				if _, err := w.start(slowly).Allow(w.Context()); err != nil {
					w.Errorf("after %v, process %d: %v", after, i, err)
				}
				synctest.Wait()
			}
		})
	}
}

func TestRunsOfOneCallDecideATrialOfSeveral(t *testing.T) {
	for _, between := range []time.Duration{time.Minute, 6 * time.Hour} {
		simulate(t, func(w *world) {
			s := slowly
			s.ProbeSuccesses, s.ProbeFailures = 2, 2
			w.once(s, errUpstream)
			for _, step := range []struct {
				result error
				want   circuitbreaker.State
			}{{&circuitbreaker.RejectedError{}, halfOpen}, {errUpstream, halfOpen}, {errUpstream, open}, {nil, closed}} {
				time.Sleep(between)
				if !w.once(s, step.result) || w.status().State != step.want {
					w.Fatalf("runs %v apart: after a probe that gave %v the record is %s", between, step.result, w.raw())
				}
			}
		})
	}
}

// No call is refused in order to ask who probes, so calls that come before the first announcement all pass.
func TestBurstAfterQuietProbesUntilTheFirstIsAnnounced(t *testing.T) {
	for apart, most := range map[time.Duration]int64{0: 100, ms: 1} {
		simulate(t, func(w *world) {
			all := w.startMany(100, settings{ConsecutiveFailures: 1, OpenTimeout: 3 * time.Second})
			all[0].fail(1)
			time.Sleep(8 * time.Second)
			var probes atomic.Int64
			for _, p := range all {
				w.traffic(p, 20*ms, counting(&probes, time.Second, nil))
				time.Sleep(apart)
			}
			time.Sleep(800 * ms)
			if got := probes.Load(); got == 0 || got > most {
				w.Errorf("first calls %v apart: %d probes", apart, got)
			}
			time.Sleep(300 * ms)
			w.expect(closed, all[1:]...)
			time.Sleep(time.Second) // the one that failed by itself needs a probe of its own, if another's came first
			w.expect(closed, all[0])
		})
	}
}

func TestAnothersRecoveryDoesNotCutShortATrial(t *testing.T) {
	simulate(t, func(w *world) {
		s := slowly
		s.ProbeSuccesses = 3
		w.once(s, errUpstream)
		time.Sleep(time.Minute)
		p := w.start(s)
		p.call(nil)
		time.Sleep(2 * time.Second)
		if w.expect(halfOpen, p); w.status().State != closed {
			w.Errorf("the success is not announced: %s", w.raw())
		}
	})
}

// The first to trip would always be the first to probe, if the others did not break in.
func TestMendedProcessIsNotKeptOutByABrokenOne(t *testing.T) {
	for _, period := range []time.Duration{time.Second, time.Hour} {
		simulate(t, func(w *world) {
			s := settings{ConsecutiveFailures: 1, OpenTimeout: period}
			bad, mended := w.connect(fleet.Options{PollInterval: period}), w.connect(fleet.Options{PollInterval: period})
			for _, p := range []*process{bad, mended} {
				w.share(p, s)
			}
			bad.fail(1)
			synctest.Wait()
			for range 3 {
				mended.call(nil)
				time.Sleep(time.Until(bad.Snapshot().RetryAt))
				bad.fail(1)
				time.Sleep(spread)
			}
			w.expect(closed, mended)
		})
	}
}

func TestStreamThatHasAnsweredIsARecovery(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		time.Sleep(time.Minute)
		p, other := w.start(slowly), w.start(slowly)
		permit, err := p.Allow(w.Context())
		w.must(err)
		permit.Answered()
		w.expect(closed, p, other)
	})
}

func TestSlowStoreWidensTheSpread(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		end, longest := w.status().RetryAt, time.Duration(0)
		for range 20 {
			p := w.connect(fleet.Options{})
			p.wire.slow.Store(true)
			longest = max(longest, w.share(p, slowly).Snapshot().RetryAt.Sub(end))
		}
		if longest < spread+100*ms {
			w.Errorf("with reads of 20 ms, the longest delay is %v", longest)
		}
	})
}

func TestRefusalsOfAllWhoProbeAddUp(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(3, slowly)
		all[0].fail(1)
		synctest.Wait()
		all[1].fail(100)
		all[2].fail(100)
		for _, p := range all[1:] {
			time.Sleep(slowly.OpenTimeout + spread)
			p.fail(1)
			synctest.Wait()
		}
		if !strings.Contains(w.raw(), `"refused":200`) {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestTwoBreakersOfOneNameAnnounceAProbeOnce(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.startSlow(slowly)
		twin := w.addGroup(p, slowly, 0).Get(name)
		p.fail(1)
		time.Sleep(32 * time.Second)
		permit, err := twin.Allow(w.Context())
		w.must(err)
		defer permit.Done(nil)
		before := w.swaps.Load()
		if time.Sleep(3 * time.Second); w.swaps.Load()-before > 2 {
			w.Errorf("%d writes for one probe", w.swaps.Load()-before)
		}
	})
}

func TestProcessThatIsLeftAloneStopsSpreadingItsProbes(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		w.once(slowly, errUpstream)
		for range 4 {
			time.Sleep(31 * time.Second)
			p.fail(1)
		}
		if synctest.Wait(); time.Until(p.Snapshot().RetryAt) != slowly.OpenTimeout {
			w.Errorf("it is open for %v", time.Until(p.Snapshot().RetryAt))
		}
	})
}

func TestProbeWithNoVerdictIsATry(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		p := w.start(slowly)
		time.Sleep(31 * time.Second)
		for _, want := range []bool{false, true} {
			ctx, cancel := context.WithCancel(w.Context())
			permit, err := p.Allow(ctx)
			w.must(err)
			if strings.Contains(w.raw(), `"repeat":true`) != want {
				w.Errorf("the record is %s", w.raw())
			}
			cancel()
			permit.Done(ctx.Err())
			time.Sleep(2 * time.Second)
		}
	})
}
