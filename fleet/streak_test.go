package fleet_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func (w *world) expectStreak(want uint64) {
	w.Helper()
	if got := w.status().Failures; got != want {
		w.Fatalf("the stored streak is %d, want %d; the record is %s", got, want, w.raw())
	}
}

func TestFailuresAddUpAcrossRuns(t *testing.T) {
	for _, s := range []settings{
		{},
		{FailureRate: 0.5, MinCalls: 6},
		{ReadyToTrip: func(c circuitbreaker.Counts) bool { return c.ConsecutiveFailures >= 6 }},
	} {
		simulate(t, func(w *world) {
			s.OpenTimeout = 30 * time.Second
			for n := range uint64(5) {
				w.once(s, errUpstream)
				w.expectStreak(n + 1)
				time.Sleep(time.Hour)
			}
			w.once(s, errUpstream)
			if w.once(s, nil) {
				w.Fatal("a call ran after six failures")
			}
			time.Sleep(30 * time.Second)
			if !w.once(s, nil) || w.status().State != closed {
				w.Fatalf("after the period the record is %s", w.raw())
			}
			w.expectStreak(0)
		})
	}
}

func TestStreakEndsAndExpires(t *testing.T) {
	simulate(t, func(w *world) {
		failures := func(n int) {
			for range n {
				w.once(settings{}, errUpstream)
			}
		}
		failures(5)
		w.once(settings{}, nil)
		w.expectStreak(0)

		failures(5)
		time.Sleep(2 * time.Hour)
		failures(1)
		w.expectStreak(1)

		p := w.start(settings{})
		p.call(nil)
		time.Sleep(time.Minute)
		p.fail(2)
		w.must(p.fleet.Sync(w.Context()))
		w.expectStreak(2)
		w.must(p.fleet.Close())
		w.expectStreak(2)
	})
}

func TestSimultaneousFailuresAllCount(t *testing.T) {
	for limit, want := range map[int]circuitbreaker.State{16: open, 17: closed} {
		simulate(t, func(w *world) {
			all := w.startMany(16, settings{ConsecutiveFailures: limit})
			var calls sync.WaitGroup
			for _, p := range all {
				calls.Go(func() { p.fail(1) })
			}
			calls.Wait()
			if w.expect(want, all...); want == closed {
				w.expectStreak(16)
			}
		})
	}
}

func TestOthersSuccessesDoNotHideOwnFailures(t *testing.T) {
	simulate(t, func(w *world) {
		good, bad := w.start(settings{}), w.start(settings{})
		w.traffic(good, 100*ms, healthy)
		for range 5 {
			bad.fail(1)
			time.Sleep(3 * time.Second)
			w.expectStreak(0)
		}
		bad.fail(1)
		w.expect(open, bad)
	})
}

func TestHealthyTrafficCostsTheStoreNothing(t *testing.T) {
	for _, interval := range []time.Duration{100 * ms, 10 * ms, ms} {
		simulate(t, func(w *world) {
			p, random := w.start(settings{}), rand.New(rand.NewPCG(1, 2))
			p.call(nil)
			time.Sleep(time.Second)
			loads, swaps := w.loads.Load(), w.swaps.Load()
			for range 30 * time.Second / interval {
				if p.call(nil); random.IntN(100) == 0 {
					p.fail(1)
				}
				time.Sleep(interval)
			}
			if loads, swaps = w.loads.Load()-loads, w.swaps.Load()-swaps; loads > 31 || swaps > 0 {
				w.Errorf("a call each %v for 30 s: %d loads and %d writes", interval, loads, swaps)
			}
		})
	}
}

func TestFailureBetweenSuccessesIsNotStored(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(settings{})
		for range 100 {
			p.call(nil)
			p.fail(1)
			time.Sleep(100 * ms)
		}
		time.Sleep(time.Minute)
		w.expectStreak(0)
	})
}

// TestEqualWritesBothCount has two processes write the same count at the same instant.
func TestEqualWritesBothCount(t *testing.T) {
	simulate(t, func(w *world) {
		for _, p := range w.startMany(2, settings{}) {
			synctest.Wait()
			p.wire.slow.Store(true)
			p.fail(1)
		}
		time.Sleep(100 * ms)
		w.expectStreak(2)
	})
}

func TestStatusKeepsToTheExpiryOfTheStreak(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.share(w.connect(fleet.Options{StreakExpiry: 48 * time.Hour, Retention: 96 * time.Hour}), settings{})
		p.fail(1)
		w.must(p.fleet.Close())
		time.Sleep(47 * time.Hour)
		w.expectStreak(1)
		time.Sleep(time.Hour)
		w.expectStreak(0)
	})
}
