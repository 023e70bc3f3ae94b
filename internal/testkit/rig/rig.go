// Package rig is what the tests of the root package share: a breaker with a record of its transitions, in virtual
// time, and short ways to call it and to check it.
package rig

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	. "github.com/circuitbreaker/circuitbreaker" //nolint:revive,staticcheck // the tests read as the manual does
)

// The errors of test calls.
var (
	ErrDown     = errors.New("down")
	ErrNotFound = errors.New("not found")
	ErrSkip     = errors.New("skip")
)

// ByName is a Classify that calls ErrNotFound a success, and ignores ErrSkip.
func ByName(err error) Outcome {
	return map[error]Outcome{ErrNotFound: Success, ErrSkip: Ignored}[err]
}

// A Rig is a breaker under test, with a record of its transitions.
type Rig struct {
	*CircuitBreaker
	T *testing.T

	mu     sync.Mutex
	events []Transition
}

// NewRig returns a Rig on a new breaker.
func NewRig(t *testing.T, s Settings) *Rig {
	r := &Rig{CircuitBreaker: MustNew(s), T: t}
	r.OnTransition(func(tr Transition) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, tr)
	})
	return r
}

// Bubble runs test on a new breaker in virtual time.
func Bubble(t *testing.T, s Settings, test func(*testing.T, *Rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, NewRig(t, s)) })
}

// Sleep also lets the timers that are due finish their work.
func Sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Heard returns the transitions so far.
func (r *Rig) Heard() []Transition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events
}

// Last returns the latest transition.
func (r *Rig) Last() Transition { return r.Heard()[len(r.Heard())-1] }

// Call makes a call that returns result, if it runs.
func (r *Rig) Call(result error) error {
	return r.Run(context.Background(), func(context.Context) error { return result })
}

// Calls makes n calls that must all run.
func (r *Rig) Calls(n int, result error) {
	r.T.Helper()
	for i := range n {
		if err := r.Call(result); !errors.Is(err, result) {
			r.T.Fatalf("call %d of %d returned %v, want %v", i+1, n, err, result)
		}
	}
}

// Admit begins a call that must be admitted.
func (r *Rig) Admit() *Permit { r.T.Helper(); return r.AdmitCtx(context.Background()) }

// AdmitCtx is Admit with a context.
func (r *Rig) AdmitCtx(ctx context.Context) *Permit {
	r.T.Helper()
	p, err := r.Allow(ctx)
	if err != nil {
		r.T.Fatalf("refused: %v", err)
	}
	return p
}

// Refused makes a call that must be refused, as kind.
func (r *Rig) Refused(kind error) { r.T.Helper(); _ = r.Refusal(kind) }

// Refusal is Refused, and returns the refusal.
func (r *Rig) Refusal(kind error) *RejectedError {
	r.T.Helper()
	err := r.Run(context.Background(), func(context.Context) error {
		r.T.Error("the call ran")
		return nil
	})
	var refusal *RejectedError
	if !errors.As(err, &refusal) || !errors.Is(err, kind) || !errors.Is(err, ErrRejected) || errors.Is(err, ErrOpenState) == errors.Is(err, ErrMaxConcurrent) {
		r.T.Fatalf("got %v, want a refusal that is only %v", err, kind)
	}
	return refusal
}

// Is checks the state.
func (r *Rig) Is(want State) {
	r.T.Helper()
	Equal(r.T, r.State(), want)
}

// Period returns what is left of the open period.
func (r *Rig) Period() time.Duration { return time.Until(r.Snapshot().RetryAt) }

// HalfOpen takes the breaker through an open period.
func (r *Rig) HalfOpen() {
	r.T.Helper()
	r.Trip(time.Second)
	Sleep(time.Second)
	r.Is(StateHalfOpen)
}

// Equal ends the test unless got is want.
func Equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateErrors(), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

// Between ends the test unless got is within the bounds.
func Between[T ~int | ~int64 | ~uint64 | ~float64](t *testing.T, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("got %v, want %v to %v", got, low, high)
	}
}

// HeapBytes returns the size of the live heap.
func HeapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// An Entrance is one way of making a call.
type Entrance struct {
	Name string
	Call func(context.Context, *CircuitBreaker, func() error) error
}

// Entrances are all the ways of making a call.
var Entrances = []Entrance{
	{"Do", func(ctx context.Context, cb *CircuitBreaker, fn func() error) error {
		_, err := Do(ctx, cb, func(context.Context) (int, error) { return 0, fn() })
		return err
	}},
	{"Run", func(ctx context.Context, cb *CircuitBreaker, fn func() error) error {
		return cb.Run(ctx, func(context.Context) error { return fn() })
	}},
	{"Allow", func(ctx context.Context, cb *CircuitBreaker, fn func() error) error {
		p, err := cb.Allow(ctx)
		if err != nil {
			return err
		}
		defer p.Fail(nil)
		err = fn()
		p.Done(err)
		return err
	}},
	{"Execute", func(_ context.Context, cb *CircuitBreaker, fn func() error) error {
		_, err := cb.Execute(func() (any, error) { return nil, fn() })
		return err
	}},
}

// WithContext are the Entrances that take a context.
var WithContext = Entrances[:3]

// Quiet is a logger that writes nothing.
var Quiet = slog.New(slog.DiscardHandler)

// Alone runs fn on a goroutine that it may end, and returns what it panicked with.
func Alone(fn func()) (panicked any) {
	done := make(chan any)
	go func() {
		defer func() { done <- recover() }()
		fn()
	}()
	return <-done
}
