package breakerredis_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// increment reads key and writes it back plus one, after meanwhile.
func increment(ctx context.Context, client *redis.Client, key string, meanwhile func()) error {
	return client.Watch(ctx, func(tx *redis.Tx) error {
		meanwhile()
		n, err := tx.Get(ctx, key).Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, key, n+1, 0).Err() })
		return err
	}, key)
}

func TestWatchIsAdmittedWhole(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	client, cb := guarded(t, &redis.Options{Addr: redistest.Start(t).Addr}, settings{})
	must(t, increment(ctx, client, "key", func() {
		cb.ForceOpen()
		_, err := client.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "key").Err() })
		if !errors.Is(err, circuitbreaker.ErrRejected) {
			t.Errorf("a transaction beside the Watch: %v", err)
		}
	}))
	err := increment(ctx, client, "key", func() { t.Error("a refused Watch ran") })
	if !errors.Is(err, circuitbreaker.ErrRejected) {
		t.Errorf("the next Watch: %v", err)
	}
	counted(t, cb, tally{successes: 1, rejected: 2})
}

func TestWatchIsOneCall(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	client, cb := guarded(t, &redis.Options{Addr: server.Addr, DialerRetries: 1}, settings{MaxConcurrent: 1})
	must(t, increment(ctx, client, "key", func() {}))
	must(t, client.Watch(ctx, func(*redis.Tx) error { return nil }, "key"))
	counted(t, cb, tally{successes: 2})

	server.Do("CONFIG", "SET", "maxmemory", "1")
	_ = increment(ctx, client, "key", func() {})
	counted(t, cb, tally{successes: 2, ignored: 1})

	_ = increment(ctx, client, "key", server.Kill)
	counted(t, cb, tally{successes: 2, ignored: 1, failures: 1})
}

func TestConcurrentWatchesAreNeverCutShort(t *testing.T) {
	t.Parallel()
	client, cb := guarded(t, &redis.Options{Addr: redistest.Start(t).Addr}, settings{})
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for range 100 {
				cb.Reset()
				begun := false
				err := increment(t.Context(), client, strconv.Itoa(worker), func() {
					begun = true
					cb.ForceOpen()
				})
				if begun && err != nil {
					t.Errorf("after it had begun: %v", err)
				}
			}
		})
	}
	workers.Wait()
	if n := cb.Snapshot().Totals.InFlight(); n != 0 {
		t.Errorf("%d calls never ended", n)
	}
}

func TestAConnThatIsDroppedInTheMiddleFreesItsSlot(t *testing.T) {
	t.Parallel()
	client, cb := guarded(t, &redis.Options{Addr: redistest.Start(t).Addr}, settings{})
	must(t, client.Ping(t.Context()).Err()) // or the pool would keep the Conn that set up its connection
	conn := client.Conn()
	must(t, conn.Do(t.Context(), "WATCH", "key").Err())
	must(t, conn.Close())
	eventually(t, "the call to end", func() bool {
		runtime.GC()
		return cb.Snapshot().Totals.InFlight() == 0
	})
}

// A program runs the units of work that its seed draws, and writes down what each command returns.
type program struct {
	client *redis.Client
	random *rand.Rand
	meddle func() // runs before each command
	log    []string
}

func (p *program) key() string { return "key" + strconv.Itoa(p.random.IntN(3)) }

// command draws one that may miss, or meet the wrong type.
func (p *program) command() []any {
	commands := [][]any{{"get"}, {"incr"}, {"del"}, {"set", p.random.IntN(9)}, {"rpush", 1}, {"append", "x"}}
	return slices.Insert(commands[p.random.IntN(len(commands))], 1, any(p.key()))
}

func (p *program) send(ctx context.Context, process func(context.Context, redis.Cmder) error, args ...any) error {
	p.meddle()
	cmd := redis.NewCmd(ctx, args...)
	err := process(ctx, cmd)
	p.log = append(p.log, cmd.String())
	return err
}

func (p *program) batch(ctx context.Context, pipeline redis.Pipeliner) error {
	for range 1 + p.random.IntN(3) {
		pipeline.Do(ctx, p.command()...)
	}
	p.meddle()
	cmds, err := pipeline.Exec(ctx)
	p.log = append(p.log, fmt.Sprint(cmds))
	return err
}

func (p *program) watch(ctx context.Context) error {
	p.meddle()
	return p.client.Watch(ctx, func(tx *redis.Tx) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		for range p.random.IntN(5) {
			switch p.random.IntN(9) {
			case 0:
				cancel()
			case 1:
				p.meddle()
				p.log = append(p.log, tx.Watch(ctx, p.key()).String())
			case 2:
				_ = p.batch(ctx, tx.Pipeline())
			case 3, 4, 5:
				_ = p.batch(ctx, tx.TxPipeline())
			default:
				_ = p.send(ctx, tx.Process, p.command()...)
			}
		}
		return nil
	}, p.key())
}

// byHand spells out a transaction on one connection.
func (p *program) byHand(ctx context.Context) error {
	conn := p.client.Conn()
	defer conn.Close()
	if err := p.send(ctx, conn.Process, "multi"); err != nil {
		return err
	}
	for range p.random.IntN(3) {
		_ = p.send(ctx, conn.Process, p.command()...)
	}
	_ = p.send(ctx, conn.Process, []string{"exec", "discard"}[p.random.IntN(2)])
	return nil
}

// unit returns the log of one unit, and the error of its first step.
func (p *program) unit(ctx context.Context, seed, number uint64) (log string, err error) {
	p.random, p.log = rand.New(rand.NewPCG(seed, number)), nil
	switch p.random.IntN(6) {
	case 0:
		err = p.send(ctx, p.client.Process, p.command()...)
	case 1:
		err = p.batch(ctx, p.client.Pipeline())
	case 2:
		err = p.batch(ctx, p.client.TxPipeline())
	case 3:
		err = p.byHand(ctx)
	default:
		err = p.watch(ctx)
	}
	return fmt.Sprintf("%s\n%T %v", strings.Join(p.log, "\n"), err, err), err
}

func TestWrappedBehavesAsPlain(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	for seed := range uint64(10) {
		server.Do("FLUSHALL")
		client, cb := guarded(t, &redis.Options{Addr: server.Addr, DB: 1}, settings{MaxConcurrent: 1})
		moves := []func(){
			cb.ForceOpen, cb.ForceClosed, cb.Reset, cb.Reset, func() { cb.Trip(time.Hour) }, func() { cb.Trip(time.Nanosecond) },
		}
		random := rand.New(rand.NewPCG(seed, 0))
		wrapped := &program{client: client, meddle: func() { moves[random.IntN(len(moves))]() }}
		plain := &program{client: redis.NewClient(&redis.Options{Addr: server.Addr, DB: 2}), meddle: func() {}}
		t.Cleanup(func() { plain.client.Close() })

		const units = 100
		refused := 0
		for number := range uint64(units) {
			got, err := wrapped.unit(ctx, seed, number)
			if errors.Is(err, circuitbreaker.ErrRejected) {
				refused++
			} else if want, _ := plain.unit(ctx, seed, number); got != want {
				t.Fatalf("seed %d, unit %d: wrapped:\n%s\nplain:\n%s", seed, number, got, want)
			}
		}
		if n := cb.Snapshot().Totals.InFlight(); n != 0 || refused == 0 || refused == units {
			t.Fatalf("seed %d: %d calls never ended, and %d units were refused", seed, n, refused)
		}
		cb.Reset()
		for _, key := range []string{"key0", "key1", "key2"} {
			if got, want := client.Dump(ctx, key).String(), plain.client.Dump(ctx, key).String(); got != want {
				t.Errorf("seed %d: wrapped has %q, and plain %q", seed, got, want)
			}
		}
		if clients := server.Do("CLIENT", "LIST"); strings.Count(clients, "flags=N ") != strings.Count(clients, "flags=") {
			t.Errorf("seed %d: a connection was left in a transaction:\n%s", seed, clients)
		}
	}
}

// batchMaker asks a hook for a pipeline function just as a Tx does, which a Cluster's other goroutines may do too.
type batchMaker struct{ redis.Hook }

func (b batchMaker) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	b.ProcessPipelineHook(func(context.Context, []redis.Cmder) error { return nil })
	return b.Hook.ProcessHook(next)
}

func TestABatchOfAClusterDoesNotSplitAWatch(t *testing.T) {
	t.Parallel()
	client, cb := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr}), circuitbreaker.MustNew(settings{})
	defer client.Close()
	client.AddHook(batchMaker{breakerredis.Hook(cb)})
	must(t, increment(t.Context(), client, "key", cb.ForceOpen))
	counted(t, cb, tally{successes: 1})
}

func TestAnErrorLaterInItsPipelineDoesNotUndoAWatch(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.Start(t), t.Context()
	server.Do("RPUSH", "list", "1")
	client, cb := guarded(t, &redis.Options{Addr: server.Addr}, settings{})
	for _, read := range []string{"missing", "list"} {
		cb.Reset()
		conn := client.Conn()
		_, err := conn.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.Do(ctx, "WATCH", read)
			p.Get(ctx, read)
			return nil
		})
		if err == nil {
			t.Fatalf("GET %s gave no error", read)
		}
		cb.ForceOpen()
		_, err = conn.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "key").Err() })
		must(t, err)
		must(t, conn.Close())
	}
	counted(t, cb, tally{successes: 2})
}

func TestADoneContextDoesNotHideTheStartOfAUnit(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	client, cb := guarded(t, &redis.Options{Addr: redistest.Start(t).Addr}, settings{})
	conn := client.Conn()
	defer conn.Close()
	must(t, conn.Ping(ctx).Err())
	done, cancel := context.WithCancel(ctx)
	cancel()
	must(t, conn.Do(done, "MULTI").Err()) // a Conn that has its connection does not look at the context
	cb.ForceOpen()
	must(t, conn.Do(ctx, "EXEC").Err())
	if err := conn.Incr(done, "key").Err(); !errors.Is(err, circuitbreaker.ErrRejected) {
		t.Errorf("a write while the breaker is forced open: %v", err)
	}
}
