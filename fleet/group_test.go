package fleet_test

import (
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func (w *world) startGroup(maxKeys int, keys ...string) (*process, *circuitbreaker.Group) {
	w.Helper()
	s := slowly
	s.Name = "hosts"
	g, err := circuitbreaker.NewGroup(s, maxKeys)
	w.must(err)
	for _, key := range keys {
		g.Get(key)
	}
	p := w.connect(fleet.Options{})
	w.must(p.fleet.ShareGroup(w.Context(), g))
	return p, g
}

func member(g *circuitbreaker.Group, key string) *process {
	return &process{CircuitBreaker: g.Get(key)}
}

func TestMembersComeAndGo(t *testing.T) {
	simulate(t, func(w *world) {
		_, a := w.startGroup(0)
		member(a, "x").fail(1)
		time.Sleep(10 * time.Second)

		_, b := w.startGroup(1, "x")
		if member(b, "x").call(nil) {
			w.Error("a present member let a call through straight after ShareGroup")
		}
		evicted := member(b, "x")
		w.expect(closed, member(b, "y"))
		w.expectLeft(20*time.Second, member(b, "x"))

		evicted.ForceOpen()
		w.expectLeft(20*time.Second, member(a, "x"))
		a.Get("x").Reset()
		w.expect(closed, member(b, "x"))
		w.expectForced(open, evicted)
	})
}

func TestMembersThatCannotBeSharedWorkAlone(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(2)
		single := circuitbreaker.MustNew(settings{Name: "hosts/taken"})
		w.must(p.fleet.Share(w.Context(), single))
		for _, key := range []string{"taken", strings.Repeat("x", 5000), strings.Repeat("y", 5000)} {
			member(g, key).fail(1)
			w.expect(open, member(g, key))
		}
		w.expectFaults(p, 1, nil)
		w.did(w.admin.ForceClosed(w.Context(), single.Name()))
		w.expectForced(closed, &process{CircuitBreaker: single})
	})
}

func TestOnlySettledGroupsAreListed(t *testing.T) {
	for maxKeys, want := range map[int]int{100: 100, 99: 0} {
		simulate(t, func(w *world) {
			_, g := w.startGroup(maxKeys)
			for i := range 100 {
				g.Get(strconv.Itoa(i))
			}
			time.Sleep(15 * time.Second)
			if all, err := w.admin.List(w.Context()); err != nil || len(all) != want {
				w.Errorf("with room for %d of 100 keys, %d are listed, %v", maxKeys, len(all), err)
			}
		})
	}
}

func TestManyIdleBreakersCostLittle(t *testing.T) {
	simulate(t, func(w *world) {
		const members = 10_000
		w.deaf.Store(true)
		_, g := w.startGroup(members)
		goroutines := runtime.NumGoroutine()
		for i := range members {
			g.Get(strconv.Itoa(i))
		}
		time.Sleep(time.Second)
		if now := runtime.NumGoroutine(); now > goroutines+5 { // the runtime's own may come and go
			w.Errorf("%d goroutines became %d", goroutines, now)
		}

		w.did(w.admin.Create(w.Context(), "hosts/7"))
		w.did(w.admin.ForceOpen(w.Context(), "hosts/7"))
		before := w.loads.Load() + w.swaps.Load()
		time.Sleep(members / fleet.MaxLoad * time.Second)
		w.expectForced(open, member(g, "7"))
		if n := w.loads.Load() + w.swaps.Load() - before; n > 20*(4+4) {
			w.Errorf("%d operations in 20 s", n)
		}
	})
}

func TestChurnKeepsMemoryFlat(t *testing.T) {
	heap := func() int64 {
		synctest.Wait()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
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
			// Each of four workers may be holding 500 members that have been evicted.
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

func TestEvictedMembersThatAwaitTheStoreAreLimited(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(1)
		for round := range 2 { // the second shows that those of the first have been let go
			p.wire.cut.Store(true)
			for i := range 1100 {
				g.Get(strconv.Itoa(round*1100 + i)).Trip(time.Hour)
			}
			time.Sleep(time.Second)
			p.wire.cut.Store(false)
			time.Sleep(5 * time.Second)
			if all, err := w.admin.List(w.Context()); err != nil || len(all) != (round+1)*1001 {
				w.Fatalf("after round %d the store has %d records, %v", round, len(all), err)
			}
		}
	})
}

// joinGroup starts a process with a group of its own making.
func (w *world) joinGroup(s settings, maxKeys int) (*process, *circuitbreaker.Group) {
	w.Helper()
	g, err := circuitbreaker.NewGroup(s, maxKeys)
	w.must(err)
	p := w.connect(fleet.Options{})
	p.wire.slow.Store(true) // so that no visit can beat the call that follows Get
	w.must(p.fleet.ShareGroup(w.Context(), g))
	return p, g
}

func TestRunsOfOneCallShareAGroupsMember(t *testing.T) {
	for _, groupName := range []string{"hosts", ""} {
		simulate(t, func(w *world) {
			run := func(result error) bool {
				p, g := w.joinGroup(settings{Name: groupName, ConsecutiveFailures: 3, OpenTimeout: time.Hour}, 0)
				defer func() { w.must(p.fleet.Close()) }()
				return member(g, "x").call(result)
			}
			ran := []bool{run(errUpstream), run(errUpstream), run(errUpstream), run(nil)}
			time.Sleep(time.Hour)
			ran = append(ran, run(errUpstream), run(nil))
			time.Sleep(time.Hour)
			ran = append(ran, run(nil), run(errUpstream), run(nil))
			_, err := w.admin.ForceOpen(w.Context(), strings.TrimPrefix(groupName+"/x", "/"))
			w.must(err)
			ran = append(ran, run(nil))
			if want := []bool{true, true, true, false, true, false, true, true, true, false}; !slices.Equal(ran, want) {
				w.Errorf("group %q: the calls that ran are %v, want %v", groupName, ran, want)
			}
		})
	}
}

func TestShareGroupMakesOnlyItsOwnTroubledMembers(t *testing.T) {
	simulate(t, func(w *world) {
		w.start(slowly).fail(1)
		_, hosts := w.startGroup(0, "healthy")
		hosts.Get("over").Trip(time.Second)
		time.Sleep(time.Minute)
		hosts.Get("open").Trip(time.Hour)
		hosts.Get("forced").ForceOpen()
		synctest.Wait()
		for _, c := range []struct {
			group   string
			maxKeys int
			want    string
		}{
			{"hosts", 0, "hosts/forced hosts/open hosts/over"}, {"hosts", 2, "hosts/forced hosts/open"}, {"hosts", 1, "hosts/forced"},
			{"host", 0, ""}, {"", 0, ""},
		} {
			_, g := w.joinGroup(settings{Name: c.group}, c.maxKeys)
			var names []string
			for cb := range g.All() {
				names = append(names, cb.Name())
			}
			if slices.Sort(names); strings.Join(names, " ") != c.want {
				w.Errorf("group %q of %d has %q, want %q", c.group, c.maxKeys, names, c.want)
			}
		}
	})
}
