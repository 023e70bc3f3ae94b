package fleetbench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// BenchmarkTripSpreads times each member's opening, from just before the failure that trips the first.
func BenchmarkTripSpreads(b *testing.B) {
	b.Run("members=100", func(b *testing.B) {
		eachStore(b, func(b *testing.B, connect connector) { spread(b, connect, 100, 50) })
	})
	b.Run("members=1000/redis", func(b *testing.B) { spread(b, onRedis(b, redistest.Start(b)), 1000, 10) })
}

func spread(b *testing.B, connect connector, n, trips int) {
	members := join(b, connect, n, circuitbreaker.Settings{ConsecutiveFailures: 1, OpenTimeout: time.Hour})
	moved := make(chan time.Time, n)
	for _, cb := range members {
		cb.OnTransition(func(circuitbreaker.Transition) { moved <- time.Now() })
	}
	var delays []time.Duration
	for i := range trips {
		time.Sleep(rand.N(25 * time.Millisecond)) // out of step with the polls
		start := time.Now()
		_ = members[i%n].Run(b.Context(), fail)
		for range n {
			delays = append(delays, (<-moved).Sub(start))
		}
		members[i%n].Reset()
		for range n {
			<-moved
		}
	}
	slices.Sort(delays)
	at := func(percent int) float64 { return delays[(len(delays)-1)*percent/100].Seconds() * 1000 }
	report(b, map[string]float64{"p50-ms": at(50), "p99-ms": at(99), "max-ms": at(100)})
}

// outage has every member call each 10 ms for some open periods, and returns the probes in each. A probe takes 20 ms to
// fail. begun runs once all are open.
func outage(b *testing.B, connect connector, n, periods int, begun func()) float64 {
	const period = 500 * time.Millisecond
	members := join(b, connect, n, circuitbreaker.Settings{ConsecutiveFailures: 1, OpenTimeout: period})
	_ = members[0].Run(b.Context(), fail)
	time.Sleep(period / 2)
	begun()

	probed := make(chan time.Time, n)
	var wg sync.WaitGroup
	ctx, stop := context.WithCancel(b.Context())
	defer wg.Wait()
	defer stop()
	for _, cb := range members[1:] {
		wg.Go(func() {
			for time.Sleep(rand.N(10 * time.Millisecond)); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				_ = cb.Run(b.Context(), func(context.Context) error {
					probed <- time.Now()
					time.Sleep(20 * time.Millisecond)
					return errUpstream
				})
			}
		})
	}
	// A period has begun when a probe comes that long after the first of the one before.
	probes, first := 0, <-probed
	for left := periods; left > 0; probes++ {
		if at := <-probed; at.Sub(first) >= period {
			first, left = at, left-1
		}
	}
	return float64(probes) / float64(periods)
}

// BenchmarkProbes counts the probes of 100 busy members in each of ten open periods.
func BenchmarkProbes(b *testing.B) {
	eachStore(b, func(b *testing.B, connect connector) {
		report(b, map[string]float64{"probes/period": outage(b, connect, 1+100, 10, func() {})})
	})
}

// BenchmarkStoreLoad measures what each member costs Redis: while all is well, and in each open period.
func BenchmarkStoreLoad(b *testing.B) {
	for _, n := range []int{100, 1000} {
		b.Run(fmt.Sprintf("members=%d/healthy", n), func(b *testing.B) {
			server := redistest.Start(b)
			join(b, onRedis(b, server), n, circuitbreaker.Settings{})
			m := startMeter(server)
			time.Sleep(3 * time.Second)
			commands, cpu, seconds := m.read()
			share := seconds * float64(n)
			report(b, map[string]float64{
				"commands/member/s": commands / share, "cpu-µs/member/s": cpu / share,
				"connections/member": (server.Info("connected_clients") - 1) / float64(n),
			})
		})
		b.Run(fmt.Sprintf("members=%d/outage", n), func(b *testing.B) {
			server := redistest.Start(b)
			var m meter
			const periods = 6
			probes := outage(b, onRedis(b, server), 1+n, periods, func() { m = startMeter(server) })
			commands, cpu, _ := m.read()
			share := periods * float64(n)
			report(b, map[string]float64{
				"commands/member/period": commands / share, "cpu-µs/member/period": cpu / share, "probes/period": probes,
			})
		})
	}
}
