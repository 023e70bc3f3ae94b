package coretest

import (
	"context"
	"slices"
	"sync"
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
