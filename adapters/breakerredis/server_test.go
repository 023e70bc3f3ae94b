package breakerredis_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

func TestAnswers(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	client, cb := guarded(t, &redis.Options{Addr: server.Addr, DB: 1, ClientName: "test"}, settings{})
	if err := client.Get(ctx, "key").Err(); err != redis.Nil { //nolint:errorlint // as many programs compare it
		t.Errorf("a miss: %v", err)
	}
	must(t, client.Set(ctx, "key", 1, 0).Err())
	if err := client.LPush(ctx, "key", 1).Err(); !redis.HasErrorPrefix(err, "WRONGTYPE") {
		t.Errorf("the wrong type: %v", err)
	}
	counted(t, cb, tally{successes: 3})

	err := client.Watch(ctx, func(tx *redis.Tx) error {
		must(t, client.Incr(ctx, "key").Err())
		_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "key").Err() })
		return err
	}, "key")
	if !errors.Is(err, redis.TxFailedErr) {
		t.Errorf("a changed key: %v", err)
	}
	if client.Set(ctx, "key", struct{}{}, 0).Err() == nil {
		t.Error("a struct was encoded")
	}
	counted(t, cb, tally{successes: 6, ignored: 1})

	subscription := client.Subscribe(ctx, "channel")
	defer subscription.Close()
	_, err = subscription.Receive(ctx)
	must(t, err)
	counted(t, cb, tally{successes: 6, ignored: 1})
}

func TestAPipelineIsOneCall(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	client, cb := guarded(t, &redis.Options{Addr: server.Addr}, settings{})
	missAndSet := func(p redis.Pipeliner) error {
		p.Get(ctx, "missing")
		p.Set(ctx, "key", 1, 0)
		return nil
	}
	both := func(check func([]redis.Cmder, error)) {
		check(client.Pipelined(ctx, missAndSet))
		check(client.TxPipelined(ctx, missAndSet))
	}
	both(func(cmds []redis.Cmder, _ error) { must(t, cmds[1].Err()) })
	counted(t, cb, tally{successes: 2})

	server.Do("CONFIG", "SET", "maxmemory", "1")
	both(func([]redis.Cmder, error) {})
	counted(t, cb, tally{successes: 2, failures: 2})

	cb.ForceOpen()
	both(func(cmds []redis.Cmder, err error) {
		for _, err := range []error{err, cmds[0].Err(), cmds[1].Err()} {
			if !errors.Is(err, circuitbreaker.ErrOpenState) {
				t.Errorf("a refused pipeline: %v", err)
			}
		}
	})
	counted(t, cb, tally{successes: 2, failures: 2, rejected: 2})
}

func TestAnUnwellServer(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, c := range [][3]string{{"maxmemory", "1", "0"}, {"min-replicas-to-write", "1", "0"}} {
		client, cb := guarded(t, &redis.Options{Addr: server.Addr}, settings{})
		server.Do("CONFIG", "SET", c[0], c[1])
		client.Set(t.Context(), "key", 1, 0) // which the client may try four times
		client.Eval(t.Context(), "return redis.call('SET', 'key', 1)", nil)
		server.Do("CONFIG", "SET", c[0], c[2])
		counted(t, cb, tally{failures: 2})
	}
}

func TestARefusalInWatchKeepsTheConnection(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	client, cb := guarded(t, &redis.Options{Addr: redistest.Start(t).Addr}, settings{})
	err := client.Watch(ctx, func(tx *redis.Tx) error {
		cb.ForceOpen()
		return tx.Get(ctx, "key").Err()
	}, "key")
	if idle := client.PoolStats().IdleConns; !errors.Is(err, circuitbreaker.ErrOpenState) || idle != 1 {
		t.Errorf("got %v, and %d idle connections", err, idle)
	}
}

func TestKilledAndRestarted(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	options := &redis.Options{
		Addr: server.Addr, DB: 1, DialerRetries: 1,
		OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.Ping(ctx).Err() },
	}
	client, cb := guarded(t, options, settings{MaxProbes: 1, OpenTimeout: time.Hour})
	must(t, client.Ping(ctx).Err())
	server.Restart()
	must(t, client.Ping(ctx).Err())
	counted(t, cb, tally{successes: 2})

	server.Kill()
	for range 7 {
		client.Ping(ctx)
	}
	counted(t, cb, tally{successes: 2, failures: 6, rejected: 1})

	server.Restart()
	cb.Reset()
	cb.Trip(time.Millisecond)
	eventually(t, "half-open", func() bool { return cb.State() == circuitbreaker.StateHalfOpen })
	must(t, client.Ping(ctx).Err())
	if state := cb.State(); state != circuitbreaker.StateClosed {
		t.Errorf("after a probe that had to dial, the breaker is %v", state)
	}
}

func TestADialersOwnErrorIsAFailure(t *testing.T) {
	t.Parallel()
	dialer := func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("the tunnel is down") }
	client, cb := guarded(t, &redis.Options{Dialer: dialer, DialerRetries: 1}, settings{})
	client.Ping(t.Context())
	counted(t, cb, tally{failures: 1})
}

// TestDeadlines tries each place in which the client returns a context's bare error.
func TestDeadlines(t *testing.T) {
	t.Parallel()
	const brief = 300 * time.Millisecond
	for _, obeysContext := range []bool{false, true} {
		t.Run("ContextTimeoutEnabled="+strconv.FormatBool(obeysContext), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			connect := func(o redis.Options) (*redis.Client, *circuitbreaker.CircuitBreaker) {
				o.Addr, o.ContextTimeoutEnabled = server.Addr, obeysContext
				return guarded(t, &o, settings{})
			}

			client, cb := connect(redis.Options{PoolSize: 1, PoolTimeout: 2 * brief, MaxRetries: -1})
			held := client.Conn()
			must(t, held.Ping(t.Context()).Err())
			client.Ping(within(t, brief))
			client.Ping(t.Context())
			counted(t, cb, tally{successes: 1, ignored: 2})
			must(t, held.Close())

			client, cb = connect(redis.Options{ReadTimeout: time.Second})
			must(t, client.Ping(t.Context()).Err())
			server.Freeze()
			client.Ping(within(t, brief))                    // on a pooled connection
			client.BLPop(within(t, brief), time.Hour, "key") // in a handshake
			counted(t, cb, tally{successes: 1, failures: 2})

			client, cb = connect(redis.Options{DialerRetries: 1, Dialer: func(context.Context, string, string) (net.Conn, error) {
				<-t.Context().Done()
				return nil, net.ErrClosed
			}})
			client.Ping(within(t, brief)) // while the pool dials
			counted(t, cb, tally{failures: 1})
		})
	}
}

func TestABlockingCommandOutlastsCallTimeout(t *testing.T) {
	t.Parallel()
	options := &redis.Options{Addr: redistest.Start(t).Addr, ContextTimeoutEnabled: true}
	client, cb := guarded(t, options, settings{CallTimeout: 100 * time.Millisecond})
	if err := client.BLPop(t.Context(), time.Second, "jobs").Err(); !errors.Is(err, redis.Nil) {
		t.Errorf("got %v", err)
	}
	if err := client.BLPop(within(t, time.Second), 0, "jobs").Err(); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a deadline: %v", err)
	}
	counted(t, cb, tally{successes: 1, ignored: 1})
}

func TestABreakerForEachNode(t *testing.T) {
	t.Parallel()
	servers, ctx := redistest.StartCluster(t), t.Context()
	nodes, err := circuitbreaker.NewGroup(settings{OpenTimeout: time.Hour}, 0)
	must(t, err)
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{servers[0].Addr}, DialerRetries: 1})
	defer cluster.Close()
	cluster.OnNewNode(func(node *redis.Client) {
		node.AddHook(breakerredis.Hook(nodes.Get(node.Options().Addr)))
	})
	const onFirst, onLast = "b", "a" // slots 3300 and 15495
	must(t, cluster.Set(ctx, onLast, 1, 0).Err())

	misdirected, cb := guarded(t, &redis.Options{Addr: servers[0].Addr}, settings{})
	if _, moved := redis.IsMovedError(misdirected.Get(ctx, onLast).Err()); !moved {
		t.Error("the first node did not redirect")
	}
	counted(t, cb, tally{successes: 1})

	servers[2].Kill()
	eventually(t, "a refusal", func() bool { return errors.Is(cluster.Get(ctx, onLast).Err(), circuitbreaker.ErrOpenState) })
	must(t, cluster.Set(ctx, onFirst, 1, 0).Err())
	cmds, _ := cluster.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.Get(ctx, onFirst)
		p.Get(ctx, onLast)
		return nil
	})
	if cmds[0].Err() != nil || !errors.Is(cmds[1].Err(), circuitbreaker.ErrOpenState) {
		t.Errorf("a pipeline over both nodes: %v", cmds)
	}
}

func TestOneBreakerForACluster(t *testing.T) {
	t.Parallel()
	servers, cb := redistest.StartCluster(t), circuitbreaker.MustNew(settings{})
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{servers[0].Addr}, DialerRetries: 1})
	defer cluster.Close()
	cluster.AddHook(breakerredis.Hook(cb))
	cluster.Get(t.Context(), "a")
	for _, server := range servers {
		server.Kill()
	}
	cluster.Get(t.Context(), "a")
	counted(t, cb, tally{successes: 1, failures: 1})
}

func TestARingWithNoShardLeft(t *testing.T) {
	t.Parallel()
	cb := circuitbreaker.MustNew(settings{})
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	ring.AddHook(breakerredis.Hook(cb))
	ring.Get(t.Context(), "a")
	counted(t, cb, tally{failures: 1})
}
