package guard

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// A Future is the result of a call that [Go] started. Any number of goroutines may wait for it, or none.
type Future[T any] struct {
	done     chan struct{}
	resolved atomic.Bool
	value    T
	err      error
}

// Go asks cb at once and, if it admits the call, runs fn on a new goroutine. A refusal starts no goroutine, and its
// future is already done.
//
// With CallTimeout the future is done by then even if fn ignores its context, with an error that matches
// [context.DeadlineExceeded]. fn keeps its MaxConcurrent slot until it returns. A panic in fn counts as a failure,
// is logged to the breaker's Logger or else to [slog.Default], and becomes a [*PanicError].
//
// cb is nil for a function that is guarded already, such as one from [Wrap].
func Go[T any](ctx context.Context, cb *circuitbreaker.CircuitBreaker, fn func(context.Context) (T, error)) *Future[T] {
	f := &Future[T]{done: make(chan struct{})}
	if cb == nil {
		go f.run(ctx, job{}, fn)
		return f
	}
	permit, err := cb.Allow(ctx)
	if err != nil {
		f.fail(err)
		return f
	}
	j := job{cb: cb, permit: permit}
	if s := cb.Settings(); s.CallTimeout > 0 && !s.DryRun {
		limit := s.CallTimeout
		j.timer = time.AfterFunc(limit, func() {
			f.fail(fmt.Errorf("guard: no result within %v: %w", limit, context.DeadlineExceeded))
		})
	}
	go f.run(permit.Context(), j, fn)
	return f
}

// Done returns a channel that is closed once [Future.Wait] would not block.
func (f *Future[T]) Done() <-chan struct{} { return f.done }

// Wait returns the call's result, or ctx's error if ctx ends before there is one. That gives up only this wait:
// the call runs under the context that was given to [Go].
func (f *Future[T]) Wait(ctx context.Context) (value T, err error) {
	if ended := ctx.Done(); ended != nil { // a select costs a quarter of a whole future
		select {
		case <-f.done:
		case <-ended:
			if !f.resolved.Load() {
				return value, ctx.Err()
			}
		}
	}
	<-f.done
	return f.value, f.err
}

// run counts the call before anyone sees its result, and sets the result even if a hook ends the goroutine. It calls
// the breaker directly: each frame between them brings the new goroutine nearer to having its stack copied.
func (f *Future[T]) run(ctx context.Context, j job, fn func(context.Context) (T, error)) {
	var value T
	var err error
	defer func() {
		f.resolve(value, err)
		if j.timer != nil {
			j.timer.Stop() // last, so that a subscriber that blocks cannot hold a waiter past CallTimeout
		}
	}()
	returned := false
	defer func() {
		if !returned {
			crash := &PanicError{Value: recover(), Stack: debug.Stack()}
			err = crash
			j.report(crash)
		}
	}()
	value, err = fn(ctx)
	returned = true
	if j.permit != nil {
		j.permit.Done(err)
	}
}

func (f *Future[T]) resolve(value T, err error) {
	if !f.resolved.Swap(true) {
		f.value = value
		f.err = err
		close(f.done)
	}
}

func (f *Future[T]) fail(err error) {
	var zero T
	f.resolve(zero, err)
}

// A job is what a future's goroutine holds of its breaker. It is zero if there is none.
type job struct {
	cb     *circuitbreaker.CircuitBreaker
	permit *circuitbreaker.Permit
	timer  *time.Timer // nil without CallTimeout
}

// report logs a panic, and counts it as a failure.
func (j job) report(crash *PanicError) {
	var s circuitbreaker.Settings
	if j.cb != nil {
		s = j.cb.Settings()
		defer j.permit.Fail(crash)
	}
	defer func() { _ = recover() }() // a handler that panics too leaves nowhere to report to
	cmp.Or(s.Logger, slog.Default()).Error("guarded call panicked",
		"breaker", s.Name, "panic", crash.Value, "stack", string(crash.Stack))
}

// A PanicError is the error of a function that panicked, or called [runtime.Goexit], on a goroutine of this package.
type PanicError struct {
	Value any    // as given to panic; nil for Goexit
	Stack []byte // of the goroutine, at that moment. It is left out of the message, which may reach end users
}

func (e *PanicError) Error() string {
	if e.Value == nil {
		return "guard: the call ended its goroutine"
	}
	return fmt.Sprintf("guard: the call panicked: %v", e.Value)
}
