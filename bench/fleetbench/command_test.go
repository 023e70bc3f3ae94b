package fleetbench

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const crowdSize = 10_000

// onPostgres waits for the disk, as a real database does.
func onPostgres(b *testing.B) connector {
	server := pgtest.Start(b, "fsync=on", "shared_buffers=128MB")
	return func() fleet.Store {
		db, err := sql.Open("pgx", server.URL)
		must(b, err)
		b.Cleanup(func() { db.Close() })
		return sqlstore.New(db, sqlstore.Options{})
	}
}

// newCrowd returns a group that is full, with "pay" and keys that are numbers.
func newCrowd(b *testing.B) *circuitbreaker.Group {
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts", ConsecutiveFailures: 1, OpenTimeout: 2 * time.Second}, crowdSize)
	must(b, err)
	g.Get("pay")
	for i := range crowdSize - 1 {
		g.Get(strconv.Itoa(i))
	}
	return g
}

// keepFailing calls each key but "pay" twice a second, so they all trip, probe and trip again.
func keepFailing(b *testing.B, g *circuitbreaker.Group) {
	var calls sync.WaitGroup
	b.Cleanup(calls.Wait)
	calls.Go(func() {
		for ; b.Context().Err() == nil; time.Sleep(500 * time.Millisecond) {
			for i := range crowdSize - 1 {
				_ = g.Get(strconv.Itoa(i)).Run(context.Background(), fail)
			}
		}
	})
}

// msUntil returns the time from start until done, or a minute if it takes longer.
func msUntil(start time.Time, done func() bool) float64 {
	for !done() && time.Since(start) < time.Minute {
		time.Sleep(2 * time.Millisecond)
	}
	return time.Since(start).Seconds() * 1000
}

// BenchmarkCommand has one of two processes, each with 10,000 members, force and reset one of them. It reports the longest
// of ten times until a command is stored and until the other process obeys it, and the time to store one just before Close.
func BenchmarkCommand(b *testing.B) {
	for _, load := range []string{"idle", "failing"} {
		b.Run(load, func(b *testing.B) {
			run := func(b *testing.B, connect connector) { timeCommands(b, connect, load == "failing") }
			eachStore(b, run)
			b.Run("postgres", func(b *testing.B) { run(b, onPostgres(b)) })
		})
	}
}

func timeCommands(b *testing.B, connect connector, failing bool) {
	admin := fleet.NewAdmin(connect())
	f, ours, theirs := newFleet(b, connect), newCrowd(b), newCrowd(b)
	must(b, f.ShareGroup(b.Context(), ours))
	must(b, newFleet(b, connect).ShareGroup(b.Context(), theirs))
	if failing {
		keepFailing(b, ours)
		keepFailing(b, theirs)
	}
	storedAs := func(forced bool) func() bool {
		return func() bool {
			status, err := admin.Get(b.Context(), "hosts/pay")
			return err == nil && status.Forced == forced
		}
	}

	var stored, obeyed float64
	for i := range 10 {
		time.Sleep(rand.N(time.Second)) // out of step with the polls
		start, forced := time.Now(), i%2 == 0
		if forced {
			ours.Get("pay").ForceOpen()
		} else {
			ours.Get("pay").Reset()
		}
		stored = max(stored, msUntil(start, storedAs(forced)))
		obeyed = max(obeyed, msUntil(start, func() bool { return theirs.Get("pay").Snapshot().Forced == forced }))
	}

	start := time.Now()
	ours.Get("pay").ForceOpen()
	go f.Close()
	report(b, map[string]float64{"stored-ms": stored, "obeyed-ms": obeyed, "stored-at-close-ms": msUntil(start, storedAs(true))})
}

// BenchmarkClusterFailover freezes the master that holds the records, promotes its replica three seconds later, and
// reports how long a force then takes to reach a process that was connected before.
func BenchmarkClusterFailover(b *testing.B) {
	nodes := redistest.StartCluster(b)
	through := func(node *redistest.Server) connector {
		return func() fleet.Store {
			client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{node.Addr}})
			b.Cleanup(func() { client.Close() })
			return redisstore.New(client, redisstore.Options{})
		}
	}
	f, cb := newFleet(b, through(nodes[0])), circuitbreaker.MustNew(circuitbreaker.Settings{Name: "pay"})
	defer f.Close() // before the replica ends
	must(b, f.Share(b.Context(), cb))
	master := redistest.Holding(nodes)
	replica := redistest.AddReplica(master, nodes)
	admin := fleet.NewAdmin(through(replica)())
	master.Freeze()
	time.Sleep(3 * time.Second)
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")

	_, err := admin.ForceOpen(b.Context(), cb.Name())
	must(b, err)
	report(b, map[string]float64{"obeyed-ms": msUntil(time.Now(), func() bool { return cb.Snapshot().Forced })})
}

// BenchmarkNewProcess starts a process beside many records, of which 100 are forces that were stored first. The process
// has 10,000 other members. It reports how long ShareGroup takes, and how many of the forced keys then refuse a first call.
func BenchmarkNewProcess(b *testing.B) {
	b.Run("records=100000/redis", func(b *testing.B) { timeNewProcess(b, onRedis(b, redistest.Start(b)), 100_000) })
	b.Run("records=100000/postgres", func(b *testing.B) { timeNewProcess(b, onPostgres(b), 100_000) })
	b.Run("records=100000/files", func(b *testing.B) { timeNewProcess(b, onFiles(b), 100_000) })
}

func timeNewProcess(b *testing.B, connect connector, records int) {
	const forces, writers = 100, 2
	store := connect()
	admin := fleet.NewAdmin(store)
	for i := range forces {
		name := fmt.Sprint("hosts/forced", i)
		_, err := admin.Create(b.Context(), name)
		must(b, err)
		_, err = admin.ForceOpen(b.Context(), name)
		must(b, err)
	}
	healthy := fmt.Appendf(nil, `{"format":1,"decision":"none","updated":%q,"writer":"web-1:412:K3JQ7ZP2"}`, time.Now().Format(time.RFC3339))
	var filling sync.WaitGroup
	for first := range writers {
		filling.Go(func() {
			for i := first; i < records-forces; i += writers {
				if _, err := store.Swap(b.Context(), fmt.Sprint("hosts/", i), fleet.Write{New: healthy, TTL: 24 * time.Hour}); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	filling.Wait()

	g, start := newCrowd(b), time.Now()
	must(b, newFleet(b, connect).ShareGroup(b.Context(), g))
	took, known := time.Since(start), 0.0
	for i := range forces {
		if g.Get(fmt.Sprint("forced", i)).Run(b.Context(), succeed) != nil {
			known++
		}
	}
	report(b, map[string]float64{"share-ms": took.Seconds() * 1000, "forces-known": known})
}
