package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

var length = flag.Duration("soak", 0, "run TestSoak for this long")

func TestSoak(t *testing.T) {
	if *length == 0 {
		t.Skip("the soak runs with -soak")
	}
	logging.Disable()
	store, up := redistest.Start(t), startUpstream(t)
	services := []*service{newService(t, up, store.Addr), newService(t, up, store.Addr)}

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
	for _, s := range services {
		for _, p := range slices.Repeat(s.paths, 2) {
			every(5*time.Millisecond, p.use)
		}
		every(10*time.Millisecond, func() { s.churn(up) })
		every(100*time.Millisecond, func() { s.operate(t) })
		every(time.Second, s.scrape)
	}
	every(2*time.Second, func() { up.failing.Store([]int32{0, 0, 5, 50, 100}[rand.IntN(5)]) })
	var heaps, goroutines []uint64
	every(*length/60, func() {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		heaps, goroutines = append(heaps, m.HeapAlloc>>10), append(goroutines, uint64(runtime.NumGoroutine()))
	})
	for ctx.Err() == nil {
		for _, fault := range [][2]func(){{store.Freeze, store.Thaw}, {store.Kill, store.Restart}} {
			pause(ctx, 10*time.Second)
			fault[0]()
			pause(ctx, 7*time.Second)
			fault[1]()
		}
	}
	wg.Wait()

	checkFlat(t, "KiB of heap", heaps)
	checkFlat(t, "goroutines", goroutines)
	up.failing.Store(0)
	checkRecovery(t, services)
	for i, s := range services {
		t.Logf("service %d reported %d faults of the store", i, s.storeFaults.Load())
		for _, p := range s.paths {
			checkCounts(t, p)
		}
	}
}

// checkFlat compares the medians of the second and the last quarter.
func checkFlat(t *testing.T, what string, samples []uint64) {
	quarter := len(samples) / 4
	median := func(s []uint64) uint64 { return slices.Sorted(slices.Values(s))[len(s)/2] }
	early, late := median(samples[quarter:2*quarter]), median(samples[3*quarter:])
	t.Logf("%s: %d early, %d late, %d at most", what, early, late, slices.Max(samples))
	if late > early*5/4 {
		t.Errorf("%s grew: %v", what, samples)
	}
}

// checkRecovery wants healthy traffic alone to close every breaker, and keep it closed for three seconds.
func checkRecovery(t *testing.T, services []*service) {
	start := time.Now()
	for well := start; time.Since(well) < 3*time.Second; time.Sleep(10 * time.Millisecond) {
		for _, s := range services {
			for _, p := range s.paths {
				if p.use(); p.cb.State() == circuitbreaker.StateClosed {
					continue
				}
				if well = time.Now(); time.Since(start) > time.Minute {
					t.Fatalf("wedged: %+v", p.cb.Snapshot())
				}
			}
		}
	}
}

func checkCounts(t *testing.T, p *path) {
	for deadline := time.Now().Add(10 * time.Second); p.cb.Snapshot().Totals.InFlight() > 0 && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	s := p.cb.Snapshot()
	c := s.Totals
	t.Logf("%s: %d calls, %d generations, %+v", s.Name, p.made.Load(), s.Generation.Number, c)
	if c.Requests+c.Rejected != p.made.Load() || c.Rejected != p.refused.Load() || c.Requests != c.Successes+c.Failures+c.Ignored {
		t.Errorf("%s is miscounted: its callers made %d calls, and %d were refused", s.Name, p.made.Load(), p.refused.Load())
	}
}
