package breakerredis_test

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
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
	counted(t, cb, tally{successes: 5, ignored: 1})

	subscription := client.Subscribe(ctx, "channel")
	defer subscription.Close()
	_, err = subscription.Receive(ctx)
	must(t, err)
	counted(t, cb, tally{successes: 5, ignored: 1})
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
	counted(t, cb, tally{successes: 2, ignored: 2})

	cb.ForceOpen()
	both(func(cmds []redis.Cmder, err error) {
		for _, err := range []error{err, cmds[0].Err(), cmds[1].Err()} {
			if !errors.Is(err, circuitbreaker.ErrOpenState) {
				t.Errorf("a refused pipeline: %v", err)
			}
		}
	})
	counted(t, cb, tally{successes: 2, ignored: 2, rejected: 2})
}

func TestAServerThatRefusesWritesIsStillRead(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	server.Do("SET", "key", "1")
	for _, setting := range []string{"maxmemory", "min-replicas-to-write"} {
		client, cb := guarded(t, &redis.Options{Addr: server.Addr, MaxRetries: -1}, settings{})
		server.Do("CONFIG", "SET", setting, "1")
		for range 20 {
			for range 8 {
				client.Set(ctx, "key", 2, 0)
			}
			client.Eval(ctx, "return redis.call('SET', 'key', 2)", nil)
			must(t, client.Get(ctx, "key").Err())
		}
		server.Do("CONFIG", "SET", setting, "0")
		counted(t, cb, tally{successes: 20, ignored: 180})
	}
}

func TestKilledAndRestarted(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	options := &redis.Options{
		Addr: server.Addr, DB: 1, DialerRetries: 1,
		OnConnect: func(ctx context.Context, conn *redis.Conn) error { return conn.Ping(ctx).Err() },
	}
	client, cb := guarded(t, options, settings{ConsecutiveFailures: 6, MaxProbes: 1, OpenTimeout: time.Hour})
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
			client.Ping(within(t, brief)) // nothing tells a hook that this one never left the pool's queue
			client.Ping(t.Context())
			counted(t, cb, tally{successes: 1, failures: 1, ignored: 1})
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

	_, err := cluster.TxPipelined(t.Context(), func(p redis.Pipeliner) error {
		p.Get(t.Context(), "a")
		p.Get(t.Context(), "b")
		return nil
	})
	if !errors.Is(err, redis.ErrCrossSlot) {
		t.Errorf("keys of two slots: %v", err)
	}
	counted(t, cb, tally{successes: 1, failures: 1, ignored: 1})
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

func TestSentinelsThatKnowNoMaster(t *testing.T) {
	t.Parallel()
	cb := circuitbreaker.MustNew(settings{})
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: "unknown", SentinelAddrs: []string{redistest.StartIdleSentinel(t).Addr}, DialerRetries: 1, MaxRetries: -1,
	})
	defer client.Close()
	client.AddHook(breakerredis.Hook(cb))
	client.Get(t.Context(), "key")
	counted(t, cb, tally{failures: 1})
}

// timeoutHook gives each command a deadline.
type timeoutHook time.Duration

func (timeoutHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (timeoutHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (d timeoutHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(d))
		defer cancel()
		return next(ctx, cmd)
	}
}

func TestADeadServerBehindAHookThatAddsATimeout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, cb := guarded(t, &redis.Options{Addr: server.Addr, PoolSize: 1000}, settings{OpenTimeout: time.Hour})
	client.AddHook(timeoutHook(20 * time.Millisecond))
	server.Kill()
	for range 30 {
		client.Ping(t.Context())
	}
	if state := cb.State(); state != circuitbreaker.StateOpen {
		t.Errorf("the breaker is %v, with %+v", state, cb.Counts())
	}
}

func TestAHealthyServerWhosePoolIsTaken(t *testing.T) {
	t.Parallel()
	for _, deadline := range []time.Duration{100 * time.Millisecond, time.Minute} {
		t.Run(deadline.String(), func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			client, cb := guarded(t, &redis.Options{Addr: server.Addr, PoolSize: 2}, settings{})
			for range 200 {
				must(t, client.Ping(t.Context()).Err())
			}
			var callers sync.WaitGroup
			for range 2 {
				callers.Go(func() { client.BLPop(t.Context(), 0, "jobs") })
			}
			eventually(t, "the workers", func() bool { return server.Info("blocked_clients") == 2 })
			for range 60 {
				callers.Go(func() { client.Ping(within(t, deadline)) })
				time.Sleep(50 * time.Millisecond)
			}
			eventually(t, "the short deadlines", func() bool { return deadline > time.Second || cb.Snapshot().Totals.InFlight() == 2 })
			server.Do("RPUSH", "jobs", "1", "2")
			callers.Wait()
			if s := cb.Snapshot(); s.Trips != 0 || s.Totals.Failures != 0 {
				t.Errorf("%d trips, with %+v", s.Trips, s.Totals)
			}
		})
	}
}

func TestAFrozenServerFailsWhileAWorkerBlocks(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client, cb := guarded(t, &redis.Options{Addr: server.Addr, ReadTimeout: time.Second}, settings{})
	go client.BLPop(t.Context(), 0, "jobs")
	eventually(t, "the worker", func() bool { return server.Info("blocked_clients") == 1 })
	server.Freeze()
	client.Ping(within(t, 500*time.Millisecond))
	counted(t, cb, tally{failures: 1})
}

func TestReadsGoFromADeadReplicaToItsMaster(t *testing.T) {
	t.Parallel()
	master, replica := redistest.StartShard(t)
	ctx := t.Context()
	nodes, err := circuitbreaker.NewGroup(settings{}, 0)
	must(t, err)
	connect := func() *redis.ClusterClient {
		cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{master.Addr}, ReadOnly: true, DialerRetries: 1})
		t.Cleanup(func() { cluster.Close() })
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(breakerredis.Hook(nodes.Get(node.Options().Addr))) })
		return cluster
	}
	get := func(cluster *redis.ClusterClient) error { return cluster.Get(ctx, "key").Err() }
	pipeline := func(cluster *redis.ClusterClient) error {
		_, err := cluster.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Get(ctx, "key").Err() })
		return err
	}
	// A client avoids a node for a while after one failure, so each way to read has its own.
	forGet, forPipeline, forForce, latecomer := connect(), connect(), connect(), connect()
	master.Do("SET", "key", "1")
	for _, cluster := range []*redis.ClusterClient{forGet, forPipeline, forForce} {
		eventually(t, "the replica to have the key", func() bool { return get(cluster) == nil })
	}
	replica.Kill()
	cb := nodes.Get(replica.Addr)
	cb.Trip(time.Hour)
	for i, read := range []func() error{
		func() error { return get(forGet) },
		func() error { return pipeline(forPipeline) },
		func() error { return get(latecomer) },
	} {
		before := cb.Snapshot().Totals.Rejected
		if err := read(); err != nil || cb.Snapshot().Totals.Rejected == before {
			t.Errorf("read %d: got %v, and the replica has %+v", i, err, cb.Snapshot().Totals)
		}
	}
	cb.ForceOpen()
	if err := pipeline(forForce); !errors.Is(err, circuitbreaker.ErrRejected) {
		t.Errorf("a pipeline for a node that is forced open: %v", err)
	}
}

func TestTheCallersPriorityReachesTheBreaker(t *testing.T) {
	t.Parallel()
	client, cb := guarded(t, &redis.Options{Addr: redistest.Start(t).Addr}, settings{})
	cb.ForceOpen()
	ctx := circuitbreaker.WithPriority(t.Context(), circuitbreaker.PriorityEssential)
	must(t, client.Ping(ctx).Err())
	_, err := client.Pipelined(ctx, func(p redis.Pipeliner) error { return p.Ping(ctx).Err() })
	must(t, err)
	counted(t, cb, tally{successes: 2})
}

func TestAHitInTheClientsCacheDoesNotCloseTheBreaker(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	server.Do("SET", "key", "1")
	client, cb := guarded(t, &redis.Options{
		Addr: server.Addr, ReadTimeout: time.Second, MaxRetries: -1, ClientSideCacheConfig: &redis.ClientSideCacheConfig{},
	}, settings{MaxProbes: 1, OpenTimeout: time.Hour})
	must(t, client.Get(ctx, "key").Err())
	probe := func(want circuitbreaker.State) {
		t.Helper()
		cb.Trip(time.Nanosecond)
		eventually(t, "half-open", func() bool { return cb.State() == circuitbreaker.StateHalfOpen })
		hits := client.CSCStats().Hits
		if value, err := client.Get(ctx, "key").Result(); value != "1" || err != nil || client.CSCStats().Hits == hits {
			t.Fatalf("got %q, %v, and the cache has %+v", value, err, client.CSCStats())
		}
		if state := cb.State(); state != want {
			t.Errorf("the breaker is %v, want %v", state, want)
		}
	}
	probe(circuitbreaker.StateClosed)
	server.Freeze()
	probe(circuitbreaker.StateOpen)
}
