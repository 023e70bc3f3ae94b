package guard

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// A Fallback stands in for a call that was refused or failed. Make one with [Default], [Func], [IfRefused] or
// [LastGood].
type Fallback[K, V any] interface {
	// serve returns a value and the zero failure, or else a failure whose error matches that of f.
	serve(ctx context.Context, key K, f failure) (Result[V], failure)
}

// A failure is why a call has no value so far.
type failure struct {
	err error
	// unsent means that the breaker refused the call and none of the user's functions has run. It is never inferred
	// from an error, since a function can send one request and then return the refusal of its next.
	unsent bool
}

// Default returns a fallback that always gives value. Name the key's type: Default[string](0.0).
func Default[K, V any](value V) Fallback[K, V] { return constant[K, V]{value} }

type constant[K, V any] struct{ value V }

func (c constant[K, V]) serve(_ context.Context, _ K, f failure) (Result[V], failure) {
	return Result[V]{Value: c.value, Cause: f.err}, failure{}
}

// Func returns a fallback that calls fn with the caller's context, even if its deadline has passed. cause is the
// refusal or the failure, with the errors of earlier fallbacks. To pass, fn returns cause.
//
// A call that failed may still have taken effect. If it must not take effect twice, use [IfRefused].
func Func[K, V any](fn func(ctx context.Context, key K, cause error) (V, error)) Fallback[K, V] {
	if fn == nil {
		panic("guard: the fallback function is nil")
	}
	return function[K, V](fn)
}

type function[K, V any] func(context.Context, K, error) (V, error)

func (fn function[K, V]) serve(ctx context.Context, key K, f failure) (Result[V], failure) {
	// A socket's deadline can end the call just before the context's timer fires. fn must not start in that gap.
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && time.Until(deadline) <= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
	}
	value, err := fn(ctx, key, f.err)
	if err == nil {
		return Result[V]{Value: value, Cause: f.err}, failure{}
	}
	if !matches(err, f.err) {
		err = fmt.Errorf("%w; fallback: %w", f.err, err)
	}
	return Result[V]{}, failure{err: err}
}

// IfRefused is [Func] for a call that must not take effect twice, such as a payment. fn runs only if nothing can have
// been sent: the breaker given to [Wrap] refused the call, and no earlier fallback function has run.
//
// A refusal by a breaker inside the guarded function does not count, because it can come after a request, a redirect
// or a retry was sent. So Wrap panics if it is given this fallback and no breaker. For more than two upstreams, use
// [Failover].
func IfRefused[K, V any](fn func(ctx context.Context, key K, cause error) (V, error)) Fallback[K, V] {
	return ifRefused[K, V]{Func(fn)}
}

type ifRefused[K, V any] struct{ fn Fallback[K, V] }

func (r ifRefused[K, V]) serve(ctx context.Context, key K, f failure) (Result[V], failure) {
	if !f.unsent {
		return Result[V]{}, f
	}
	return r.fn.serve(ctx, key, f)
}

// matches is [errors.Is] for users' errors, whose methods may panic, as those of a nil pointer do.
func matches(err, target error) bool {
	defer func() { _ = recover() }()
	return errors.Is(err, target)
}
