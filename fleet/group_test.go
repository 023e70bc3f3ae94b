package fleet_test

import (
	"fmt"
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

// joinGroup starts a process with a group of its own making.
func (w *world) joinGroup(s settings, maxKeys int) (*process, *circuitbreaker.Group) {
	w.Helper()
	g, err := circuitbreaker.NewGroup(s, maxKeys)
	w.must(err)
	p := w.connect(fleet.Options{})
	p.wire.slow.Store(true) // so that no sync can beat the call that follows Get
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

func (w *world) addGroup(p *process, s settings, maxKeys int) *circuitbreaker.Group {
	w.Helper()
	g, err := circuitbreaker.NewGroup(s, maxKeys)
	w.must(err)
	w.must(p.fleet.ShareGroup(w.Context(), g))
	return g
}

// forceOpen forces a name that no process need have shared.
func (w *world) forceOpen(name string) {
	w.Helper()
	w.did(w.admin.Create(w.Context(), name))
	w.did(w.admin.ForceOpen(w.Context(), name))
}

func (w *world) listed() int {
	w.Helper()
	synctest.Wait()
	names, err := w.store.List(w.Context())
	w.must(err)
	return len(slices.DeleteFunc(names, func(name string) bool { return name == fleet.BulletinName }))
}

func TestOverlongKeysWorkAlone(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(1)
		for _, key := range []string{strings.Repeat("x", 5000), strings.Repeat("y", 5000)} {
			member(g, key).fail(1)
			w.expect(open, member(g, key))
		}
		w.expectFaults(p, 1, nil)
	})
}

func TestForceReachesEveryBreakerThatHasTheName(t *testing.T) {
	simulate(t, func(w *world) {
		w.forceOpen("db/replicas/1")
		p := w.connect(fleet.Options{})
		p.wire.slow.Store(true)
		var all []*circuitbreaker.Group
		for _, group := range []string{"", "", "db", "db/replicas"} {
			all = append(all, w.addGroup(p, settings{Name: group}, 0))
		}
		lone := circuitbreaker.MustNew(settings{Name: "db/replicas/1"})
		w.must(p.fleet.Share(w.Context(), lone))
		same := []*process{
			member(all[3], "1"), member(all[2], "replicas/1"), member(all[1], "db/replicas/1"), member(all[0], "db/replicas/1"),
			{CircuitBreaker: lone},
		}
		w.expectForced(open, same...)
		same[2].ForceClosed()
		time.Sleep(100 * ms)
		w.expectForced(closed, same...)
		w.expectFaults(p, 0, nil)
	})
}

func TestWhatIsStoredNeverMakesShareFail(t *testing.T) {
	simulate(t, func(w *world) {
		for want := range uint64(3) {
			p, _ := w.joinGroup(settings{Name: "db"}, 0)
			p.CircuitBreaker = circuitbreaker.MustNew(settings{Name: "db/primary"})
			w.must(p.fleet.Share(w.Context(), p.CircuitBreaker))
			p.fail(1)
			w.must(p.fleet.Close())
			if got := w.did(w.admin.Get(w.Context(), "db/primary")); got.Failures != want+1 {
				w.Fatalf("after run %d: %+v", want+1, got)
			}
		}
	})
}

func TestRecordOfAnUnusedKeyIsNoFault(t *testing.T) {
	simulate(t, func(w *world) {
		w.put(`{"format":2}`)
		p, _ := w.joinGroup(settings{}, 0)
		w.must(p.fleet.Sync(w.Context()))
		w.must(p.fleet.Close())
		w.expectFaults(p, 0, nil)
	})
}

func TestFirstCallToAForcedKeyIsRefused(t *testing.T) {
	const key = "https://api.example"
	for _, c := range []struct {
		when  string
		force func(w *world, p *process)
	}{
		{"at the start", nil},
		{"with a hint", func(w *world, _ *process) { w.forceOpen(key); time.Sleep(200 * ms) }},
		{"with no hint", func(w *world, p *process) {
			p.wire.cut.Store(true)
			w.forceOpen(key)
			p.wire.cut.Store(false)
			time.Sleep(12 * time.Second)
		}},
		{"after Sync", func(w *world, p *process) {
			p.wire.cut.Store(true)
			w.forceOpen(key)
			p.wire.cut.Store(false)
			w.must(p.fleet.Sync(w.Context()))
		}},
		{"after a flush", func(w *world, _ *process) {
			w.forceOpen(key)
			time.Sleep(200 * ms)
			w.store.Flush()
			time.Sleep(5 * time.Minute)
		}},
	} {
		simulate(t, func(w *world) {
			if c.force == nil {
				w.forceOpen(key)
			}
			p, g := w.joinGroup(settings{}, 1)
			if g.Get("other"); c.force != nil {
				c.force(w, p)
			}
			if member(g, key).call(nil) {
				w.Errorf("%s, the call ran", c.when)
			}
		})
	}
}

func TestKeyThatIsResetBeforeItsFirstUseIsServed(t *testing.T) {
	simulate(t, func(w *world) {
		w.forceOpen("x")
		_, g := w.joinGroup(settings{}, 0)
		w.did(w.admin.Reset(w.Context(), "x"))
		if time.Sleep(200 * ms); !member(g, "x").call(nil) {
			w.Error("the call was refused")
		}
	})
}

func TestHealthyMembersAreListedGradually(t *testing.T) {
	simulate(t, func(w *world) {
		_, g := w.startGroup(100)
		for i := range 100 {
			g.Get(strconv.Itoa(i))
		}
		first := w.listed()
		if time.Sleep(15 * time.Second); first != 64 || w.listed() != 100 {
			w.Errorf("%d are listed at first, and %d later", first, w.listed())
		}
	})
}

func TestForceIsFoundAmongManyOldTrips(t *testing.T) {
	simulate(t, func(w *world) {
		over := fmt.Appendf(nil, `{"format":1,"decision":"trip","version":1,"until":%q}`, time.Now().Format(time.RFC3339))
		for i := range 12_000 {
			_, _ = w.store.Swap(w.Context(), strconv.Itoa(i), fleet.Write{New: over})
		}
		for i := range 20 {
			w.forceOpen(fmt.Sprint("forced", i))
		}
		_, g := w.joinGroup(settings{}, 0)
		for i := range 20 {
			if member(g, fmt.Sprint("forced", i)).call(nil) {
				w.Fatalf("force %d was missed", i)
			}
		}
	})
}

func TestDryRunGroupWritesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		w.forceOpen("x")
		w.joinGroup(settings{DryRun: true}, 0)
		w.store.Flush()
		if time.Sleep(time.Minute); w.swaps.Load() != 0 {
			w.Errorf("%d writes", w.swaps.Load())
		}
	})
}

func TestMemberThatStartsFromAnOldTripHearsOfItsReset(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(0)
		w.did(w.admin.Create(w.Context(), "hosts/x"))
		w.did(w.admin.Trip(w.Context(), "hosts/x", time.Hour))
		synctest.Wait()
		p.wire.cut.Store(true)
		w.did(w.admin.Reset(w.Context(), "hosts/x"))
		time.Sleep(time.Second)
		w.expect(open, member(g, "x"))
		p.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expect(closed, member(g, "x"))
	})
}

func TestForceThatComesWhileItsKeyIsBeingReadIsKept(t *testing.T) {
	simulate(t, func(w *world) {
		_, g := w.joinGroup(settings{}, 0)
		time.Sleep(200 * ms)
		w.did(w.admin.Create(w.Context(), "x"))
		time.Sleep(15 * ms) // the reply is on its way
		w.did(w.admin.ForceOpen(w.Context(), "x"))
		if time.Sleep(100 * ms); member(g, "x").call(nil) {
			w.Error("the call ran")
		}
	})
}

func TestRationDoesNotPileUp(t *testing.T) {
	simulate(t, func(w *world) {
		_, g := w.startGroup(0)
		time.Sleep(time.Minute)
		for i := range 100 {
			g.Get(strconv.Itoa(i))
		}
		if w.listed() != 64 {
			w.Errorf("%d are listed", w.listed())
		}
	})
}
