package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/fleet/storetest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// quiet drops the client's log of the faults that these tests cause.
type quiet struct{}

func (quiet) Printf(context.Context, string, ...any) {}

func closing[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

func dial(t *testing.T, addr string) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: addr}))
}

// conform gives each check a prefix of its own.
func conform(t *testing.T, client redis.UniversalClient, prefix func(test string) string) {
	storetest.Run(t, storetest.Config{New: func(t *testing.T) fleet.Store {
		return redisstore.New(client, redisstore.Options{Prefix: prefix(t.Name())})
	}})
}

func plain(test string) string { return test + ":" }

func TestConformsOnRedis(t *testing.T) {
	t.Parallel()
	conform(t, dial(t, redistest.Start(t).Addr), plain)
}

func TestConformsOverRESP2(t *testing.T) {
	t.Parallel()
	conform(t, closing(t, redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, Protocol: 2})), plain)
}

func TestConformsOnCluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	client := closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr}}))
	t.Run("DefaultSlot", func(t *testing.T) { conform(t, client, plain) })
	t.Run("OwnTag", func(t *testing.T) { conform(t, client, func(test string) string { return "{" + test + "}" }) })
}

func TestConformsOnRing(t *testing.T) {
	t.Parallel()
	shards := map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}
	ring := closing(t, redis.NewRing(&redis.RingOptions{Addrs: shards}))
	t.Run("DefaultShard", func(t *testing.T) { conform(t, ring, plain) })
	t.Run("OwnTag", func(t *testing.T) { conform(t, ring, func(test string) string { return "{" + test + "}" }) })
}

// TestConformsOnMiniredis runs where redis-server is not installed too.
func TestConformsOnMiniredis(t *testing.T) {
	t.Parallel()
	server := miniredis.RunT(t)
	go func() { // its keys expire only when it is told that time has passed
		const step = 10 * time.Millisecond
		for t.Context().Err() == nil {
			time.Sleep(step)
			server.FastForward(step)
		}
	}()
	conform(t, dial(t, server.Addr()), plain)
}

func TestMain(m *testing.M) {
	redis.SetLogger(quiet{})
	goleak.VerifyTestMain(m)
}
