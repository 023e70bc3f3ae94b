package breakerredis_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
)

type settings = circuitbreaker.Settings

// quiet drops the client's log of the faults that these tests cause.
type quiet struct{}

func (quiet) Printf(context.Context, string, ...any) {}

func TestMain(m *testing.M) {
	redis.SetLogger(quiet{})
	goleak.VerifyTestMain(m)
}

func guarded(t *testing.T, options *redis.Options, s settings) (*redis.Client, *circuitbreaker.CircuitBreaker) {
	client, cb := redis.NewClient(options), circuitbreaker.MustNew(s)
	t.Cleanup(func() { client.Close() })
	client.AddHook(breakerredis.Hook(cb))
	return client, cb
}

type tally struct{ successes, failures, ignored, rejected uint64 }

func counted(t *testing.T, cb *circuitbreaker.CircuitBreaker, want tally) {
	t.Helper()
	c := cb.Snapshot().Totals
	if got := (tally{c.Successes, c.Failures, c.Ignored, c.Rejected}); got != want {
		t.Errorf("counted %+v, want %+v", got, want)
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
