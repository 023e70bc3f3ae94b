package guard

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
)

// failureWeight sets how far failures count against a key. One that fails 1% of its calls seems 8% busier, so the usual
// errors hardly matter. One that fails half seems 256 times as busy, however quickly it fails.
const failureWeight = 8

// Balance is [Failover] for upstreams that are equal, such as replicas. Of two keys picked at random it tries first the one
// with fewer calls in flight and fewer recent failures, then the other, and then the rest in a random order.
//
// Failures are forgotten within ten seconds, so a key that has recovered gets its share back. A slow key is told only by its
// calls in flight, so a caller that makes one call at a time does not avoid it.
func Balance[T any](ctx context.Context, g *circuitbreaker.Group, keys []string, fn func(ctx context.Context, key string) (T, error)) (T, error) {
	if len(keys) == 0 {
		var zero T
		return zero, errors.New("guard: Balance was given no keys")
	}
	if len(keys) == 1 {
		return Failover(ctx, g, keys, fn)
	}
	i := rand.IntN(len(keys))
	j := (i + 1 + rand.IntN(len(keys)-1)) % len(keys)
	pair := []string{keys[i], keys[j]}
	if burden(g.Get(pair[1])) < burden(g.Get(pair[0])) {
		slices.Reverse(pair)
	}
	value, refused, err := firstAdmitted(ctx, g, pair, fn)
	if !refused {
		return value, err
	}

	rest := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return slices.Contains(pair, key) })
	rand.Shuffle(len(rest), func(a, b int) { rest[a], rest[b] = rest[b], rest[a] })
	value, refused, restErr := firstAdmitted(ctx, g, rest, fn)
	if !refused {
		return value, restErr
	}
	return value, errors.Join(err, restErr)
}

// burden is how busy cb's upstream seems. Only the present generation counts, so that the failures of an outage keep
// neither its probes away nor the calls after it.
func burden(cb *circuitbreaker.CircuitBreaker) float64 {
	counts := cb.Counts()
	busy := float64(counts.InFlight() + 1)
	if counts.Failures == 0 {
		return busy // and spare the snapshot, which costs several times as much
	}
	recent := cb.Snapshot().Recent
	failuresPerSuccess := float64(min(recent.Failures, counts.Failures)) / float64(recent.Successes+1)
	return busy * math.Pow(1+failuresPerSuccess, failureWeight)
}
