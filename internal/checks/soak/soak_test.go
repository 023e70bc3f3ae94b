package soak

import (
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

var length = flag.Duration("soak", 0, "run TestSoak for this long")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A world is all that the services call.
type world struct {
	up           *upstream
	queue        queue
	postgres     *pgtest.Server
	cache, store *redistest.Server
}

// disturb kills and freezes each server in turn, and overloads the queue, until ctx ends. It leaves them all well.
func (w *world) disturb(ctx context.Context) {
	overload := [2]func(){func() { w.queue.setCost(20 * time.Millisecond) }, func() { w.queue.setCost(time.Millisecond) }}
	overload[1]()
	for {
		for _, faults := range [][][2]func(){
			{{w.store.Freeze, w.store.Thaw}, {w.postgres.Kill, w.postgres.Restart}},
			{{w.cache.Freeze, w.cache.Thaw}, overload},
			{{w.store.Kill, w.store.Restart}, {w.cache.Kill, w.cache.Restart}, overload},
			{{w.postgres.Freeze, w.postgres.Thaw}},
		} {
			for step := range 2 { // break them, and then mend them
				pause(ctx, 7*time.Second)
				for _, fault := range faults {
					fault[step]()
				}
			}
			if ctx.Err() != nil {
				return
			}
		}
	}
}

func TestSoak(t *testing.T) {
	if *length == 0 {
		t.Skip("the soak runs with -soak")
	}
	logging.Disable()
	w := &world{up: startUpstream(t), postgres: pgtest.Start(t), cache: redistest.Start(t), store: redistest.Start(t)}
	services := []*service{newService(t, w), newService(t, w)}

	ctx, cancel := context.WithTimeout(t.Context(), *length)
	defer cancel()
	var wg sync.WaitGroup
	every := func(d time.Duration, fn func()) {
		wg.Go(func() {
			for ; ctx.Err() == nil; pause(ctx, d) {
				fn()
			}
		})
	}
	var paths []*path
	var limited atomic.Uint64
	for _, s := range services {
		paths = append(append(paths, s.paths...), s.overloaded)
		for _, p := range slices.Repeat(s.paths, 2) {
			every(5*time.Millisecond, func() { _ = p.use() })
		}
		every(10*time.Millisecond, func() { // these callers do not wait for each other
			wg.Go(func() { _ = s.overloaded.use() })
			if s.overloaded.cb.Snapshot().Limit > 0 {
				limited.Add(1)
			}
		})
		every(10*time.Millisecond, func() { s.churn(w.up) })
		every(100*time.Millisecond, func() { s.operate(t) })
		every(time.Second, s.scrape)
	}
	every(2*time.Second, func() { w.up.failing.Store([]int32{0, 0, 5, 50, 100}[rand.IntN(5)]) })
	var heaps, goroutines []uint64
	every(*length/60, func() {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		heaps, goroutines = append(heaps, m.HeapAlloc>>10), append(goroutines, uint64(runtime.NumGoroutine()))
	})
	w.disturb(ctx)
	wg.Wait()

	checkFlat(t, "KiB of heap", heaps)
	checkFlat(t, "goroutines", goroutines)
	if t.Logf("%d calls met an adaptive limit", limited.Load()); limited.Load() == 0 {
		t.Error("the overload never set a limit")
	}
	w.up.failing.Store(0)
	checkRecovery(t, paths)
	for i, s := range services {
		t.Logf("service %d: %d faults of the store, %d reloads, %d long waits", i, s.storeFaults.Load(), s.reloads.Load(), s.waits.Load())
	}
	for _, p := range paths {
		checkCounts(t, p)
		checkEssential(t, p)
		checkSlots(t, p.cb)
	}
}

// checkFlat compares the least samples of the second and the last quarter. A leak raises those, and an outage does not.
func checkFlat(t *testing.T, what string, samples []uint64) {
	quarter := len(samples) / 4
	early, late := slices.Min(samples[quarter:2*quarter]), slices.Min(samples[3*quarter:])
	t.Logf("%s: %d early, %d late, %d at most", what, early, late, slices.Max(samples))
	if late > early*5/4 {
		t.Errorf("%s grew: %v", what, samples)
	}
}

// checkRecovery wants healthy traffic alone to close every breaker and lift its limit, and then to pass for three seconds.
func checkRecovery(t *testing.T, paths []*path) {
	start := time.Now()
	var wg sync.WaitGroup
	for _, p := range paths {
		wg.Go(func() {
			for well := start; time.Since(well) < 3*time.Second; time.Sleep(10 * time.Millisecond) {
				err := p.use()
				s := p.cb.Snapshot()
				// MaxConcurrent refuses calls to a healthy upstream too, and those of low priority sooner.
				noSlot := p.cb.Settings().MaxConcurrent > 0 && errors.Is(err, circuitbreaker.ErrLimited)
				passed := err == nil || errors.Is(err, io.EOF) || noSlot
				if passed && s.Generation.State == circuitbreaker.StateClosed && s.Limit == 0 {
					continue
				}
				well = time.Now()
				if time.Since(start) > time.Minute {
					t.Errorf("wedged: %v: %+v, with %+v", err, s, p.cb.Settings())
					return
				}
			}
		})
	}
	wg.Wait()
	t.Logf("all had recovered after %v", time.Since(start).Round(100*time.Millisecond)-3*time.Second)
}

func checkCounts(t *testing.T, p *path) {
	for deadline := time.Now().Add(10 * time.Second); p.cb.Snapshot().Totals.InFlight() > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	s := p.cb.Snapshot()
	c := s.Totals
	t.Logf("%s: %d uses, %d trips, %d generations, %+v", s.Name, p.made.Load(), s.Trips, s.Generation.Number, c)
	agree := c.Requests+c.Rejected == p.made.Load() && c.Rejected == p.refused.Load()
	if p.severalCalls {
		agree = c.Rejected >= p.refused.Load()
	}
	if !agree || c.Requests != c.Successes+c.Failures+c.Ignored {
		t.Errorf("%s is miscounted: its callers made %d calls, and %d were refused", s.Name, p.made.Load(), p.refused.Load())
	}
	if s.Trips == 0 {
		t.Errorf("%s never opened, so the soak was too tame", s.Name)
	}
}

// checkEssential wants every essential call to have run, whatever state its breaker was in.
func checkEssential(t *testing.T, p *path) {
	made, refused := p.essential.Load(), p.essentialRefused.Load()
	if made == 0 || refused > 0 && !p.poolDials {
		t.Errorf("%s refused %d of %d essential calls", p.cb.Snapshot().Name, refused, made)
	}
}

// checkSlots wants an idle breaker to have its only MaxConcurrent slot free.
func checkSlots(t *testing.T, cb *circuitbreaker.CircuitBreaker) {
	check(t, cb.Configure(circuitbreaker.Settings{MaxConcurrent: 1}))
	if err := cb.Run(t.Context(), func(context.Context) error { return nil }); err != nil {
		t.Errorf("a slot was never given back: %v", err)
	}
}
