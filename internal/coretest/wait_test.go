package coretest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestWaitReturnsWhenACallIsWorthTrying(t *testing.T) {
	// Each case makes the breaker refuse, and returns what ends that, if time does not.
	for name, c := range map[string]struct {
		s     Settings
		block func(*Rig) (unblock func())
	}{
		"open":       {block: func(r *Rig) func() { r.Trip(time.Second); return func() {} }},
		"forced":     {s: Settings{DryRun: true}, block: func(r *Rig) func() { r.ForceOpen(); return r.Reset }},
		"probing":    {block: func(r *Rig) func() { r.HalfOpen(); p := r.Admit(); return func() { p.Done(nil) } }},
		"probe gone": {block: func(r *Rig) func() { r.HalfOpen(); return r.Admit().Cancel }},
		"probe hung": {s: Settings{ProbeLease: time.Second}, block: func(r *Rig) func() { r.HalfOpen(); r.Admit(); return func() {} }},
		"full":       {s: Settings{MaxConcurrent: 1}, block: func(r *Rig) func() { return r.Admit().Cancel }},
		"reconfigured": {s: Settings{MaxConcurrent: 1}, block: func(r *Rig) func() {
			r.Admit()
			return func() { _ = r.Configure(Settings{}) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			Bubble(t, c.s, func(t *testing.T, r *Rig) {
				unblock := c.block(r)
				began, before := time.Now(), r.Snapshot().Totals.Rejected
				time.AfterFunc(time.Second, unblock)
				Equal(t, r.Wait(t.Context()), nil)
				Equal(t, time.Since(began), time.Second)
				Equal(t, r.Wait(t.Context()), nil) // it took no slot
				Equal(t, r.Snapshot().Totals.Rejected, before)
				r.Calls(1, nil)
			})
		})
	}
}

func TestWaitUnderTheLimit(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.offer(400, 2*time.Second, within(time.Second, w.calling(server(always(10*ms)))))
		Sleep(time.Second)
		var last *Permit
		for p, err := w.Allow(w.ctx); err == nil; p, err = w.Allow(w.ctx) {
			last = p
		}
		began := time.Now()
		time.AfterFunc(530*ms, last.Cancel)
		Equal(t, w.Wait(w.ctx), nil)
		Equal(t, time.Since(began), 530*ms)
	})
}

func TestWaitEndsWithItsContext(t *testing.T) {
	Bubble(t, Settings{DryRun: true}, func(t *testing.T, r *Rig) {
		r.Trip(time.Hour)
		Equal(t, r.Wait(t.Context()), nil) // a dry run refuses nothing
		r.ForceOpen()
		Equal(t, r.Refusal(ErrOpenState).Error(), "circuit breaker is open (forced)")
		var wg sync.WaitGroup
		for _, d := range []time.Duration{time.Hour, time.Minute, 0} {
			wg.Go(func() {
				began := time.Now()
				if err := within(d, r.Wait)(t.Context()); err != context.DeadlineExceeded || time.Since(began) != d { //nolint:errorlint // it is ctx's own
					t.Errorf("got %v after %v, want the deadline's error after %v", err, time.Since(began), d)
				}
			})
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestThousandWaitersDoNotArriveAsOne(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.Trip(time.Second)
		began, arrivals := time.Now(), make([]time.Duration, 1000)
		for i := range arrivals {
			w.callers.Go(func() {
				for w.Wait(w.ctx) == nil {
					if arrivals[i] = time.Since(began); w.Run(w.ctx, takes(2*time.Second, nil)) == nil {
						return
					}
				}
			})
		}
		w.callers.Wait()
		slices.Sort(arrivals)
		Equal(t, arrivals[:2], []time.Duration{time.Second, 3 * time.Second}) // the probe, and its recovery
		Between(t, arrivals[100], 3200*ms, 4*time.Second)
		Between(t, arrivals[999], 3500*ms, 4*time.Second)
		Between(t, w.Snapshot().Totals.Rejected, 0, 2)
	})
}

func TestWaitersFillTheSlotsAndNoMore(t *testing.T) {
	inWorld(t, Settings{MaxConcurrent: 2}, func(t *testing.T, w *world) {
		for range 20 {
			w.callers.Go(func() {
				for w.Wait(w.ctx) == nil {
					_ = w.Run(w.ctx, takes(7*ms, nil))
				}
			})
		}
		Sleep(7 * time.Second)
		c := w.Counts()
		Between(t, c.Successes, 1900, 2000)
		Between(t, c.Rejected, 0, c.Successes/10)
	})
}

func TestWaitersSeeARecoveryAsSoonAsCallersDo(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		down, up := time.Now().Add(20*time.Second), time.Now().Add(80*time.Second)
		for range 4 {
			w.callers.Go(func() {
				for w.Wait(w.ctx) == nil {
					failing := time.Now().After(down) && time.Now().Before(up)
					_ = w.Run(w.ctx, takes(20*ms, map[bool]error{true: ErrDown}[failing]))
				}
			})
		}
		Sleep(81500 * ms)
		w.Is(StateClosed)
		Between(t, w.Snapshot().Totals.Failures, 6, 400)
	})
}

// A meter counts the calls that reach an upstream in each second.
type meter struct {
	mu    sync.Mutex
	calls []time.Time
}

func (m *meter) before(upstream job) job {
	return func(ctx context.Context) error {
		m.mu.Lock()
		m.calls = append(m.calls, time.Now())
		m.mu.Unlock()
		return upstream(ctx)
	}
}

func (m *meter) perSecond(from time.Time, seconds int) []int {
	m.mu.Lock()
	defer m.mu.Unlock()
	counts := make([]int, seconds)
	for _, at := range m.calls {
		if second := int(at.Sub(from) / time.Second); !at.Before(from) && second < seconds {
			counts[second]++
		}
	}
	return counts
}

// patiently waits and calls until the call succeeds.
func (w *world) patiently(upstream job) job {
	return func(ctx context.Context) error {
		for w.Wait(ctx) == nil {
			if w.Run(ctx, upstream) == nil {
				return nil
			}
		}
		return ctx.Err()
	}
}

func TestWaitersDoNotCauseTheNextOutage(t *testing.T) {
	for name, c := range map[string]struct {
		ramp       int // seconds
		priorities []Priority
	}{
		"users":          {0, []Priority{0}},
		"RampUp":         {10, []Priority{0}},
		"background":     {0, []Priority{PriorityBackground}},
		"all priorities": {0, []Priority{0, PriorityBackground, PriorityRetry}},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{RampUp: time.Duration(c.ramp) * time.Second}, func(t *testing.T, w *world) {
				var m meter
				var down atomic.Bool
				var served atomic.Int64
				call := w.patiently(m.before(func(ctx context.Context) error {
					return takes(20*ms, map[bool]error{true: ErrDown}[down.Load()])(ctx)
				}))
				var offered atomic.Int64
				w.beside(200, func(ctx context.Context) error {
					defer served.Add(1)
					return as(c.priorities[int(offered.Add(1))%len(c.priorities)], call)(ctx)
				})
				Sleep(5 * time.Second)
				down.Store(true)
				Sleep(30 * time.Second)
				down.Store(false)
				Sleep(40 * time.Second)

				w.Is(StateClosed)
				load := m.perSecond(w.Snapshot().Generation.Start, c.ramp+5)
				if c.ramp > 0 {
					Between(t, load[0], 15, 50)
					Between(t, load[c.ramp/2], 100, 220)
				}
				Between(t, slices.Max(load), 400, 600)
				Between(t, load[c.ramp], 180, 260)
				Between(t, offered.Load()-served.Load(), 0, 20) // the backlog is gone
			})
		})
	}
}

// leaving returns how often a lone dispatcher gets past Wait in the next second, up to 10,000 times.
func (w *world) leaving(then func()) (n int) {
	ctx, cancel := context.WithTimeout(w.ctx, time.Second)
	defer cancel()
	for ; n < 10_000 && w.Wait(ctx) == nil; n++ {
		then()
	}
	return n
}

func TestPaceHoldsALoneDispatcherToo(t *testing.T) {
	for name, outage := range map[string]func(*world){
		"a trip":  (*world).recover,
		"a force": func(w *world) { w.ForceOpen(); w.Reset() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				w.warmUp(100, ms)
				outage(w)
				Between(t, w.leaving(func() { w.Calls(1, nil) }), 90, 125)
				Sleep(3 * time.Second)
				Between(t, w.leaving(func() { w.Calls(1, nil) }), 120, 160) // time alone has earned nothing
			})
		})
	}
}

func TestPaceNeverHoldsAHealthyProgramForLong(t *testing.T) {
	for name, then := range map[string]func(*world){
		"no outage":                    func(*world) {},
		"a needless Reset":             func(w *world) { w.Reset() },
		"ForceClosed":                  func(w *world) { w.ForceClosed() },
		"a dry run":                    func(w *world) { w.recover(); _ = w.Configure(Settings{DryRun: true}) },
		"a minute with no call":        func(w *world) { w.recover(); Sleep(time.Minute) },
		"a minute of waiting for work": func(w *world) { w.recover(); w.offer(50, time.Minute, w.Wait) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				w.warmUp(5, ms)
				then(w)
				Sleep(time.Second)
				began := time.Now()
				Equal(t, w.leaving(func() {}), 10_000)
				Equal(t, time.Since(began), 0)
			})
		})
	}
}

func TestRetryWithNoBudgetHoldsUpNoOtherWaiter(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.Calls(1, ErrDown)
		for range 100 {
			w.callers.Go(func() { _ = as(PriorityRetry, w.patiently(takes(ms, nil)))(w.ctx) })
		}
		Sleep(2 * time.Second)
		Between(t, w.Counts().Successes, 15, 40)
		for _, p := range []Priority{0, PriorityBackground} {
			Equal(t, as(p, within(1, w.Wait))(w.ctx), nil)
		}
	})
}

func TestWaitingUsersGoFirst(t *testing.T) {
	inWorld(t, Settings{MaxConcurrent: 1}, func(t *testing.T, w *world) {
		first := w.Admit()
		order := make(chan Priority, 4)
		for _, p := range []Priority{PriorityBackground, 0, PriorityBackground, 0} {
			w.callers.Go(func() {
				_ = as(p, w.patiently(func(ctx context.Context) error { order <- p; return takes(time.Second, nil)(ctx) }))(w.ctx)
			})
			synctest.Wait()
		}
		first.Cancel()
		Equal(t, []Priority{<-order, <-order, <-order, <-order}, []Priority{0, 0, PriorityBackground, PriorityBackground})
	})
}
