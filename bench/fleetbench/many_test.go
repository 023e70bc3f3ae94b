package fleetbench

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

func heapMB() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / 1e6
}

// BenchmarkManyBreakers shares a group with idle members in one process.
func BenchmarkManyBreakers(b *testing.B) {
	for _, n := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint("breakers=", n), func(b *testing.B) {
			server := redistest.Start(b)
			g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts"}, n)
			must(b, err)
			for i := range n {
				g.Get(strconv.Itoa(i))
			}
			goroutines, heap := runtime.NumGoroutine(), heapMB()
			f, start := newFleet(b, onRedis(b, server)), time.Now()
			must(b, f.ShareGroup(b.Context(), g))
			joined := time.Since(start)
			time.Sleep(2 * time.Second)

			m := startMeter(server)
			time.Sleep(4 * time.Second)
			commands, cpu, seconds := m.read()
			report(b, map[string]float64{
				"commands/s": commands / seconds, "cpu-µs/s": cpu / seconds, "join-ms": joined.Seconds() * 1000,
				"goroutines": float64(runtime.NumGoroutine() - goroutines), "connections": server.Info("connected_clients") - 1,
				"B/breaker": (heapMB() - heap) * 1e6 / float64(n),
			})
			runtime.KeepAlive(g)
		})
	}
}

// BenchmarkChurn sends a million keys, with one call each, through a shared group of 10,000.
func BenchmarkChurn(b *testing.B) {
	const keys = 1_000_000
	server := redistest.Start(b)
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts"}, 0)
	must(b, err)
	must(b, newFleet(b, onRedis(b, server)).ShareGroup(b.Context(), g))
	var early float64
	m := startMeter(server)
	for i := range keys {
		_ = g.Get(strconv.Itoa(i)).Run(b.Context(), succeed)
		if i == keys/10 {
			early = heapMB()
		}
	}
	commands, _, seconds := m.read()
	stored, err := strconv.ParseFloat(server.Do("DBSIZE"), 64)
	must(b, err)
	report(b, map[string]float64{
		"MB-at-100k": early, "MB-at-1M": heapMB(), "ns/key": seconds * 1e9 / keys, "commands/key": commands / keys, "stored-keys": stored,
	})
}

// BenchmarkOneCallRun times all that a short-lived program adds: connecting, Share, one call and Close.
func BenchmarkOneCallRun(b *testing.B) {
	eachStore(b, func(b *testing.B, connect connector) {
		for b.Loop() {
			f, cb := newFleet(b, connect), circuitbreaker.MustNew(circuitbreaker.Settings{Name: "upstream"})
			must(b, f.Share(b.Context(), cb))
			must(b, cb.Run(b.Context(), succeed))
			must(b, f.Close())
		}
	})
}
