package fleet_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

var schedules = flag.Uint64("schedules", 100, "how many seeded schedules of store faults to run")

// A storm loses, repeats and delays a store's operations and hints, until it is calmed.
type storm struct {
	fleet.Store
	calm atomic.Bool
	late sync.WaitGroup

	mu     sync.Mutex
	random *rand.Rand
}

func (s *storm) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *storm) sometimes() bool { return !s.calm.Load() && s.roll(8) == 0 }

func (s *storm) lag() {
	if s.sometimes() {
		time.Sleep(time.Duration(s.roll(900)) * ms)
	}
}

func (s *storm) later(fn func()) {
	d := time.Duration(s.roll(5000)) * ms
	s.late.Go(func() {
		time.Sleep(d)
		fn()
	})
}

func (s *storm) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	if s.lag(); s.sometimes() {
		return nil, time.Time{}, errStore
	}
	defer s.lag()
	return s.Store.Load(ctx, names)
}

func (s *storm) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	write := func() { _, _ = s.Store.Swap(ctx, name, w) }
	s.lag()
	defer s.lag()
	switch {
	case s.sometimes(): // the request is lost
	case s.sometimes(): // the reply is
		write()
	case s.sometimes():
		s.later(write)
	case s.sometimes(): // the client tries again, and a third copy lingers
		write()
		s.later(write)
		s.lag()
		fallthrough
	default:
		return s.Store.Swap(ctx, name, w)
	}
	return false, errStore
}

func (s *storm) Watch(ctx context.Context, changed func(string)) error {
	return s.Store.Watch(ctx, func(name string) {
		if s.sometimes() {
			s.later(func() { changed(name) })
		} else if !s.sometimes() {
			changed(name)
		}
	})
}

// TestSchedulesEndInAgreement leaves out nothing that a store may do: it is also flushed and rolled back.
func TestSchedulesEndInAgreement(t *testing.T) {
	for seed := range *schedules {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { simulate(t, func(w *world) { runSchedule(w, seed) }) })
	}
}

func runSchedule(w *world, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &storm{Store: w.store, random: rand.New(rand.NewPCG(seed, 1))}
	w.Cleanup(s.late.Wait)
	all := make([]*process, 4)
	for i := range all {
		all[i] = &process{
			CircuitBreaker: circuitbreaker.MustNew(settings{Name: name, ConsecutiveFailures: 3}),
			fleet:          fleet.New(s, fleet.Options{OnError: func(error) {}}),
		}
		defer all[i].fleet.Close()
		w.must(all[i].fleet.Share(w.Context(), all[i].CircuitBreaker))
	}

	rollBack := w.store.Backup()
	steps := []func(*process){
		func(p *process) { p.fail(1) },
		func(p *process) { p.fail(3) },
		func(p *process) { p.fail(3) },
		func(p *process) { p.call(nil) },
		func(p *process) { p.call(nil) },
		func(p *process) { p.Trip(time.Second) },
		func(p *process) { p.Trip(time.Duration(1+random.IntN(5)) * time.Hour) },
		func(p *process) { p.ForceOpen() },
		func(p *process) { p.ForceClosed() },
		func(p *process) { p.Reset() },
		func(p *process) { p.Reset() },
		func(p *process) { p.Reset() },
		func(*process) { w.store.Flush() },
		func(*process) { rollBack = w.store.Backup() },
		func(*process) { rollBack() },
	}
	for range 10 + random.IntN(40) {
		steps[random.IntN(len(steps))](all[random.IntN(len(all))])
		time.Sleep(time.Duration(random.IntN(2)*random.IntN(700)) * ms)
	}

	// The upstream is well from here on, so that only a long Trip or a force can keep a breaker open.
	s.calm.Store(true)
	for range 45 {
		time.Sleep(time.Second)
		for _, p := range all {
			p.call(nil)
		}
	}
	synctest.Wait()
	stored := w.status()
	for i, p := range all {
		// A period is late by as long as the reply that brought it.
		got := p.Snapshot()
		if got.Generation.State != stored.State || got.Forced != stored.Forced || got.RetryAt.Sub(stored.RetryAt).Abs() > 5*time.Second {
			w.Errorf("process %d is %v, forced %v, until %v; the record is %s", i, got.Generation.State, got.Forced, got.RetryAt, w.raw())
		}
	}
	if stored.State == halfOpen {
		w.Errorf("nobody has probed: %s", w.raw())
	}
	writes := w.raw()
	if time.Sleep(5 * time.Second); w.raw() != writes {
		w.Errorf("the record still changes, from %s to %s", writes, w.raw())
	}
}
