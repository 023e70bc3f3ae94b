package fleet_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// A toll makes each call to a store wait for as long as a function says, or until its context ends.
type toll struct {
	fleet.Store
	read  func(names []string) time.Duration
	write func(name string) time.Duration
}

const forEver = 1000 * time.Hour

func takes[T any](d time.Duration) func(T) time.Duration { return func(T) time.Duration { return d } }

func pay(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s toll) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	if err := pay(ctx, s.read(names)); err != nil {
		return nil, time.Time{}, err
	}
	return s.Store.Load(ctx, names)
}

func (s toll) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	if err := pay(ctx, s.write(name)); err != nil {
		return false, err
	}
	return s.Store.Swap(ctx, name, w)
}

// distant returns a way to the world's store on which each call takes 20 ms.
func (w *world) distant() toll {
	return toll{&wire{Store: w.store, w: w}, takes[[]string](20 * ms), takes[string](20 * ms)}
}

// crowd starts a process with a group of n members, named by their numbers, and a member that has the usual name.
func (w *world) crowd(store fleet.Store, n int) (*process, *circuitbreaker.Group) {
	w.Helper()
	p := w.connectTo(store, time.Second)
	g := w.addGroup(p, slowly, n+1)
	for i := range n {
		g.Get(strconv.Itoa(i))
	}
	p.CircuitBreaker = g.Get(name)
	w.did(w.admin.Create(w.Context(), name))
	time.Sleep(time.Second)
	return p, g
}

func TestCommandDoesNotWaitBehindAWideOutage(t *testing.T) {
	for kind, c := range map[string]struct {
		keys int
		trip func(*process)
	}{
		"results": {5000, func(p *process) { p.fail(1) }},
		"Trips":   {500, func(p *process) { p.Trip(time.Minute) }},
	} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, func(w *world) {
				a, g := w.crowd(w.distant(), c.keys)
				b, other := w.crowd(w.distant(), c.keys)
				for i := range c.keys {
					c.trip(member(g, strconv.Itoa(i)))
					c.trip(member(other, strconv.Itoa(i)))
				}

				a.ForceOpen()
				time.Sleep(150 * ms) // the other process's own results would take 200 ms just to read
				w.expectForced(open, b)

				w.did(w.admin.Reset(w.Context(), name))
				time.Sleep(100 * ms)
				w.expect(closed, a, b)

				b.ForceOpen()
				go b.fleet.Close()
				time.Sleep(50 * ms)
				if !w.status().Forced {
					w.Errorf("50 ms into Close the record is %s", w.raw())
				}
			})
		})
	}
}

func TestCommandIsFoundInOnePollWithNoHints(t *testing.T) {
	simulate(t, func(w *world) {
		w.deaf.Store(true)
		p, g := w.crowd(w.distant(), 9999)
		operator := w.start(slowly)
		const onePoll = time.Second + 100*ms

		w.did(w.admin.ForceOpen(w.Context(), name))
		time.Sleep(onePoll)
		w.expectForced(open, p)

		operator.ForceClosed()
		w.must(operator.fleet.Close())
		time.Sleep(onePoll)
		w.expectForced(closed, p)

		w.forceOpen("unused")
		time.Sleep(onePoll)
		if member(g, "unused").call(nil) {
			w.Error("the first call to a forced key ran")
		}
	})
}

func TestCommandsThatOverflowTheBulletinAreFound(t *testing.T) {
	simulate(t, func(w *world) {
		w.deaf.Store(true)
		w.fill(2000) // so that scans are rare
		_, g := w.crowd(w.distant(), 3000)
		longest := strings.Repeat("\xff", fleet.MaxNameSize)
		keys := []string{"unused", longest}
		for i := range 100 {
			keys = append(keys, strconv.Itoa(900+i))
		}
		for _, key := range keys {
			w.forceOpen(key)
		}
		time.Sleep(2100 * ms)
		for _, key := range slices.Backward(keys) {
			if member(g, key).call(nil) {
				w.Fatalf("a call to %.10q ran", key)
			}
		}
	})
}

func TestBulletinIsNoBreaker(t *testing.T) {
	simulate(t, func(w *world) {
		w.forceOpen(name)
		if all, err := w.admin.List(w.Context()); err != nil || len(all) != 1 {
			w.Errorf("List = %+v, %v", all, err)
		}
		_, setErr := w.admin.ForceOpen(w.Context(), fleet.BulletinName)
		shareErr := w.connect(fleet.Options{}).fleet.Share(w.Context(), circuitbreaker.MustNew(settings{Name: fleet.BulletinName}))
		for _, err := range []error{setErr, shareErr} {
			if err == nil || !strings.Contains(err.Error(), "the fleet's own") {
				w.Errorf("got %v", err)
			}
		}
	})
}

func TestBulletinOutlivesDamageAndFailedPosts(t *testing.T) {
	simulate(t, func(w *world) {
		w.deaf.Store(true)
		_, _ = w.store.Swap(w.Context(), fleet.BulletinName, fleet.Write{New: []byte("{")})
		p, _ := w.crowd(w.distant(), 10*fleet.MaxLoad)
		var stuck atomic.Bool
		store := w.distant()
		store.write = func(name string) time.Duration {
			if name == fleet.BulletinName && stuck.Swap(false) {
				return forEver
			}
			return 0
		}
		operator := w.share(w.connectTo(store, time.Second), slowly)
		stuck.Store(true)
		operator.ForceOpen()
		time.Sleep(6100 * ms) // a post times out after five seconds
		w.expectForced(open, p)
	})
}

func isStuck(name string) bool { return strings.HasPrefix(name, "stuck") }

// stuckWrites and stuckReads never answer about a name that begins with "stuck".
func stuckWrites(store toll) toll {
	usual := store.write
	store.write = func(name string) time.Duration {
		if isStuck(name) {
			return forEver
		}
		return usual(name)
	}
	return store
}

func stuckReads(store toll) toll {
	usual := store.read
	store.read = func(names []string) time.Duration {
		if slices.ContainsFunc(names, isStuck) {
			return forEver
		}
		return usual(names)
	}
	return store
}

func TestCommandDoesNotWaitBehindStuckNames(t *testing.T) {
	for kind, stick := range map[string]func(toll) toll{"writes": stuckWrites, "reads": stuckReads} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, func(w *world) {
				a, g := w.crowd(stick(w.distant()), 100)
				b, other := w.crowd(stick(w.distant()), 100)
				for i := range 10 {
					member(g, "stuck failing "+strconv.Itoa(i)).fail(1)
					member(other, "stuck failing "+strconv.Itoa(i)).fail(1)
				}
				g.Get("stuck forced").ForceOpen()
				for range 6 { // through several timeouts and retries
					a.ForceOpen()
					time.Sleep(time.Second)
					w.expectForced(open, b)
					b.Reset()
					time.Sleep(time.Second)
					w.expect(closed, a)
				}
				a.ForceOpen()
				if err := a.fleet.Close(); err == nil || !w.status().Forced {
					w.Errorf("Close = %v, and the record is %s", err, w.raw())
				}
			})
		})
	}
}

func TestCommandPassesANameWhoseReadsFail(t *testing.T) {
	simulate(t, func(w *world) {
		failing := func(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
			if slices.Contains(names, "bad") {
				_ = pay(ctx, ms)
				return nil, time.Time{}, errStore
			}
			return w.store.Load(ctx, names)
		}
		p, g := w.crowd(loadStore{w.store, failing}, 1)
		g.Get("bad").ForceOpen()
		p.ForceOpen()
		time.Sleep(10 * ms)
		if !w.status().Forced {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestStoreThatIsDownIsNotAskedForEachCommand(t *testing.T) {
	simulate(t, func(w *world) {
		_, g := w.crowd(w.distant(), 200)
		w.down.Store(true)
		for i := range 200 {
			g.Get(strconv.Itoa(i)).ForceOpen()
		}
		before := w.loads.Load()
		time.Sleep(10 * time.Second)
		if n := w.loads.Load() - before; n > 4*(8+10) { // for each of four priorities, eight and then one in each poll
			w.Errorf("%d reads in ten seconds", n)
		}
	})
}

func TestResultsPassStuckWrites(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.crowd(stuckWrites(w.distant()), 100)
		for i := range 6 {
			member(g, "stuck"+strconv.Itoa(i)).fail(1)
		}
		p.fail(1)
		time.Sleep(3 * time.Second)
		if w.status().State != open {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestStuckNameDoesNotMakeShareHasty(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.connectTo(stuckWrites(w.distant()), time.Second)
		w.forceOpen(name)
		w.must(p.fleet.Share(w.Context(), circuitbreaker.MustNew(settings{Name: "stuck"})))
		if w.share(p, slowly).call(nil) {
			w.Error("the first call ran")
		}
	})
}

func TestCommandDoesNotWaitForItsOwnNamesStuckCall(t *testing.T) {
	for _, kind := range []string{"read", "write"} {
		simulate(t, func(w *world) {
			var next atomic.Value
			once := func(call string) time.Duration {
				if next.CompareAndSwap(call, "") {
					return forEver
				}
				return 0
			}
			store := toll{w.store, func([]string) time.Duration { return once("read") }, func(string) time.Duration { return once("write") }}
			p := w.share(w.connectTo(store, forEver), slowly)
			synctest.Wait()
			next.Store(kind)
			p.fail(1)
			synctest.Wait()
			p.ForceOpen()
			if !w.status().Forced {
				w.Errorf("behind a stuck %s the record is %s", kind, w.raw())
			}
			time.Sleep(time.Minute)
			w.expectForced(open, p, w.start(slowly))
		})
	}
}

func TestStoreThatIsSlowButAliveIsHeard(t *testing.T) {
	for _, lag := range []time.Duration{1200 * ms, 4 * time.Second} {
		simulate(t, func(w *world) {
			slow := toll{w.store, takes[[]string](lag), takes[string](lag)}
			w.forceOpen(name)
			w.forceOpen("unused")
			p, g := w.crowd(slow, 3*fleet.MaxLoad)
			time.Sleep(5 * lag)
			w.expectForced(open, p)
			if member(g, "unused").call(nil) {
				w.Errorf("with a lag of %v, the first call to a forced key ran", lag)
			}

			p.Reset()
			time.Sleep(2*lag + ms)
			if w.status().Forced {
				w.Errorf("with a lag of %v the record is %s", lag, w.raw())
			}
			time.Sleep(2 * lag)
			w.did(w.admin.Trip(w.Context(), name, time.Minute))
			time.Sleep(2*lag + ms)
			w.expect(open, p)
		})
	}
}

// forceSlowly forces n breakers through a store whose writes take d.
func (w *world) forceSlowly(n int, d time.Duration) *process {
	var lag atomic.Int64
	p := w.connectTo(toll{w.store, takes[[]string](0), func(string) time.Duration { return time.Duration(lag.Load()) }}, forEver)
	g := w.addGroup(p, settings{}, 0)
	for i := range n {
		g.Get(strconv.Itoa(i))
	}
	synctest.Wait()
	lag.Store(int64(d))
	for cb := range g.All() {
		cb.ForceOpen()
	}
	return p
}

func TestStoreWhoseWritesAreSlowGetsEveryCommand(t *testing.T) {
	simulate(t, func(w *world) { w.must(w.forceSlowly(20, 2*time.Second).fleet.Sync(w.Context())) })
	simulate(t, func(w *world) { w.must(w.forceSlowly(4, 800*ms).fleet.Close()) })
}

func TestStuckNamesTieUpFewCalls(t *testing.T) {
	simulate(t, func(w *world) {
		var underWay atomic.Int32
		hang := func(ctx context.Context, _ string, _ fleet.Write) (bool, error) {
			if n := underWay.Add(1); n > 3 {
				w.Errorf("%d writes are under way", n)
			}
			defer underWay.Add(-1)
			return false, pay(ctx, forEver)
		}
		g := w.addGroup(w.connectTo(quirkyStore{w.store, hang, w.store.Watch}, forEver), slowly, 0)
		for i := range 20 {
			member(g, strconv.Itoa(i)).fail(1)
		}
		time.Sleep(time.Minute)
	})
}

func TestAnswerThatComesLateChangesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		var late atomic.Bool
		store := loadStore{&wire{Store: w.store, w: w}, func(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
			entries, now, err := w.store.Load(ctx, names)
			if late.Swap(false) {
				time.Sleep(4 * time.Second)
			}
			return entries, now, err
		}}
		p := w.share(w.connectTo(store, time.Second), slowly)
		synctest.Wait()
		late.Store(true)
		time.Sleep(time.Second + ms) // a poll has read the record
		w.did(w.admin.Trip(w.Context(), name, time.Minute))
		time.Sleep(time.Second)
		retryAt, swaps := p.Snapshot().RetryAt, w.swaps.Load()
		time.Sleep(10 * time.Second)
		if got := p.Snapshot().RetryAt; retryAt.IsZero() || !got.Equal(retryAt) || w.swaps.Load() != swaps {
			w.Errorf("the period's end moved from %v to %v, with %d writes", retryAt, got, w.swaps.Load()-swaps)
		}
	})
}

// A loadStore does what a test asks in place of Load.
type loadStore struct {
	fleet.Store
	load func(context.Context, []string) ([]fleet.Entry, time.Time, error)
}

func (s loadStore) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	return s.load(ctx, names)
}

func TestOpenKeysLeaveRoomForAForce(t *testing.T) {
	simulate(t, func(w *world) {
		until := time.Now().Add(time.Hour).Format(time.RFC3339)
		tripped := []byte(`{"format":1,"decision":"trip","version":1,"period_ms":3600000,"until":"` + until + `"}`)
		for i := range 10_100 {
			_, _ = w.store.Swap(w.Context(), strconv.Itoa(i), fleet.Write{New: tripped})
		}
		g := w.addGroup(w.connect(fleet.Options{}), settings{DryRun: true}, 0)
		w.forceOpen(name)
		synctest.Wait()
		w.down.Store(true) // so that the member can only start from what the fleet has kept
		w.expectForced(open, member(g, name))
	})
}

func TestRefusedWritesBackOffTogether(t *testing.T) {
	simulate(t, func(w *world) {
		w.readOnly.Store(true)
		p := w.connect(fleet.Options{})
		for i := range 200 {
			w.must(p.fleet.Share(w.Context(), circuitbreaker.MustNew(settings{Name: strconv.Itoa(i)})))
		}
		w.share(p, slowly)
		time.Sleep(2 * time.Minute)
		if n := w.swaps.Load(); n > 8+8 { // eight at once, and then after 1, 2, 4 and so on to 32 polls
			w.Errorf("%d writes were refused in two minutes", n)
		}
		w.expectFaults(p, 1, errStore)

		p.ForceOpen() // a command is not held back for long
		time.Sleep(5 * time.Second)
		w.readOnly.Store(false)
		time.Sleep(time.Second + ms)
		if !w.status().Forced {
			w.Errorf("the record is %s", w.raw())
		}
		time.Sleep(time.Second)
		if w.listed() != 201 {
			w.Errorf("%d breakers are listed", w.listed())
		}
	})
}

func TestOneNameThatIsRefusedHoldsBackNoOthers(t *testing.T) {
	simulate(t, func(w *world) {
		refuse := func(ctx context.Context, name string, write fleet.Write) (bool, error) {
			if name == "refused" {
				return false, errStore
			}
			return w.store.Swap(ctx, name, write)
		}
		p := w.share(w.connectTo(quirkyStore{w.store, refuse, w.store.Watch}, time.Second), slowly)
		refused := circuitbreaker.MustNew(settings{Name: "refused"})
		w.must(p.fleet.Share(w.Context(), refused))
		time.Sleep(time.Minute)
		refused.ForceOpen()
		synctest.Wait()
		p.fail(1)
		if w.status().State != open {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestBreakersSharedWhileTheStoreIsDownHoldUpNoCommand(t *testing.T) {
	simulate(t, func(w *world) {
		w.deaf.Store(true)
		w.down.Store(true)
		p := w.connectTo(w.distant(), time.Second)
		for i := range 2 * fleet.MaxLoad {
			w.must(p.fleet.Share(w.Context(), circuitbreaker.MustNew(settings{Name: strconv.Itoa(i)})))
		}
		w.share(p, slowly)
		time.Sleep(3 * time.Second)
		w.down.Store(false)
		time.Sleep(1100 * ms)
		for range 3 { // one of them is not in its poll's batch
			w.forceOpen(name)
			time.Sleep(1100 * ms)
			w.expectForced(open, p)
			w.did(w.admin.Reset(w.Context(), name))
			time.Sleep(1100 * ms)
			w.expect(closed, p)
		}
	})
}

func TestCommandIsNotForEverBehindANameWhoseReadsFail(t *testing.T) {
	simulate(t, func(w *world) {
		failing := func(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
			if slices.Contains(names, "bad") {
				_ = pay(ctx, ms)
				return nil, time.Time{}, errStore
			}
			return w.store.Load(ctx, names)
		}
		p := w.share(w.connectTo(loadStore{w.store, failing}, time.Second), slowly)
		bad := circuitbreaker.MustNew(settings{Name: "bad"})
		w.must(p.fleet.Share(w.Context(), bad))
		bad.ForceOpen()
		time.Sleep(time.Minute)
		bad.ForceOpen()
		p.ForceOpen()
		time.Sleep(1100 * ms)
		if !w.status().Forced {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestSyncReturnsWhileCallsKeepFailing(t *testing.T) {
	simulate(t, func(w *world) {
		store := w.distant()
		store.write = takes[string](50 * ms)
		p := w.share(w.connectTo(store, time.Second), settings{ConsecutiveFailures: 1_000_000})
		w.traffic(p, 5*ms, broken)
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		w.must(p.fleet.Sync(ctx))
		if got, most := w.status().Failures, p.Snapshot().Totals.Failures; got < 200 || got > most {
			w.Errorf("%d of %d failures are stored, want the 200 from before Sync and none twice", got, most)
		}
	})
}

func TestWriteThatWasSlowLongAgoHoldsUpNoCommand(t *testing.T) {
	simulate(t, func(w *world) {
		var lag atomic.Int64
		store := toll{w.store, takes[[]string](0), func(string) time.Duration { return time.Duration(lag.Swap(0)) }}
		p, g := w.crowd(stuckWrites(store), 1)
		lag.Store(int64(4 * time.Second))
		p.ForceClosed()
		time.Sleep(time.Minute)
		g.Get("stuck").ForceOpen()
		p.ForceOpen()
		time.Sleep(300 * ms)
		if w.status().State != open {
			w.Errorf("the record is %s", w.raw())
		}
	})
}
