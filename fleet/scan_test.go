package fleet_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestListThatHangsHoldsUpNoCommand(t *testing.T) {
	simulate(t, func(w *world) {
		listing := make(chan struct{}, 1)
		hang := func(ctx context.Context) ([]string, error) {
			listing <- struct{}{}
			<-ctx.Done()
			return nil, ctx.Err()
		}
		p := w.share(w.connectTo(listStore{w.store, hang}, time.Second), slowly)
		<-listing
		p.ForceOpen()
		if err := p.fleet.Close(); err != nil || !w.status().Forced {
			w.Errorf("Close = %v, and the record is %s", err, w.raw())
		}
	})
}

func TestHintsThatKeepBreakingStartNoScans(t *testing.T) {
	simulate(t, func(w *world) {
		store, lists := w.countLists()
		breakOff := func(_ context.Context, changed func(string)) error {
			changed("")
			return errStore
		}
		w.addGroup(w.connectTo(quirkyStore{store, w.store.Swap, breakOff}, time.Second), settings{}, 0)
		if time.Sleep(time.Minute); lists.Load() > 10 {
			w.Errorf("%d scans in a minute", lists.Load())
		}
	})
}

func TestNewerRecordOfAnUnusedKeyIsLeftAlone(t *testing.T) {
	simulate(t, func(w *world) {
		const newer = `{"format":2}`
		w.forceOpen(name)
		w.joinGroup(settings{}, 0)
		w.put(newer)
		if time.Sleep(2 * time.Second); w.raw() != newer {
			w.Errorf("the record is %s", w.raw())
		}
	})
}

func TestStoreThatIsDownIsNotScanned(t *testing.T) {
	simulate(t, func(w *world) {
		store, lists := w.countLists()
		w.share(w.connectTo(store, time.Second), slowly)
		w.down.Store(true)
		if time.Sleep(time.Minute); lists.Load() > 0 {
			w.Errorf("%d scans", lists.Load())
		}
	})
}

func TestHintsOfUnusedKeysAreLimited(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.connect(fleet.Options{PollInterval: 1000 * time.Hour})
		w.addGroup(p, settings{}, 0)
		synctest.Wait()
		p.wire.slow.Store(true)
		before := w.loads.Load()
		for i := range 15_000 {
			_, _ = w.store.Swap(w.Context(), strconv.Itoa(i), fleet.Write{New: []byte("{"), Hint: true})
			if i == 0 {
				synctest.Wait() // the rest wait for this one's read
			}
		}
		if time.Sleep(time.Second); w.loads.Load()-before > 1+10_000/fleet.MaxLoad {
			w.Errorf("%d loads", w.loads.Load()-before)
		}
	})
}

func TestListThatFailsHasNothingWrittenAgain(t *testing.T) {
	simulate(t, func(w *world) {
		fail := func(context.Context) ([]string, error) { return nil, errStore }
		w.share(w.connectTo(listStore{&wire{Store: w.store, w: w}, fail}, time.Second), slowly)
		if time.Sleep(time.Minute); w.swaps.Load() != 1 {
			w.Errorf("%d writes", w.swaps.Load())
		}
	})
}

func TestScanOfALargeStoreIsLimited(t *testing.T) {
	simulate(t, func(w *world) {
		w.fill(21_000)
		w.addGroup(w.connect(fleet.Options{PollInterval: 1000 * time.Hour}), settings{}, 0)
		if w.loads.Load() != 1+20_000/fleet.MaxLoad { // one is of the bulletin
			w.Errorf("%d loads", w.loads.Load())
		}
	})
}

func TestNewProcessWaitsForTheForcesOfALargeStore(t *testing.T) {
	simulate(t, func(w *world) {
		const forces, listing = fleet.MaxLoad + 100, 3 * time.Second
		w.fill(10 * fleet.MaxLoad)
		for i := range forces {
			_, _ = w.store.Swap(w.Context(), "forced"+strconv.Itoa(i), fleet.Write{New: []byte(`{"format":1,"decision":"force-open","version":1}`)})
		}
		slowList := func(ctx context.Context) ([]string, error) {
			_ = pay(ctx, listing)
			return w.store.List(ctx)
		}
		start := time.Now()
		g := w.addGroup(w.connectTo(listStore{w.distant(), slowList}, time.Second), settings{}, 0)
		if took := time.Since(start); took != listing+2*20*ms {
			w.Errorf("ShareGroup took %v, want the time of the list and two reads", took)
		}
		for i := range forces {
			if member(g, "forced"+strconv.Itoa(i)).call(nil) {
				w.Fatalf("force %d was missed", i)
			}
		}
	})
}

func TestShareGroupWaitsOneSecondForAFrozenStore(t *testing.T) {
	simulate(t, func(w *world) {
		w.frozen.Store(true)
		hang := func(ctx context.Context) ([]string, error) { return nil, pay(ctx, forEver) }
		start := time.Now()
		w.addGroup(w.connectTo(listStore{w.distant(), hang}, time.Second), settings{}, 0)
		if took := time.Since(start); took != time.Second {
			w.Errorf("ShareGroup took %v", took)
		}
	})
}

func TestLargeStoreIsScannedLessOften(t *testing.T) {
	simulate(t, func(w *world) {
		w.fill(5000)
		store, lists := w.countLists()
		w.share(w.connectTo(store, time.Second), slowly)
		if time.Sleep(2 * time.Minute); lists.Load() != 2 {
			w.Errorf("%d scans", lists.Load())
		}
	})
}
