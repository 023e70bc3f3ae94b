package fleetbench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// BenchmarkCall times a call that passes.
func BenchmarkCall(b *testing.B) {
	server, ctx := redistest.Start(b), context.Background()
	ours := func(cb *circuitbreaker.CircuitBreaker) func(*testing.B) {
		return func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := cb.Run(ctx, succeed); err != nil {
					b.Fatal(err)
				}
			}
		}
	}
	b.Run("unshared", ours(circuitbreaker.MustNew(circuitbreaker.Settings{})))
	b.Run("shared", ours(join(b, onRedis(b, server), 1, circuitbreaker.Settings{})[0]))
	b.Run("gobreaker", func(b *testing.B) {
		cb := newGobreaker(b, server)
		b.ReportAllocs()
		for b.Loop() {
			if _, err := cb.Execute(func() (struct{}, error) { return struct{}{}, nil }); err != nil {
				b.Fatal(err)
			}
		}
	})
}

// BenchmarkThroughput has 16 goroutines make calls of 10 ms.
func BenchmarkThroughput(b *testing.B) {
	server := redistest.Start(b)
	work := func(context.Context) error { time.Sleep(10 * time.Millisecond); return nil }
	rate := func(call func() error) float64 {
		var calls atomic.Int64
		var wg sync.WaitGroup
		start := time.Now()
		for range 16 {
			wg.Go(func() {
				for time.Since(start) < 2*time.Second {
					if call() == nil {
						calls.Add(1)
					}
				}
			})
		}
		wg.Wait()
		return float64(calls.Load()) / time.Since(start).Seconds()
	}
	ours, theirs := join(b, onRedis(b, server), 1, circuitbreaker.Settings{})[0], newGobreaker(b, server)
	report(b, map[string]float64{
		"unguarded-calls/s": rate(func() error { return work(b.Context()) }),
		"shared-calls/s":    rate(func() error { return ours.Run(b.Context(), work) }),
		"gobreaker-calls/s": rate(func() error {
			_, err := theirs.Execute(func() (struct{}, error) { return struct{}{}, work(b.Context()) })
			return err
		}),
	})
}

// BenchmarkHealthyTraffic counts the store's commands while one call in a hundred fails.
func BenchmarkHealthyTraffic(b *testing.B) {
	for _, rate := range []float64{100, 10_000, 1_000_000} {
		b.Run(fmt.Sprintf("rate=%.0f", rate), func(b *testing.B) {
			server, random := redistest.Start(b), rand.New(rand.NewPCG(1, 2))
			cb := join(b, onRedis(b, server), 1, circuitbreaker.Settings{})[0]
			m, calls := startMeter(server), 0.0
			for ; time.Since(m.start) < 4*time.Second; time.Sleep(time.Millisecond) {
				for due := rate * time.Since(m.start).Seconds(); calls < due; calls++ {
					if random.IntN(100) == 0 {
						_ = cb.Run(b.Context(), fail)
					} else {
						_ = cb.Run(b.Context(), succeed)
					}
				}
			}
			commands, _, seconds := m.read()
			report(b, map[string]float64{"calls/s": calls / seconds, "commands/s": commands / seconds})
		})
	}
}
