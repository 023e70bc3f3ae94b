package fleet_test

import (
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestEvictedCommandSurvivesAStoreThatIsDownFromTheStart(t *testing.T) {
	simulate(t, func(w *world) {
		w.down.Store(true)
		_, g := w.startGroup(1)
		for i := range 10_100 {
			g.Get(strconv.Itoa(i))
		}
		g.Get("x").Trip(time.Hour)
		g.Get("y")
		w.down.Store(false)
		time.Sleep(2 * time.Second)
		w.did(w.admin.Get(w.Context(), "hosts/x"))
	})
}

func TestUnwrittenTripsLeaveRoomForACommand(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(1, "first")
		p.wire.cut.Store(true)
		for i := range 10_100 {
			member(g, strconv.Itoa(i)).fail(1)
		}
		g.Get("x").Trip(time.Hour)
		g.Get("y")
		p.wire.cut.Store(false)
		time.Sleep(2 * time.Second)
		w.did(w.admin.Get(w.Context(), "hosts/x"))
	})
}

func TestEvictedMembersRecoveryIsStillWritten(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(1, "x")
		member(g, "x").fail(1)
		time.Sleep(31 * time.Second)
		p.wire.cut.Store(true)
		member(g, "x").call(nil)
		g.Get("y")
		synctest.Wait()
		p.wire.cut.Store(false)
		time.Sleep(2 * time.Second)
		if got := w.did(w.admin.Get(w.Context(), "hosts/x")); got.State != closed {
			w.Errorf("it is stored as %v", got.State)
		}
	})
}

func TestLoneBreakerIsNotTakenForAChurningMember(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		g := w.addGroup(p, settings{}, 1)
		g.Get(name)
		g.Get("other")
		p.fail(1)
		synctest.Wait()
		w.must(p.fleet.Close())
		time.Sleep(time.Hour)
		w.status() // it is still stored
	})
}

func TestEvictedMemberLeavesNoTimer(t *testing.T) {
	simulate(t, func(w *world) {
		g := w.addGroup(w.connect(fleet.Options{PollInterval: 1e6 * time.Hour}), settings{}, 1)
		w.did(w.admin.Create(w.Context(), name))
		g.Get(name)
		w.did(w.admin.Trip(w.Context(), name, time.Second))
		synctest.Wait()
		g.Get("other")
		synctest.Wait()
		before := w.loads.Load()
		if time.Sleep(2 * time.Second); w.loads.Load() != before {
			w.Error("its record was read")
		}
	})
}

func TestCommandOfAMemberThatIsEvictedDuringAWriteIsKept(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.connect(fleet.Options{PollInterval: 1000 * time.Hour})
		g := w.addGroup(p, settings{}, 1)
		synctest.Wait()
		p.wire.slow.Store(true)
		cb := g.Get(name)
		time.Sleep(25 * ms) // it is being listed
		cb.Trip(time.Hour)
		g.Get("other")
		if time.Sleep(time.Second); !w.status().Manual {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestChurningGroupWritesARecovery(t *testing.T) {
	simulate(t, func(w *world) {
		g := w.addGroup(w.connect(fleet.Options{}), slowly, 1)
		g.Get("other")
		member(g, name).fail(1)
		time.Sleep(31 * time.Second)
		if member(g, name).call(nil); w.status().State != closed {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestEvictionLeavesOthersOfTheNameShared(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		g := w.addGroup(p, settings{}, 1)
		g.Get(name)
		g.Get("other")
		w.forceOpen(name)
		w.expectForced(open, p)
	})
}

func TestChurnKeepsMemoryFlat(t *testing.T) {
	for _, frozen := range []bool{false, true} {
		simulate(t, func(w *world) {
			const keys = 20_000 // bench/fleetbench runs a million
			p, g := w.startGroup(1000)
			member(g, "dead").Trip(time.Hour)
			w.frozen.Store(frozen)
			var early int64
			for i := range keys {
				if g.Get(strconv.Itoa(i)); i%2000 == 0 {
					time.Sleep(time.Second)
				}
				if i == keys/5 {
					early = heap()
				}
			}
			if late := heap(); late-early > 6<<20 {
				w.Errorf("the heap grew from %d to %d bytes", early, late)
			}
			if w.expect(open, member(g, "dead")); len(p.reported()) > 1 {
				w.Errorf("reported %d faults", len(p.reported()))
			}
		})
	}
}

func TestEvictedMembersDecisionIsStillWritten(t *testing.T) {
	for _, closing := range []bool{false, true} {
		simulate(t, func(w *world) {
			_, other := w.startGroup(0, "x")
			other.Get("x").ForceOpen()
			synctest.Wait()
			p, g := w.startGroup(1, "x")
			p.wire.cut.Store(true)
			g.Get("x").Reset()
			g.Get("y")
			time.Sleep(2 * time.Second)
			g.Get("x") // it returns before its decision has been written
			if p.wire.cut.Store(false); closing {
				w.must(p.fleet.Close())
			} else {
				time.Sleep(2 * time.Second)
				w.expect(closed, member(g, "x"))
			}
			w.expect(closed, member(other, "x"))

			if other.Get("x").Trip(time.Hour); !closing {
				w.expect(open, member(g, "x"))
			}
		})
	}
}

func TestEvictedMemberReturnsOpen(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(1)
		member(g, "x").fail(1)
		synctest.Wait()
		p.wire.slow.Store(true)
		if g.Get("y"); member(g, "x").call(nil) {
			w.Error("the call ran")
		}
	})
}

func TestEndlessKeysLeaveFewRecords(t *testing.T) {
	// Beyond a record for each of the first members, only trips are written: 64, and four in each of 51 polls.
	for failures, rationed := range map[int]int{1: 0, 6: 64 + 4*51} {
		simulate(t, func(w *world) {
			const maxKeys = 100
			w.forceOpen("hosts/forced")
			_, g := w.joinGroup(settings{Name: "hosts", ConsecutiveFailures: 6, OpenTimeout: 10 * time.Second}, maxKeys)
			for i := range 25 * maxKeys {
				member(g, strconv.Itoa(i)).fail(failures)
				time.Sleep(20 * ms)
			}
			soon := w.listed()
			if time.Sleep(80 * time.Second); soon > maxKeys+1+rationed || w.listed() > maxKeys+1 {
				w.Errorf("with %d failures each there are %d records, and %d later", failures, soon, w.listed())
			}

			member(g, "dead").fail(6)
			time.Sleep(200 * ms)
			_, other := w.joinGroup(settings{Name: "hosts"}, maxKeys)
			if member(other, "forced").call(nil) || member(other, "dead").call(nil) {
				w.Error("a new process missed a force or a trip")
			}
		})
	}
}

func TestEvictedMembersThatAwaitTheStoreAreLimited(t *testing.T) {
	simulate(t, func(w *world) {
		w.deaf.Store(true) // or each record would be read once more
		p, g := w.startGroup(1)
		p.wire.cut.Store(true)
		for i := range 20_100 {
			g.Get(strconv.Itoa(i)).Trip(time.Hour)
		}
		time.Sleep(time.Second)
		p.wire.cut.Store(false)
		if time.Sleep(time.Second); w.listed() != 20_001 {
			w.Errorf("the store has %d records", w.listed())
		}
	})
}

func TestChurnLeavesNoBacklogOfReads(t *testing.T) {
	simulate(t, func(w *world) {
		var read atomic.Int64
		store := w.distant()
		store.read = func(names []string) time.Duration {
			read.Add(int64(len(names)))
			return 20 * ms
		}
		g := w.addGroup(w.connectTo(store, forEver), slowly, 1)
		for i := range 4000 {
			member(g, strconv.Itoa(i)).fail(1)
		}
		time.Sleep(time.Second)
		if read.Load() > 1000+3*fleet.MaxLoad { // the trips of 1,000 evicted members are kept, and a read may have begun
			w.Errorf("%d names were read", read.Load())
		}
	})
}
