package fleet_test

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// counting returns an upstream that takes d to give result.
func counting(calls *atomic.Int64, d time.Duration, result error) func() error {
	return func() error {
		calls.Add(1)
		time.Sleep(d)
		return result
	}
}

func TestOneProbeInEachPeriod(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(100, settings{ConsecutiveFailures: 1, OpenTimeout: 500 * ms})
		all[0].fail(1)
		synctest.Wait()
		var probes atomic.Int64
		for _, p := range all {
			w.traffic(p, 20*ms, counting(&probes, 100*ms, errUpstream))
		}
		for period := range int64(5) {
			time.Sleep(time.Until(w.status().RetryAt) + 200*ms)
			w.expect(open, all...)
			if got := probes.Load(); got != period+1 {
				w.Fatalf("%d probes after %d periods", got, period+1)
			}
		}
	})
}

func TestOneProbeWhenABurstFollowsQuiet(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(100, slowly)
		all[0].fail(1)
		time.Sleep(35 * time.Second)
		var probes atomic.Int64
		for _, p := range all {
			w.traffic(p, 20*ms, counting(&probes, time.Second, nil))
		}
		time.Sleep(900 * ms)
		if got := probes.Load(); got != 1 || w.status().Prober == "" {
			w.Fatalf("%d probes; the record is %s", got, w.raw())
		}
		time.Sleep(200 * ms)
		w.expect(closed, all...)
	})
}

func TestAnotherProbesWhenTheLeaseEnds(t *testing.T) {
	for _, dies := range []bool{true, false} {
		simulate(t, func(w *world) {
			a, b := w.start(slowly), w.start(slowly)
			a.Trip(time.Second)
			w.traffic(a, 10*ms, func() error { <-w.Context().Done(); return nil })
			time.Sleep(1100 * ms)
			a.wire.cut.Store(dies)

			var probes atomic.Int64
			w.traffic(b, 10*ms, counting(&probes, 0, nil))
			time.Sleep(9800 * ms)
			if probes.Load() != 0 {
				w.Fatal("a second process probed during the lease")
			}
			time.Sleep(200 * ms)
			w.expect(closed, b)
		})
	}
}

func TestIdleProcessDoesNotHoldUpTheProbe(t *testing.T) {
	for _, c := range []struct {
		busyFrom, within time.Duration
		idleStartsLate   bool
	}{
		{busyFrom: 0, within: 20 * ms},
		{busyFrom: 5 * time.Second, within: 70 * ms},
		{busyFrom: 10 * ms, within: 600 * ms, idleStartsLate: true},
	} {
		simulate(t, func(w *world) {
			idle, busy := w.start(slowly), w.start(slowly)
			idle.fail(1)
			time.Sleep(30*time.Second + c.busyFrom)
			if c.idleStartsLate {
				w.start(slowly)
			}
			w.traffic(busy, 10*ms, healthy)
			time.Sleep(c.within)
			w.expect(closed, idle, busy)
		})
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

func TestQuietProcessesRecoverWithinTwoCalls(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(10, slowly)
		all[0].fail(1)
		time.Sleep(30*time.Second + 150*ms)
		for _, p := range all[5:] {
			w.traffic(p, time.Minute, healthy)
			time.Sleep(12 * time.Second)
		}
		time.Sleep(time.Second)
		w.expect(closed, all...)
	})
}

func TestIgnoredProbeGivesWay(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.start(slowly)
		a.fail(1)
		b := w.start(slowly)
		time.Sleep(30 * time.Second)
		a.call(nil) // asks for the turn
		time.Sleep(60 * ms)
		permit, err := a.Allow(context.Background())
		w.must(err)
		permit.Cancel()
		w.traffic(b, 10*ms, healthy)
		time.Sleep(2 * time.Second)
		w.expect(closed, a, b)
	})
}

func TestRunsThatStartTogetherMakeOneProbe(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		time.Sleep(time.Minute)
		w.must(w.start(slowly).fleet.Close()) // takes the turn, and hands it back
		runs := w.startMany(10, slowly)
		time.Sleep(5 * time.Second)
		probes := 0
		for _, p := range runs {
			if _, err := p.Allow(context.Background()); err == nil {
				probes++
			}
		}
		if probes != 1 {
			w.Errorf("%d probes", probes)
		}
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
			time.Sleep(w.status().Left)
			p.fail(1) // asks for the turn
			synctest.Wait()
			p.fail(1)
			if got, aim := w.status().Left, 2*time.Second<<i; got < aim*8/10 || got > aim*12/10 {
				w.Fatalf("period %d is %v, want about %v", i+2, got, aim)
			}
		}
	})
}

func TestBrokenProcessCostsOthersOnePeriod(t *testing.T) {
	simulate(t, func(w *world) {
		const interval = 10 * ms
		var refused []*atomic.Int64
		sound := w.startMany(3, settings{})
		for _, p := range sound {
			refused = append(refused, w.traffic(p, interval, healthy))
		}
		var mended atomic.Bool
		bad := w.start(settings{})
		w.traffic(bad, interval, func() error {
			if mended.Load() {
				return nil
			}
			return errUpstream
		})
		time.Sleep(time.Minute)
		for i, p := range sound {
			share := float64(refused[i].Load()) / float64(time.Minute/interval)
			w.Logf("a sound process lost %.2f%% of its calls", 100*share)
			if trips := p.Snapshot().Trips; share >= 0.01 || trips != 1 {
				w.Errorf("a sound process lost %.2f%% of its calls, in %d trips", 100*share, trips)
			}
		}
		if c := bad.Snapshot().Totals; c.Rejected < 10*c.Failures {
			w.Errorf("the broken process is not protected: %+v", c)
		}

		mended.Store(true)
		time.Sleep(5 * time.Second)
		w.expect(closed, bad)
		mended.Store(false)
		time.Sleep(100 * ms)
		w.expect(open, sound...) // it has had a success, so it is believed again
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

func TestProcessThatFailedLetsAnotherProbeFirst(t *testing.T) {
	simulate(t, func(w *world) {
		bad, sound := w.start(slowly), w.start(slowly)
		bad.fail(1)
		var probes atomic.Int64
		w.traffic(bad, 10*ms, counting(&probes, time.Second, errUpstream))
		time.Sleep(30*time.Second + 25*ms)
		w.traffic(sound, 10*ms, healthy)
		time.Sleep(11 * ms)
		if w.expect(closed, sound); probes.Load() != 0 {
			w.Errorf("the process that failed made %d probes", probes.Load())
		}
	})
}

func TestUnusedTurnIsNotTakenOverAtOnce(t *testing.T) {
	simulate(t, func(w *world) {
		holder := w.start(slowly)
		holder.fail(1)
		time.Sleep(29 * time.Second)
		other := w.start(slowly)
		other.wire.cut.Store(true) // so that the first is the one to be ready for a rare call
		time.Sleep(3 * time.Second)
		other.wire.cut.Store(false)
		time.Sleep(2 * time.Second)

		var probes atomic.Int64
		w.traffic(other, 5*ms, counting(&probes, time.Second, nil))
		holder.wire.slow.Store(true)
		w.traffic(holder, 5*ms, counting(&probes, time.Second, nil))
		if time.Sleep(500 * ms); probes.Load() != 1 {
			w.Errorf("%d probes", probes.Load())
		}
	})
}

func TestLoneProcessIsAdmittedAtRetryAt(t *testing.T) {
	for _, s := range []settings{
		{},
		{OpenTimeout: 10 * ms},
		{OpenTimeout: time.Hour, MaxProbes: 3, ProbeSuccesses: 3, ProbeFailures: 2},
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

func TestRunsOfOneCallDecideAPollOfSeveral(t *testing.T) {
	simulate(t, func(w *world) {
		s := slowly
		s.ProbeSuccesses, s.ProbeFailures = 2, 2
		w.once(s, errUpstream)
		for _, step := range []struct {
			result error
			want   circuitbreaker.State
		}{{&circuitbreaker.RejectedError{}, halfOpen}, {errUpstream, open}, {nil, closed}} {
			time.Sleep(time.Minute)
			if !w.once(s, step.result) || w.status().State != step.want {
				w.Fatalf("after a probe that gave %v the record is %s", step.result, w.raw())
			}
		}
	})
}

func TestProcessesThatKnowOfEachOtherTakeNoTurnAheadOfTime(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(10, slowly)
		for _, p := range all[:2] {
			p.Reset()
			p.fail(1)
			synctest.Wait()
		}
		before := w.swaps.Load()
		time.Sleep(slowly.OpenTimeout)
		if n := w.swaps.Load() - before; n != 0 {
			w.Errorf("%d writes within the period", n)
		}
	})
}
