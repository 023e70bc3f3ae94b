package guard

import (
	"context"
	"errors"

	"github.com/circuitbreaker/circuitbreaker"
)

// Failover calls fn with the first of the keys whose breaker in g admits the call, and returns what fn returned. The
// keys name upstreams that can stand in for each other, such as replicas or providers, in order of preference.
//
// fn runs at most once: a call that fails is not tried on the next key, so it need not be idempotent. If every breaker
// refuses, the error joins their refusals in the order of the keys, and matches [circuitbreaker.ErrRejected].
// Otherwise Failover is [circuitbreaker.Do].
func Failover[T any](ctx context.Context, g *circuitbreaker.Group, keys []string, fn func(ctx context.Context, key string) (T, error)) (T, error) {
	if len(keys) == 0 {
		var zero T
		return zero, errors.New("guard: Failover was given no keys")
	}
	value, _, err := firstAdmitted(ctx, g, keys, fn)
	return value, err
}

// firstAdmitted is Failover, and also reports whether every breaker refused.
func firstAdmitted[T any](ctx context.Context, g *circuitbreaker.Group, keys []string, fn func(context.Context, string) (T, error)) (T, bool, error) {
	var zero T
	refusals := make([]error, 0, 8) // on the stack, for the usual number of keys
	for _, key := range keys {
		ran := false
		value, err := circuitbreaker.Do(ctx, g.Get(key), func(ctx context.Context) (T, error) {
			ran = true
			return fn(ctx, key)
		})
		if ran {
			return value, false, err
		}
		if err := ctx.Err(); err != nil {
			return zero, false, err
		}
		refusals = append(refusals, err)
	}
	return zero, true, errors.Join(refusals...)
}
