package redisstore_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const (
	name = "payments"
	key  = "circuitbreaker:{fleet}:record:" + name
)

func TestProcesses(t *testing.T) {
	t.Parallel()
	fleettest.Run(t, fleettest.Config{
		Start: func(t *testing.T) string { return redistest.Start(t).Addr },
		Open: func(t *testing.T, addr string) fleet.Store {
			return redisstore.New(dial(t, addr), redisstore.Options{})
		},
		OwnClock: true,
	})
}

type member struct {
	*circuitbreaker.CircuitBreaker
	t     *testing.T
	fleet *fleet.Fleet

	mu     sync.Mutex
	faults []error
}

func join(t *testing.T, client redis.UniversalClient) *member {
	t.Helper()
	m := &member{t: t, CircuitBreaker: circuitbreaker.MustNew(circuitbreaker.Settings{Name: name, OpenTimeout: time.Hour})}
	m.fleet = fleet.New(redisstore.New(client, redisstore.Options{}), fleet.Options{
		PollInterval: 100 * time.Millisecond,
		OnError: func(err error) {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.faults = append(m.faults, err)
		},
	})
	t.Cleanup(func() { m.fleet.Close() })
	if err := m.fleet.Share(t.Context(), m.CircuitBreaker); err != nil {
		t.Fatal(err)
	}
	m.settle()
	return m
}

func (m *member) settle() {
	m.t.Helper()
	fleettest.Eventually(m.t, "the store", func() bool { return m.fleet.Sync(m.t.Context()) == nil })
}

// reported counts the faults whose text has part in it.
func (m *member) reported(part string) (n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, err := range m.faults {
		if strings.Contains(err.Error(), part) {
			n++
		}
	}
	return n
}

func (m *member) becomes(want circuitbreaker.State) {
	m.t.Helper()
	fleettest.Eventually(m.t, "the breaker to be "+want.String(), func() bool { return m.State() == want })
}

func (m *member) tripByFailures() {
	m.t.Helper()
	failure := errors.New("failed")
	for range 6 {
		if err := m.Run(m.t.Context(), func(context.Context) error { return failure }); !errors.Is(err, failure) {
			m.t.Fatalf("a call returned %v", err)
		}
	}
	if got := m.State(); got != circuitbreaker.StateOpen {
		m.t.Fatalf("after six failures it is %v", got)
	}
}

// sharing checks both directions, and leaves the breakers closed.
func sharing(a, b *member) {
	a.t.Helper()
	b.becomes(circuitbreaker.StateOpen)
	b.Reset()
	a.becomes(circuitbreaker.StateClosed)
}

func TestOutages(t *testing.T) {
	t.Parallel()
	type server = *redistest.Server
	config := func(option, value string) func(server) {
		return func(s server) { s.Do("CONFIG", "SET", option, value) }
	}
	for kind, c := range map[string]struct{ begin, end func(server) }{
		"Killed":      {server.Kill, server.Restart},
		"Frozen":      {server.Freeze, server.Thaw},
		"OutOfMemory": {config("maxmemory", "1"), config("maxmemory", "0")},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			a, b := join(t, dial(t, s.Addr)), join(t, dial(t, s.Addr))
			before := a.reported("")
			c.begin(s)
			a.tripByFailures()
			for range 2 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				if a.fleet.Sync(ctx) == nil {
					t.Fatal("Sync returned nil")
				}
				cancel()
			}
			fleettest.Eventually(t, "the report", func() bool { return a.reported("") > before })
			if n := a.reported("") - before; n != 1 {
				t.Errorf("the fault was reported %d times", n)
			}
			c.end(s)
			sharing(a, b)
		})
	}
}

func TestForceOutlivesAFlush(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	a := join(t, dial(t, s.Addr))
	a.ForceOpen()
	a.settle()
	s.Do("FLUSHALL")
	s.Do("SCRIPT", "FLUSH")
	b := join(t, dial(t, s.Addr))
	b.becomes(circuitbreaker.StateOpen)
	for _, key := range strings.Fields(s.Do("KEYS", "*")) {
		if ttl := s.Do("TTL", key); ttl != "-1" {
			t.Errorf("while forced, %s expires in %s s", key, ttl)
		}
	}
	sharing(a, b)
	for _, key := range strings.Fields(s.Do("KEYS", "*")) {
		if ttl := s.Do("TTL", key); ttl == "-1" || !strings.HasPrefix(key, redisstore.DefaultPrefix) {
			t.Errorf("after Reset, %s has TTL %s", key, ttl)
		}
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel, master, replica := redistest.StartSentinel(t)
	connect := func() redis.UniversalClient {
		return closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redistest.MasterName, SentinelAddrs: []string{sentinel.Addr}}))
	}
	a, b := join(t, connect()), join(t, connect())
	direct := dial(t, replica.Addr) // it reconnects when the promotion cuts it off
	replicated := func() string { return direct.Get(t.Context(), key).Val() }
	a.ForceOpen()
	fleettest.Eventually(t, "the replica", func() bool { return strings.Contains(replicated(), "force-open") })

	// The replica misses the Reset, so the failover brings the force back.
	master.Do("ACL", "SETUSER", "default", "-psync", "-sync")
	master.Do("CLIENT", "KILL", "TYPE", "replica")
	sharing(a, b)
	master.Kill()
	if stale := replicated(); !strings.Contains(stale, "force-open") {
		t.Fatalf("the replica holds %s", stale)
	}
	a.tripByFailures()
	fleettest.Eventually(t, "the trip on the new master", func() bool { return strings.Contains(replicated(), `"trip"`) })
	sharing(a, b)
	if a.reported("") == 0 {
		t.Error("no fault was reported")
	}
}

// dialCluster returns a client that soon gives up on a frozen node, but by itself would not look for a new master.
func dialCluster(t *testing.T, node *redistest.Server) redis.UniversalClient {
	return closing(t, redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: []string{node.Addr}, ReadTimeout: time.Second, MaxRedirects: 1, ClusterStateReloadInterval: time.Hour,
	}))
}

func TestClusterOutlivesAFrozenNode(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	a, b := join(t, dialCluster(t, nodes[0])), join(t, dialCluster(t, nodes[2]))
	node := redistest.Holding(nodes)
	node.Freeze()
	a.tripByFailures()
	fleettest.Eventually(t, "the report", func() bool { return a.reported("") > 0 })
	node.Thaw()
	sharing(a, b)
}

func TestClusterObeysOnceAFrozenMastersReplicaTakesOver(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	a := join(t, dialCluster(t, nodes[0]))
	defer a.fleet.Close() // before the replica ends, or its client would go on dialling after the test
	master := redistest.Holding(nodes)
	replica := redistest.AddReplica(master, nodes)
	master.Freeze()
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	operator := join(t, dialCluster(t, replica))
	operator.ForceOpen()
	a.becomes(circuitbreaker.StateOpen)
	a.Reset()
	operator.becomes(circuitbreaker.StateClosed)
}

func TestUsersWhoMayNotPublish(t *testing.T) {
	t.Parallel()
	for kind, rights := range map[string][]string{
		"NoChannels": {"+@all", "resetchannels"},
		"NoPublish":  {"+@all", "allchannels", "-publish"},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			a, b := join(t, restricted(t, s, rights)), join(t, restricted(t, s, rights))
			for range 2 {
				a.tripByFailures()
				sharing(a, b)
			}
			fleettest.Eventually(t, "the report", func() bool { return a.reported("hints") > 0 })
			if n := a.reported("hints"); n != 1 {
				t.Errorf("the fault was reported %d times", n)
			}
		})
	}
}

// TestDocumentedRightsSuffice keeps the list in docs/fleet.md true.
func TestDocumentedRightsSuffice(t *testing.T) {
	t.Parallel()
	rights := strings.Fields(`&circuitbreaker:* +@connection +eval +evalsha +mget +set +time +zadd +zcount +zrange
		+zrangebyscore +zremrangebyscore +pexpire +persist +publish +subscribe`)
	conform(t, restricted(t, redistest.Start(t), rights), func(test string) string { return redisstore.DefaultPrefix + test })
}

func TestUsersWhoMayOnlyRead(t *testing.T) {
	t.Parallel()
	for kind, rights := range map[string]string{
		"Documented":   "+@connection +mget +zrangebyscore +time +subscribe",
		"ReadOnlyKeys": "resetkeys %R~circuitbreaker:* +@all",
		"ReadCategory": "+@connection +@read",
		"ReadScripts":  "+@connection +@read +@scripting",
		"NoWrites":     "+@all -@write",
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			a := join(t, dial(t, s.Addr))
			a.Trip(time.Hour)
			a.settle()
			client := restricted(t, s, strings.Fields("&circuitbreaker:* "+rights))
			reader := fleet.NewAdmin(redisstore.New(client, redisstore.Options{}))
			if got, err := reader.List(t.Context()); err != nil || len(got) != 1 || got[0].Left < 50*time.Minute || got[0].Left > 61*time.Minute {
				t.Errorf("List = %+v, %v", got, err)
			}
			if _, err := reader.Reset(t.Context(), name); err == nil {
				t.Error("Reset returned nil")
			}
			join(t, client).becomes(circuitbreaker.StateOpen)
		})
	}
}

func restricted(t *testing.T, s *redistest.Server, rights []string) *redis.Client {
	s.Do(append([]string{"ACL", "SETUSER", "app", "on", ">secret", "~circuitbreaker:*"}, rights...)...)
	return closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, Username: "app", Password: "secret"}))
}

func TestStrayDataIsReplaced(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	a, b := join(t, dial(t, s.Addr)), join(t, dial(t, s.Addr))
	for _, command := range [][]string{
		{"SET", key, strings.Repeat("x", 1<<20)},
		{"EVAL", "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], 'x')", "1", key},
	} {
		s.Do(command...)
		a.tripByFailures()
		sharing(a, b)
	}
}
