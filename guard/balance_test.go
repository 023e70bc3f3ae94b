package guard_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

var five = []string{"a", "b", "c", "d", "e"}

// A replica is how an upstream answers: after latency, but at once for the share of its calls that fail.
type replica struct {
	latency time.Duration
	failing float64
}

var well = replica{latency: 20 * time.Millisecond}

// balance makes calls at random, rate a second for d, to five replicas. It returns each one's share of them, and the share
// that failed or was slower than usual.
func balance(ctx context.Context, g *circuitbreaker.Group, rate float64, d time.Duration, a, others replica) (shares map[string]float64, hurt float64) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	rng, calls := rand.New(rand.NewPCG(1, 2)), int(rate*d.Seconds())
	shares = map[string]float64{}
	for range calls {
		lot := rng.Float64()
		wg.Go(func() {
			began := time.Now()
			key, err := guard.Balance(ctx, g, five, func(_ context.Context, key string) (string, error) {
				r := others
				if key == "a" {
					r = a
				}
				if lot < r.failing {
					return key, errDown
				}
				time.Sleep(r.latency)
				return key, nil
			})
			mu.Lock()
			defer mu.Unlock()
			shares[key] += 1 / float64(calls)
			if err != nil || time.Since(began) > others.latency {
				hurt += 1 / float64(calls)
			}
		})
		time.Sleep(time.Duration(rng.ExpFloat64() / rate * float64(time.Second)))
	}
	wg.Wait()
	return shares, hurt
}

func TestBalanceLeavesABadReplicaAndComesBack(t *testing.T) {
	for name, bad := range map[string]replica{
		"45 times as slow": {latency: 45 * well.latency},
		"fails half":       {latency: well.latency, failing: 0.5},
		"fails all":        {failing: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newGroup(t, settings{})
				balance(t.Context(), g, 200, 2*time.Second, well, well)
				if _, hurt := balance(t.Context(), g, 200, 20*time.Second, bad, well); hurt >= 0.03 {
					t.Errorf("%.1f%% of the calls were hurt", 100*hurt)
				}
				balance(t.Context(), g, 50, 10*time.Second, well, well)
				shares, _ := balance(t.Context(), g, 200, 10*time.Second, well, well)
				for _, key := range five {
					if shares[key] < 0.15 {
						t.Errorf("afterwards the shares are %v", shares)
					}
				}
			})
		})
	}
}

func TestBalanceNeedsSlowCallWhereCallsSeldomOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, settings{SlowCall: 10 * well.latency})
		if _, hurt := balance(t.Context(), g, 10, 5*time.Minute, replica{latency: 45 * well.latency}, well); hurt >= 0.03 {
			t.Errorf("%.1f%% of the calls were hurt", 100*hurt)
		}
	})
}

func TestBalanceWeighsFailuresAgainstCallsInFlight(t *testing.T) {
	// a has failed some of 1,000 calls, and b has calls in flight.
	for _, c := range []struct {
		failures, inFlight int
		want               string
	}{{1, 0, "b"}, {0, 1, "a"}, {50, 1, "a"}, {100, 1, "b"}, {500, 200, "b"}} {
		synctest.Test(t, func(t *testing.T) {
			g := newGroup(t, settings{ConsecutiveFailures: 1000})
			for range c.failures {
				_ = g.Get("a").Run(t.Context(), failing)
			}
			for range 1000 - c.failures {
				_ = g.Get("a").Run(t.Context(), passing)
			}
			for range c.inFlight {
				_, _ = g.Get("b").Allow(t.Context())
			}
			for range 20 {
				if got, _ := guard.Balance(t.Context(), g, five[:2], echo); got != c.want {
					t.Fatalf("%+v: it ran on %s", c, got)
				}
			}
		})
	}
}

func TestBalanceProbesAsSoonAsThePeriodEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, settings{ConsecutiveFailures: 1, OpenTimeout: time.Second})
		_ = g.Get("a").Run(t.Context(), failing)
		time.Sleep(time.Second)
		for range 200 {
			_, _ = guard.Balance(t.Context(), g, five, echo)
		}
		wantState(t, g.Get("a"), circuitbreaker.StateClosed)
	})
}

func TestBalanceSpreadsTheCallsOfKeysThatRefuse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, settings{})
		for _, key := range five[:3] {
			g.Get(key).ForceOpen()
		}
		shares, hurt := balance(t.Context(), g, 200, 20*time.Second, well, well)
		if hurt != 0 || shares["d"] < 0.45 || shares["e"] < 0.45 || fmt.Sprint(five) != "[a b c d e]" {
			t.Errorf("%v of the calls were hurt, the shares are %v, and the keys are %v", hurt, shares, five)
		}
	})
}

func TestBalanceNeverRunsTwice(t *testing.T) {
	g := newGroup(t, settings{ConsecutiveFailures: 1000})
	g.Get("a").ForceOpen()
	g.Get("b").ForceOpen()
	refusal := g.Get("a").Run(t.Context(), passing)
	for _, want := range []error{errDown, refusal} {
		for range 50 {
			runs := 0
			v, err := guard.Balance(t.Context(), g, five[:4], func(_ context.Context, key string) (string, error) { runs++; return key, want })
			if v == "" || err != want || runs != 1 { //nolint:errorlint // it must be untouched
				t.Fatalf("for %v: got %q, %v, in %d runs", want, v, err, runs)
			}
		}
	}
}

func TestBalanceWithNowhereToGo(t *testing.T) {
	g := newGroup(t, settings{})
	for n, key := range five {
		g.Get(key).ForceOpen()
		_, err := guard.Balance(t.Context(), g, five[:n+1], echo)
		for _, key := range five[:n+1] {
			if !errors.Is(err, circuitbreaker.ErrRejected) || strings.Count(err.Error(), `"`+key+`"`) != 1 {
				t.Errorf("%d keys refused, and the error is %v", n+1, err)
			}
		}
	}
	if _, err := guard.Balance(t.Context(), g, nil, echo); fmt.Sprint(err) != "guard: Balance was given no keys" {
		t.Errorf("no keys: %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := guard.Balance(ctx, g, five, echo); fmt.Sprint(err) != "context canceled" {
		t.Errorf("cancelled: %v", err)
	}
}

func TestBalanceAllocatesNothing(t *testing.T) {
	ctx, g := t.Context(), newGroup(t, settings{})
	g.Get("a").Trip(time.Hour)
	_ = g.Get("b").Run(ctx, failing)
	if n := testing.AllocsPerRun(1000, func() { _, _ = guard.Balance(ctx, g, five, echo) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}
