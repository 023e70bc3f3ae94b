package corebench

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// BenchmarkSetting times Do with one setting on, when every call passes and when one in four fails.
func BenchmarkSetting(b *testing.B) {
	for _, c := range []struct {
		name string
		s    circuitbreaker.Settings
	}{
		{"none", circuitbreaker.Settings{}},
		{"Window", circuitbreaker.Settings{FailureRate: 0.9}},
		{"WindowCalls=100", circuitbreaker.Settings{FailureRate: 0.9, WindowCalls: 100}},
		{"WindowCalls=100000", circuitbreaker.Settings{FailureRate: 0.9, WindowCalls: 100_000}},
		{"ReadyToTrip", circuitbreaker.Settings{ReadyToTrip: func(c circuitbreaker.Counts) bool { return c.ConsecutiveFailures > 5 }}},
		{"Classify", circuitbreaker.Settings{Classify: func(error) circuitbreaker.Outcome { return circuitbreaker.Failure }}},
		{"SlowCall", circuitbreaker.Settings{SlowCall: time.Minute}},
		{"CallTimeout", circuitbreaker.Settings{CallTimeout: time.Minute}},
		{"MaxConcurrent", circuitbreaker.Settings{MaxConcurrent: 100}},
		{"RampUp", circuitbreaker.Settings{RampUp: time.Minute}},
		{"DryRun", circuitbreaker.Settings{DryRun: true}},
		{"Logger", circuitbreaker.Settings{Logger: slog.New(slog.NewJSONHandler(io.Discard, nil))}},
	} {
		b.Run(c.name+"/calls=pass", func(b *testing.B) {
			b.ReportAllocs()
			viaDo(ours(c.s))(b.N, nil)
		})
		b.Run(c.name+"/calls=mixed", func(b *testing.B) {
			cb := ours(c.s)
			b.ReportAllocs()
			for i := range b.N {
				_ = cb.Run(b.Context(), func(context.Context) error {
					if i%4 == 3 {
						return errDown
					}
					return nil
				})
			}
			if cb.Snapshot().Trips != 0 {
				b.Error("the breaker tripped")
			}
		})
	}
}

// BenchmarkUnderTheLimit times a call that a limit admits, and one that it refuses.
func BenchmarkUnderTheLimit(b *testing.B) {
	for name, fill := range map[string]bool{"admitted": false, "refused": true} {
		b.Run(name, func(b *testing.B) {
			cb := limited(b)
			for admitted := fill; admitted; {
				_, err := cb.Allow(b.Context())
				admitted = err == nil
			}
			b.ReportAllocs()
			ran := viaDo(cb)(min(b.N, 1), nil)
			for b.Loop() {
				_ = cb.Run(context.Background(), func(context.Context) error { return nil })
			}
			if cb.Snapshot().Limit == 0 || cb.State() != circuitbreaker.StateClosed || (ran == 1) != (name == "admitted") {
				b.Errorf("the limit did not hold: %+v", cb.Snapshot())
			}
		})
	}
}

// limited returns a breaker that has a limit, for the next two seconds at least. Its calls became slow, and timed out.
func limited(b *testing.B) *circuitbreaker.CircuitBreaker {
	cb := ours(circuitbreaker.Settings{})
	calls := func(n int, took time.Duration, result error) {
		for range n {
			_ = cb.Run(b.Context(), func(context.Context) error { time.Sleep(took); return result })
		}
	}
	calls(40, time.Millisecond, nil)
	calls(8, 20*time.Millisecond, nil)
	calls(3, 30*time.Millisecond, context.DeadlineExceeded)
	calls(1, time.Millisecond, nil)
	return cb
}

// BenchmarkWaiters times Wait on a breaker whose one slot passes from each of n workers to the next.
func BenchmarkWaiters(b *testing.B) {
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprint("workers=", n), func(b *testing.B) {
			cb := ours(circuitbreaker.Settings{MaxConcurrent: 1})
			var left atomic.Int64
			left.Store(int64(b.N))
			ctx, stop := context.WithCancel(b.Context())
			var wg sync.WaitGroup
			for range n {
				wg.Go(func() {
					for cb.Wait(ctx) == nil {
						_ = cb.Run(ctx, func(context.Context) error {
							if runtime.Gosched(); left.Add(-1) == 0 {
								stop()
							}
							return nil
						})
					}
				})
			}
			wg.Wait()
			stop()
		})
	}
}

func BenchmarkInspect(b *testing.B) {
	cb := ours(circuitbreaker.Settings{})
	for range 40 {
		cb.Trip(time.Hour)
		cb.Reset()
	}
	for _, c := range []struct {
		name string
		fn   func()
	}{
		{"State", func() { cb.State() }},
		{"Counts", func() { cb.Counts() }},
		{"Snapshot", func() { cb.Snapshot() }},
		{"History", func() { cb.History() }},
		{"Outages", func() { cb.Outages() }},
		{"RecentFailureRate", func() { cb.RecentFailureRate() }},
		{"Wait", func() { _ = cb.Wait(b.Context()) }},
		{"Answered", func() {
			if p, err := cb.Allow(b.Context()); err == nil {
				p.Answered()
				p.Done(nil)
			}
		}},
		{"Settings", func() { cb.Settings() }},
		{"Configure", func() { _ = cb.Configure(circuitbreaker.Settings{}) }},
		{"Subscribe", func() { cb.OnTransition(func(circuitbreaker.Transition) {})() }},
		{"New", func() { ours(circuitbreaker.Settings{}) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.fn()
			}
		})
	}
}

// BenchmarkTransition times one transition: half of them are Trip and half Reset.
func BenchmarkTransition(b *testing.B) {
	flip := func(b *testing.B, cb *circuitbreaker.CircuitBreaker) {
		b.ReportAllocs()
		for range (b.N + 1) / 2 {
			cb.Trip(time.Hour)
			cb.Reset()
		}
	}
	for _, n := range []int{0, 1, 10, 100} {
		b.Run(fmt.Sprintf("subscribers=%d", n), func(b *testing.B) {
			cb := ours(circuitbreaker.Settings{})
			for range n {
				cb.OnTransition(func(circuitbreaker.Transition) {})
			}
			flip(b, cb)
		})
	}
	b.Run("logged", func(b *testing.B) {
		flip(b, ours(circuitbreaker.Settings{Logger: slog.New(slog.NewJSONHandler(io.Discard, nil))}))
	})
}

// BenchmarkIdle reports the heap that a breaker with default settings holds.
func BenchmarkIdle(b *testing.B) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for b.Loop() {
		kept := make([]*circuitbreaker.CircuitBreaker, 10_000)
		before := heap()
		for i := range kept {
			kept[i] = ours(circuitbreaker.Settings{})
		}
		b.ReportMetric((heap()-before)/float64(len(kept)), "B/breaker")
		runtime.KeepAlive(kept)
	}
}
