package guard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

var replicas = []string{"a", "b", "c"}

func newGroup(t *testing.T, s settings) *circuitbreaker.Group {
	t.Helper()
	g, err := circuitbreaker.NewGroup(s, 0)
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func echo(_ context.Context, key string) (string, error) { return key, nil }

func TestFailoverLeavesADeadKeyAndComesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, recovery := newGroup(t, settings{ConsecutiveFailures: 2, OpenTimeout: 2500 * time.Millisecond}), time.Now().Add(3*time.Second)
		var ran []string
		for range 6 {
			_, _ = guard.Failover(t.Context(), g, replicas, func(_ context.Context, key string) (string, error) {
				if ran = append(ran, key); key == "a" && time.Now().Before(recovery) {
					return "", errDown
				}
				return key, nil
			})
			time.Sleep(time.Second)
		}
		if want := []string{"a", "a", "b", "b", "a", "a"}; !slices.Equal(ran, want) {
			t.Errorf("it ran on %v, want %v", ran, want)
		}
		wantTotals(t, g.Get("a"), circuitbreaker.Counts{Requests: 4, Successes: 2, Failures: 2, Rejected: 2})
		wantTotals(t, g.Get("c"), circuitbreaker.Counts{})
	})
}

func TestFailoverNeverRunsTwice(t *testing.T) {
	g := newGroup(t, settings{})
	g.Get("a").ForceOpen()
	refusal := g.Get("a").Run(t.Context(), passing)
	for _, want := range []error{errDown, context.DeadlineExceeded, refusal, errors.Join(errDown, refusal), fmt.Errorf("capture: %w", refusal)} {
		runs := 0
		v, err := guard.Failover(t.Context(), g, replicas, func(_ context.Context, key string) (string, error) { runs++; return key, want })
		if v != "b" || err != want || runs != 1 { //nolint:errorlint // it must be untouched
			t.Errorf("for %v: got %q, %v, in %d runs", want, v, err, runs)
		}
	}
}

func TestFailoverWithNowhereToGo(t *testing.T) {
	g := newGroup(t, settings{MaxConcurrent: 1})
	g.Get("a").Trip(time.Hour)
	g.Get("b").ForceOpen()
	permit, _ := g.Get("c").Allow(t.Context())
	defer permit.Cancel()

	_, err := guard.Failover(t.Context(), g, replicas, echo)
	var first *circuitbreaker.RejectedError
	outcome, _ := circuitbreaker.OutcomeOf(err)
	if !errors.Is(err, circuitbreaker.ErrMaxConcurrent) || !errors.As(err, &first) || first.Name != "a" || outcome != circuitbreaker.Ignored {
		t.Errorf("all refused: %v, which is %v to an outer breaker", err, outcome)
	}
	if _, err := guard.Failover(t.Context(), g, nil, echo); fmt.Sprint(err) != "guard: Failover was given no keys" {
		t.Errorf("no keys: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := guard.Failover(ctx, g, replicas, echo); fmt.Sprint(err) != "context canceled" {
		t.Errorf("cancelled: %v", err)
	}
}

func TestFailoverAllocatesNothing(t *testing.T) {
	ctx, g := t.Context(), newGroup(t, settings{})
	g.Get("a").Trip(time.Hour)
	if n := testing.AllocsPerRun(1000, func() { _, _ = guard.Failover(ctx, g, replicas, echo) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
