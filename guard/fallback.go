package guard

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// grace is how long a fallback function may take once the caller's deadline has passed.
const grace = time.Second

// A Fallback stands in for a call that was refused or failed. Make one with [Default], [Func] or [LastGood].
type Fallback[K, V any] interface {
	// serve returns a value, or else an error that matches cause.
	serve(ctx context.Context, key K, cause error) (Result[V], error)
}

// Default returns a fallback that always gives value. Name the key's type: Default[string](0.0).
func Default[K, V any](value V) Fallback[K, V] { return constant[K, V]{value} }

type constant[K, V any] struct{ value V }

func (c constant[K, V]) serve(_ context.Context, _ K, cause error) (Result[V], error) {
	return Result[V]{Value: c.value, Cause: cause}, nil
}

// Func returns a fallback that calls fn. cause is the refusal or the failure, with the errors of earlier fallbacks.
// To pass, fn returns cause.
//
// fn gets the caller's context. If its deadline has passed, fn gets one with the same values and one more second,
// so that it can still ask a replica or a cache.
func Func[K, V any](fn func(ctx context.Context, key K, cause error) (V, error)) Fallback[K, V] {
	if fn == nil {
		panic("guard: the fallback function is nil")
	}
	return function[K, V](fn)
}

type function[K, V any] func(context.Context, K, error) (V, error)

func (fn function[K, V]) serve(ctx context.Context, key K, cause error) (Result[V], error) {
	// The clock decides, because a socket's deadline can end the call before the context's timer has fired.
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), grace)
		defer cancel()
	}
	value, err := fn(ctx, key, cause)
	if err != nil {
		return Result[V]{}, both(cause, err)
	}
	return Result[V]{Value: value, Cause: cause}, nil
}

// both returns an error that matches the call's and the fallback's, and tells each once.
func both(cause, err error) error {
	if errors.Is(err, cause) {
		return err
	}
	return fmt.Errorf("%w; fallback: %w", cause, err)
}
