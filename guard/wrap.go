// Package guard builds on a circuit breaker: [Wrap] guards a function and gives it fallbacks, [Go] starts a guarded
// call in the background, and [HealthCheck] holds a breaker open while its upstream is known to be down.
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
	memories  []memory[K, V]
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
		if m, ok := f.(memory[K, V]); ok {
			w.memories = append(w.memories, m)
		}
	}
	return w
}

func (w *wrapper[K, V]) call(ctx context.Context, key K, r *Result[V]) error {
	outcome, err := w.attempt(ctx, key, &r.Value)
	switch {
	case err == nil:
		for _, m := range w.memories {
			m.remember(key, r.Value)
		}
	case outcome == circuitbreaker.Success:
		// The upstream has said "not found" or "forbidden": an outage must not bring the old value back.
		for _, m := range w.memories {
			m.forget(key)
		}
	case outcome == circuitbreaker.Failure || isRefusal(err):
		return w.fallBack(ctx, key, err, r)
	}
	return err
}

// attempt makes the call. The outcome is that of its error, and means nothing if there is none.
func (w *wrapper[K, V]) attempt(ctx context.Context, key K, value *V) (outcome circuitbreaker.Outcome, err error) {
	if w.cb == nil {
		if *value, err = w.fn(ctx, key); blame(err) == nil {
			return circuitbreaker.Success, err
		}
		return circuitbreaker.Failure, err
	}
	permit, err := w.cb.Allow(ctx)
	if err != nil {
		return circuitbreaker.Failure, err
	}
	returned := false
	defer func() {
		if !returned {
			permit.Fail(nil)
		}
	}()
	*value, err = w.fn(permit.Context(), key)
	returned = true
	if blame(err) == nil {
		permit.Done(nil)
		return circuitbreaker.Success, err
	}
	inTime := permit.Context().Err() == nil
	if outcome = permit.Done(err); outcome == circuitbreaker.Failure && inTime && len(w.fallbacks) > 0 {
		outcome = despiteSlowness(w.cb, err)
	}
	return outcome, err
}

// despiteSlowness classifies an error that the breaker counted as a failure. SlowCall does that without asking
// Classify, but a slow "not found" is still the upstream's answer.
func despiteSlowness(cb *circuitbreaker.CircuitBreaker, err error) circuitbreaker.Outcome {
	defer func() { _ = recover() }() // a Classify that panics means failure, as it does to the breaker
	if s := cb.Settings(); s.SlowCall > 0 && s.Classify != nil && !isRefusal(err) {
		return s.Classify(err)
	}
	return circuitbreaker.Failure
}

func (w *wrapper[K, V]) fallBack(ctx context.Context, key K, cause error, r *Result[V]) error {
	for _, f := range w.fallbacks {
		if errors.Is(ctx.Err(), context.Canceled) {
			break
		}
		served, err := f.serve(ctx, key, cause)
		if err == nil {
			*r = served
			return nil
		}
		cause = err
	}
	return cause
}

func isRefusal(err error) bool {
	return errors.Is(err, circuitbreaker.ErrOpenState) || errors.Is(err, circuitbreaker.ErrMaxConcurrent)
}
