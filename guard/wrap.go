// Package guard builds on a circuit breaker: [Wrap] guards a function and gives it fallbacks, [Failover] picks among
// upstreams, [Go] starts a guarded call in the background, and [HealthCheck] holds a breaker open while its upstream
// is known to be down.
package guard

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// Wrap returns a function of fn's type that calls fn through cb. If the call is refused or fails, the fallbacks are
// tried in order, each once, until one has a value. If none has, the error matches the call's and each of theirs.
//
// A call is refused if cb or a breaker inside fn refuses it, and a passed deadline is a failure. No fallback runs
// for an error that is [Final] or that Classify calls a success or ignores, for a caller that has cancelled, or for
// a panic, which travels on.
//
// cb is nil for a function that is guarded further down, such as by a transport with a breaker for each host.
func Wrap[K, V any](cb *circuitbreaker.CircuitBreaker, fn func(context.Context, K) (V, error), fallbacks ...Fallback[K, V]) func(context.Context, K) (V, error) {
	w := newWrapper(cb, fn, fallbacks)
	return func(ctx context.Context, key K) (V, error) {
		var r Result[V]
		err := w.call(ctx, key, &r)
		return r.Value, err
	}
}

// WrapResult is [Wrap] for callers that need to know whether a value came from a fallback, and how old it is.
func WrapResult[K, V any](cb *circuitbreaker.CircuitBreaker, fn func(context.Context, K) (V, error), fallbacks ...Fallback[K, V]) func(context.Context, K) (Result[V], error) {
	w := newWrapper(cb, fn, fallbacks)
	return func(ctx context.Context, key K) (r Result[V], err error) {
		err = w.call(ctx, key, &r)
		return r, err
	}
}

// A Result is a value and where it came from.
type Result[V any] struct {
	Value V
	Cause error         // why a fallback gave Value; nil if the function did
	Stale bool          // Value comes from [LastGood]
	Age   time.Duration // of a stale Value
}

type wrapper[K, V any] struct {
	cb        *circuitbreaker.CircuitBreaker
	fn        func(context.Context, K) (V, error)
	fallbacks []Fallback[K, V]
	caches    []cache[K, V]
}

func newWrapper[K, V any](cb *circuitbreaker.CircuitBreaker, fn func(context.Context, K) (V, error), fallbacks []Fallback[K, V]) *wrapper[K, V] {
	if cb == nil && len(fallbacks) == 0 {
		panic("guard: the breaker is nil and there is no fallback, so nothing would be guarded")
	}
	if fn == nil || slices.Contains(fallbacks, nil) {
		panic("guard: the function or a fallback is nil")
	}
	w := &wrapper[K, V]{cb: cb, fn: fn, fallbacks: slices.Clone(fallbacks)}
	for _, f := range fallbacks {
		switch f := f.(type) {
		case cache[K, V]:
			w.caches = append(w.caches, f)
		case ifRefused[K, V]:
			if cb == nil {
				panic("guard: the breaker is nil, so the IfRefused fallback could never run")
			}
		}
	}
	return w
}

func (w *wrapper[K, V]) call(ctx context.Context, key K, r *Result[V]) error {
	began := make([]stamp, 0, 2) // on the stack, for the usual number of caches
	for _, c := range w.caches {
		began = append(began, c.now())
	}
	outcome, f := w.attempt(ctx, key, &r.Value)
	switch {
	case f.err == nil:
		for i, c := range w.caches {
			c.store(key, r.Value, began[i])
		}
	case outcome == circuitbreaker.Success:
		// The upstream has said "not found" or "forbidden": an outage must not bring the old value back.
		for _, c := range w.caches {
			c.revoke(key)
		}
	case outcome == circuitbreaker.Failure || matches(f.err, circuitbreaker.ErrRejected):
		return w.fallBack(ctx, key, f, r)
	}
	return f.err
}

// attempt makes the call. The outcome is what its error means, which can differ from how the breaker counted the
// call: a slow "not found" is a failure under SlowCall, and is still the upstream's answer.
func (w *wrapper[K, V]) attempt(ctx context.Context, key K, value *V) (circuitbreaker.Outcome, failure) {
	var err error
	if w.cb == nil {
		*value, err = w.fn(ctx, key)
		outcome, _ := circuitbreaker.OutcomeOf(err)
		return outcome, failure{err: err}
	}
	permit, err := w.cb.Allow(ctx)
	if err != nil {
		return circuitbreaker.Failure, failure{err: err, unsent: ctx.Err() == nil}
	}
	settled := false
	defer func() {
		if !settled {
			permit.Fail(nil)
		}
	}()
	*value, err = w.fn(permit.Context(), key)
	outcome := settle(w.cb, permit, err)
	settled = true
	return outcome, failure{err: err}
}

// settle reports err to the breaker, asking Classify at most once, and returns what err means.
func settle(cb *circuitbreaker.CircuitBreaker, permit *circuitbreaker.Permit, err error) circuitbreaker.Outcome {
	if err == nil {
		permit.Done(nil)
		return circuitbreaker.Success
	}
	if outcome, says := circuitbreaker.OutcomeOf(err); says {
		permit.Done(err)
		return outcome
	}
	// Only SlowCall makes the breaker's count differ from the meaning. The error of a call that was cut short is no answer.
	if cb.Settings().SlowCall == 0 || permit.Context().Err() != nil {
		return permit.Done(err)
	}
	outcome := permit.Classify(err)
	permit.Done(circuitbreaker.Mark(err, outcome))
	return outcome
}

func (w *wrapper[K, V]) fallBack(ctx context.Context, key K, f failure, r *Result[V]) error {
	for _, fallback := range w.fallbacks {
		if errors.Is(ctx.Err(), context.Canceled) {
			break
		}
		var served Result[V]
		served, f = fallback.serve(ctx, key, f)
		if f.err == nil {
			*r = served
			break
		}
	}
	return f.err
}
