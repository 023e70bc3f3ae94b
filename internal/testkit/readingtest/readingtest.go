// Package readingtest makes the breakers that the exporters and the status page are tested on.
package readingtest

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// AwkwardNames are all different, and each could break an exporter's output.
var AwkwardNames = []string{"", "\xff", "\xfe", "\ufffd", "\ufffdff", `\xff`, "<script>", "a\"b\\\n} 1", "\x00"}

// Group returns a group with no name and a member for each key.
func Group(t testing.TB, maxKeys int, keys ...string) *circuitbreaker.Group {
	t.Helper()
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, maxKeys)
	if err != nil {
		t.Fatal(err)
	}
	for _, key := range keys {
		g.Get(key)
	}
	return g
}

// Exercise leaves cb open, with a different number for each reading, spread over generations: 2 trips, 3 successes,
// 4 failures, 5 ignored calls, 6 in flight and 7 refusals.
func Exercise(t testing.TB, cb *circuitbreaker.CircuitBreaker) {
	t.Helper()
	admit := func(n int, end func(*circuitbreaker.Permit)) {
		for range n {
			p, err := cb.Allow(context.Background())
			if err != nil {
				t.Fatal(err)
			}
			end(p)
		}
	}
	Succeed(t, cb, 3)
	admit(4, func(p *circuitbreaker.Permit) { p.Done(errors.New("down")) })
	cb.Trip(time.Hour)
	cb.Reset()
	admit(5, (*circuitbreaker.Permit).Cancel)
	admit(6, func(*circuitbreaker.Permit) {})
	cb.Trip(time.Hour)
	for range 7 {
		_, _ = cb.Allow(context.Background())
	}
}

// Succeed makes n calls that succeed.
func Succeed(t testing.TB, cb *circuitbreaker.CircuitBreaker, n int) {
	t.Helper()
	for range n {
		if err := cb.Run(t.Context(), func(context.Context) error { return nil }); err != nil {
			t.Fatal(err)
		}
	}
}

// Special returns a group whose members are "forced" (closed), "dry-run" and "limited". It needs a synctest bubble.
func Special(t testing.TB) *circuitbreaker.Group {
	t.Helper()
	g := Group(t, 0)
	g.Get("forced").ForceClosed()
	if err := g.Get("dry-run").Configure(circuitbreaker.Settings{DryRun: true}); err != nil {
		t.Fatal(err)
	}
	overload(t, g.Get("limited"))
	return g
}

// overload queues more calls for an upstream than it can serve in time, until cb sets a limit.
func overload(t testing.TB, cb *circuitbreaker.CircuitBreaker) {
	t.Helper()
	const service, timeout = 10 * time.Millisecond, time.Second
	var calls sync.WaitGroup
	idleAt := time.Now()
	for start := time.Now(); cb.Snapshot().Limit == 0; {
		age := time.Since(start)
		if age > 5*time.Minute {
			t.Fatal("the breaker set no limit")
		}
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		if permit, err := cb.Allow(ctx); err == nil {
			wait := max(time.Until(idleAt), 0) + service
			idleAt = time.Now().Add(wait)
			calls.Go(func() {
				defer cancel()
				select {
				case <-time.After(wait):
				case <-ctx.Done():
				}
				permit.Done(ctx.Err())
			})
		} else {
			cancel()
		}
		time.Sleep(map[bool]time.Duration{true: 2 * service, false: service / 4}[age < 10*time.Second])
	}
	calls.Wait()
}
