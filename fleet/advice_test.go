package fleet_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhoFollowsATrip(t *testing.T) {
	simulate(t, func(w *world) {
		s := settings{ConsecutiveFailures: 3, OpenTimeout: time.Hour}
		idle, fresh, lively, failed := w.start(s), w.start(s), w.start(s), w.start(s)
		idle.call(nil)
		time.Sleep(62 * time.Second)
		lively.call(nil)
		failed.call(nil)
		failed.fail(1)
		time.Sleep(time.Second)

		w.start(s).fail(3)
		w.expect(open, idle, fresh, failed)
		time.Sleep(5 * time.Second)
		w.expect(closed, lively)
		lively.fail(1)
		w.expect(open, lively)
	})
}

func TestBrokenProcessCostsBusyOnesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		sound := w.start(settings{})
		refused := w.traffic(sound, 10*ms, healthy)
		time.Sleep(ms)
		bad := w.start(settings{})
		w.traffic(bad, 10*ms, broken)
		time.Sleep(5 * time.Second)

		swaps, loads, failures := w.swaps.Load(), w.loads.Load(), bad.Snapshot().Totals.Failures
		time.Sleep(time.Minute)
		probes := int64(bad.Snapshot().Totals.Failures - failures) // each is read before and after
		if swaps, loads = w.swaps.Load()-swaps, w.loads.Load()-loads; swaps > 0 || loads > 2*61+2*probes || refused.Load() > 0 {
			w.Errorf("%d calls were refused, with %d writes and %d loads in a minute", refused.Load(), swaps, loads)
		}
		if c := bad.Snapshot().Totals; c.Rejected < 10*c.Failures {
			w.Errorf("the broken process is not protected: %+v", c)
		}
		if !w.once(settings{}, nil) {
			w.Error("a new process was refused")
		}
	})
}

func TestRecoveryInvitesAProcessThatFailedToProbe(t *testing.T) {
	simulate(t, func(w *world) {
		bad, idle, sound := w.start(slowly), w.start(slowly), w.start(slowly)
		sound.call(nil)
		time.Sleep(time.Second)
		bad.fail(1)
		w.expect(open, bad, idle)
		sound.call(nil)
		time.Sleep(time.Second)
		w.expect(closed, idle, sound)
		w.expect(halfOpen, bad)

		bad.fail(1)
		time.Sleep(5 * time.Second)
		w.expect(closed, idle)
		w.expectLeft(25*time.Second, bad)

		time.Sleep(25 * time.Second)
		bad.call(nil) // it has had a success, so it is believed again
		bad.fail(1)
		w.expect(open, idle)
	})
}

func TestCallFromBeforeATripDoesNotRefuteIt(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		b.call(nil)
		for _, p := range []*process{a, b} {
			permit, err := p.Allow(w.Context())
			w.must(err)
			time.AfterFunc(time.Second, func() { permit.Done(nil) })
		}
		a.fail(1)
		time.Sleep(5 * time.Second)
		w.expect(open, a, w.start(slowly))
	})
}

func TestSuccessWhileCutOffDoesNotRefuteALaterTrip(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		a.fail(1)
		synctest.Wait()
		b.wire.cut.Store(true)
		time.Sleep(31 * time.Second)
		b.call(nil)
		time.Sleep(time.Second)
		a.fail(1)
		synctest.Wait()
		b.wire.cut.Store(false)
		time.Sleep(2 * time.Second)
		w.expect(open, a, w.start(slowly))
	})
}

func TestAdviceDoesNotShortenAProcesssOwnPeriod(t *testing.T) {
	simulate(t, func(w *world) {
		patient, hasty := w.start(slowly), w.start(settings{ConsecutiveFailures: 1, OpenTimeout: time.Second})
		w.readOnly.Store(true)
		patient.fail(1)
		hasty.fail(1)
		synctest.Wait()
		patient.wire.cut.Store(true)
		w.readOnly.Store(false)
		w.must(hasty.fleet.Sync(w.Context()))
		w.readOnly.Store(true)
		patient.wire.cut.Store(false)
		time.Sleep(5 * time.Second)
		w.expectLeft(25*time.Second, patient)
	})
}

func TestProcessesThatTripTogetherWriteOnce(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(10, slowly)
		w.down.Store(true)
		for _, p := range all {
			time.Sleep(ms)
			p.fail(1)
		}
		synctest.Wait()
		w.down.Store(false)
		before := w.swaps.Load()
		if time.Sleep(2 * time.Second); w.swaps.Load() != before+1 {
			w.Errorf("%d writes", w.swaps.Load()-before)
		}
	})
}

func TestTripThatIsLongOverIsNotTold(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		a.wire.cut.Store(true)
		a.fail(1)
		time.Sleep(5 * time.Minute)
		a.wire.cut.Store(false)
		time.Sleep(2 * time.Second)
		w.expect(closed, b)
	})
}

// checkHealth fails a health check on p every five seconds.
func (w *world) checkHealth(p *process) {
	var checking sync.WaitGroup
	w.Cleanup(checking.Wait)
	checking.Go(func() {
		for ; w.Context().Err() == nil; time.Sleep(5 * time.Second) {
			p.TripWithCause(8*time.Second, errUpstream)
		}
	})
}

func TestOneHostsHealthCheckDoesNotBindOthers(t *testing.T) {
	simulate(t, func(w *world) {
		bad, busy := w.start(settings{}), w.start(settings{})
		refused := w.traffic(busy, 100*ms, healthy)
		time.Sleep(time.Second)
		w.checkHealth(bad)
		var probes atomic.Int64
		time.Sleep(ms)
		w.traffic(bad, 100*ms, counting(&probes, 0, errUpstream))
		time.Sleep(time.Minute)
		if refused.Load() > 0 || probes.Load() > 0 {
			w.Errorf("the healthy host had %d calls refused, and the other made %d", refused.Load(), probes.Load())
		}
	})
}

func TestHealthChecksSpareANewProcessForOneHold(t *testing.T) {
	simulate(t, func(w *world) {
		for _, bad := range w.startMany(3, settings{}) {
			w.checkHealth(bad)
			time.Sleep(1700 * ms)
		}
		time.Sleep(time.Minute)
		p := w.start(settings{})
		w.expect(open, p)
		w.traffic(p, time.Second, healthy)
		time.Sleep(10 * time.Second)
		w.expect(closed, p)
	})
}

// Where a third of all calls fail, every process has a failure before its next poll.
func TestAnySuccessSinceATripRefutesIt(t *testing.T) {
	simulate(t, func(w *world) {
		p, idle := w.start(settings{}), w.start(settings{})
		p.call(nil)
		w.once(slowly, errUpstream)
		w.expect(open, idle)
		p.call(nil)
		p.fail(1)
		w.expect(closed, p, idle)
	})
}

func TestTripsThatRaceWriteOnce(t *testing.T) {
	simulate(t, func(w *world) {
		var all []*process
		for range 50 {
			all = append(all, w.startSlow(slowly))
		}
		before := w.swaps.Load()
		for _, p := range all {
			time.Sleep(ms / 10)
			p.fail(1)
		}
		if time.Sleep(5 * time.Second); w.swaps.Load()-before > 2*50 {
			w.Errorf("50 processes tried %d writes", w.swaps.Load()-before)
		}
	})
}

func TestTripThatLosesARaceDoesNotShortenThePeriod(t *testing.T) {
	simulate(t, func(w *world) {
		long, short := w.startSlow(slowly), w.startSlow(slowly)
		long.TripWithCause(time.Hour, errUpstream)
		time.Sleep(ms)
		short.fail(1)
		if time.Sleep(time.Second); w.status().Left < 59*time.Minute {
			w.Errorf("%v is left", w.status().Left)
		}
	})
}

func TestTripThatIsOverByItsWriteIsNotTold(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		w.readOnly.Store(true)
		a.fail(1)
		time.Sleep(5 * time.Minute)
		w.readOnly.Store(false)
		time.Sleep(2 * time.Second)
		w.expect(closed, b)
	})
}

func TestTripThatItsBreakerHasRecoveredFromIsNotTold(t *testing.T) {
	simulate(t, func(w *world) {
		s := settings{ConsecutiveFailures: 1, OpenTimeout: time.Second}
		a, b := w.start(s), w.start(s)
		a.wire.cut.Store(true)
		a.fail(1)
		time.Sleep(time.Second)
		a.call(nil)
		synctest.Wait()
		a.wire.cut.Store(false)
		time.Sleep(time.Minute)
		w.expect(closed, a, b)
	})
}

func TestTrialThatFailsAfterItsOwnRecoveryIsTold(t *testing.T) {
	simulate(t, func(w *world) {
		s := slowly
		s.ProbeSuccesses = 3
		p := w.start(s)
		p.fail(1)
		time.Sleep(31 * time.Second)
		p.call(nil)
		if time.Sleep(2 * time.Second); w.status().State != closed {
			w.Fatalf("after one success the record is %s", w.raw())
		}
		if p.fail(1); w.status().State != open {
			w.Errorf("the record is %s", w.raw())
		}
	})
}
