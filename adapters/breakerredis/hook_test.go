package breakerredis_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
)

// A reply is an error from the server.
type reply string

func (r reply) Error() string { return string(r) }
func (reply) RedisError()     {}

// command is words such as "get key".
func command(words string) redis.Cmder {
	var args []any
	for word := range strings.FieldsSeq(words) {
		args = append(args, word)
	}
	return redis.NewCmd(context.Background(), args...)
}

// process sends a command through the hook to a stub of the client.
func process(cb *circuitbreaker.CircuitBreaker, words string, stub func() error) error {
	next := func(context.Context, redis.Cmder) error { return stub() }
	return breakerredis.Hook(cb).ProcessHook(next)(context.Background(), command(words))
}

func TestOutcomes(t *testing.T) {
	for want, errs := range map[tally][]error{
		{successes: 1}: {
			nil, redis.Nil, fmt.Errorf("wrapped: %w", redis.Nil), redis.TxFailedErr, redis.ErrNoScript,
			reply("WRONGTYPE Operation"), reply("BUSYGROUP Consumer Group name already exists"), reply("NOPERM"),
			reply("MOVED 1 127.0.0.1:1"), reply("ASK 1 127.0.0.1:1"), reply("ERR unknown command 'LOADING '"),
		},
		{failures: 1}: {
			io.EOF, io.ErrUnexpectedEOF, &net.OpError{Op: "dial", Err: errors.New("refused")}, (*net.OpError)(nil),
			reply("LOADING Redis is loading"), reply("CLUSTERDOWN The cluster is down"), reply("MASTERDOWN Link"),
			reply("BUSY Redis is busy"), reply("ERR max number of clients reached"),
			redis.ErrClusterTopologyUnhealthy, context.DeadlineExceeded,
		},
		{ignored: 1}: {
			redis.ErrPoolTimeout, redis.ErrPoolExhausted, redis.ErrClosed, errors.New("cannot encode"), &circuitbreaker.RejectedError{},
			redis.ErrCrossSlot, reply("MISCONF Errors"), reply("READONLY You can't write"),
			reply("ERR Error running script (call to f_1): @user_script:1: -READONLY You can't write"),
		},
	} {
		for _, err := range errs {
			t.Run(fmt.Sprint(err), func(t *testing.T) {
				cb := circuitbreaker.MustNew(settings{})
				if got := process(cb, "get key", func() error { return err }); got != err { //nolint:errorlint // it must be the very error
					t.Errorf("got %#v", got)
				}
				counted(t, cb, want)
			})
		}
	}
}

func TestClassifySeesOnlyFailures(t *testing.T) {
	var seen []error
	cb := circuitbreaker.MustNew(settings{Classify: func(err error) circuitbreaker.Outcome {
		seen = append(seen, err)
		return circuitbreaker.Success
	}})
	busy := reply("BUSY Redis is busy")
	for _, err := range []error{redis.Nil, redis.ErrPoolTimeout, busy} {
		_ = process(cb, "get key", func() error { return err })
	}
	if counted(t, cb, tally{successes: 2, ignored: 1}); !slices.Equal(seen, []error{busy}) {
		t.Errorf("Classify saw %v", seen)
	}
}

func TestOnlyBlockingCommandsMayWait(t *testing.T) {
	for words, blocks := range map[string]bool{
		"BLPOP key 0":                            true,
		"wait 1 0":                               true,
		"xread count 1 BLOCK 0 streams key $":    true,
		"xreadgroup group g streams block 0":     true,
		"xreadgroup group block c streams key >": false,
		"xread streams block 0":                  false,
		"xreadgroup":                             false,
		"get block":                              false,
	} {
		t.Run(words, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cb := circuitbreaker.MustNew(settings{SlowCall: time.Second, CallTimeout: 2 * time.Second})
				_ = process(cb, words, func() error { time.Sleep(time.Minute); return redis.Nil })
				if blocks {
					counted(t, cb, tally{successes: 1})
				} else {
					counted(t, cb, tally{failures: 1})
				}
			})
		})
	}
}

func TestIdleWorkersAreNotAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{})
		for range 1000 {
			_ = process(cb, "get key", func() error { time.Sleep(5 * time.Millisecond); return nil })
		}
		for range 50 {
			go process(cb, "blpop jobs 0", func() error { time.Sleep(time.Hour); return nil }) //nolint:errcheck // the counts tell
		}
		for range 61 {
			time.Sleep(time.Minute)
			must(t, process(cb, "get key", func() error { return nil }))
		}
		counted(t, cb, tally{successes: 1111})
	})
}

func TestAPanicIsAFailure(t *testing.T) {
	cb := circuitbreaker.MustNew(settings{})
	defer func() {
		if recover() == nil {
			t.Error("the panic was lost")
		}
		counted(t, cb, tally{failures: 1})
	}()
	_ = process(cb, "get key", func() error { panic("in a further hook") })
}

// BenchmarkCommand times a stub of the client, bare and guarded. The difference is what the breaker adds.
func BenchmarkCommand(b *testing.B) {
	hook := breakerredis.Hook(circuitbreaker.MustNew(settings{}))
	hit := func(context.Context, redis.Cmder) error { return nil }
	miss := func(context.Context, redis.Cmder) error { return redis.Nil }
	cmd := command("get key")
	run := func(name string, process redis.ProcessHook) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				_ = process(context.Background(), cmd)
			}
		})
	}
	run("bare", hit)
	run("hit", hook.ProcessHook(hit))
	run("miss", hook.ProcessHook(miss))
}
