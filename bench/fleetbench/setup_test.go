package fleetbench

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

var errUpstream = errors.New("upstream failed")

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errUpstream }

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func dial(b *testing.B, server *redistest.Server) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	b.Cleanup(func() { client.Close() })
	return client
}

// A connector returns a new connection to one store.
type connector func() fleet.Store

func onRedis(b *testing.B, server *redistest.Server) connector {
	return func() fleet.Store { return redisstore.New(dial(b, server), redisstore.Options{}) }
}

func onFiles(b *testing.B) connector {
	dir := b.TempDir()
	return func() fleet.Store {
		store, err := filestore.New(dir)
		must(b, err)
		return store
	}
}

func eachStore(b *testing.B, run func(*testing.B, connector)) {
	b.Run("redis", func(b *testing.B) { run(b, onRedis(b, redistest.Start(b))) })
	b.Run("files", func(b *testing.B) { run(b, onFiles(b)) })
}

func newFleet(b *testing.B, connect connector) *fleet.Fleet {
	f := fleet.New(connect(), fleet.Options{OnError: func(err error) { b.Log(err) }})
	b.Cleanup(func() { f.Close() })
	return f
}

func join(b *testing.B, connect connector, n int, s circuitbreaker.Settings) []*circuitbreaker.CircuitBreaker {
	s.Name = "upstream"
	members := make([]*circuitbreaker.CircuitBreaker, n)
	for i := range members {
		members[i] = circuitbreaker.MustNew(s)
		must(b, newFleet(b, connect).Share(b.Context(), members[i]))
	}
	time.Sleep(200 * time.Millisecond) // for the subscriptions
	return members
}

// A meter reads what a Redis server has done. Its commands include those inside scripts.
type meter struct {
	server        *redistest.Server
	commands, cpu float64
	start         time.Time
}

func startMeter(server *redistest.Server) meter {
	cpu := server.Info("used_cpu_user") + server.Info("used_cpu_sys")
	return meter{server, server.Info("total_commands_processed"), cpu, time.Now()}
}

// read leaves out the meter's own commands.
func (m meter) read() (commands, cpuMicros, seconds float64) {
	now := startMeter(m.server)
	return now.commands - m.commands - 3, (now.cpu - m.cpu) * 1e6, now.start.Sub(m.start).Seconds()
}

// report replaces the time per operation, which means nothing for a scenario of fixed length.
func report(b *testing.B, metrics map[string]float64) {
	b.ReportMetric(0, "ns/op")
	for unit, n := range metrics {
		b.ReportMetric(n, unit)
	}
}
