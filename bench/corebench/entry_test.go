package corebench

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"runtime"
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
		{"Logger", circuitbreaker.Settings{Logger: slog.Default()}},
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

func BenchmarkInspect(b *testing.B) {
	cb := ours(circuitbreaker.Settings{})
	for range 40 {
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
