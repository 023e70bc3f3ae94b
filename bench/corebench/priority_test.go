package corebench

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/priority"
	"github.com/failsafe-go/failsafe-go/retrypolicy"

	"github.com/circuitbreaker/circuitbreaker"
)

func pass(context.Context) error { return nil }

// each times fn, which must always return an error that matches want.
func each(b *testing.B, want error, fn func() error) {
	b.ReportAllocs()
	for b.Loop() {
		if err := fn(); !errors.Is(err, want) {
			b.Fatalf("got %v, want %v", err, want)
		}
	}
}

// BenchmarkWithPriority times the marking of a context, and a healthy call under one that is marked.
func BenchmarkWithPriority(b *testing.B) {
	var ctx context.Context
	b.Run("mark/ours", func(b *testing.B) {
		each(b, nil, func() error {
			ctx = circuitbreaker.WithPriority(context.Background(), circuitbreaker.PriorityBackground)
			return nil
		})
	})
	b.Run("mark/failsafe", func(b *testing.B) {
		each(b, nil, func() error {
			ctx = priority.ContextWithPriority(context.Background(), priority.Low)
			return nil
		})
	})
	b.Run("healthy/ours", func(b *testing.B) {
		cb := ours(circuitbreaker.Settings{})
		ctx = circuitbreaker.WithPriority(b.Context(), circuitbreaker.PriorityBackground)
		each(b, nil, func() error { return cb.Run(ctx, pass) })
	})
}

// BenchmarkRetryBudget times ten calls, of which one fails and is retried. Ours has the retry loop of its caller, and
// failsafe-go has its retry policy and budget, with no breaker.
func BenchmarkRetryBudget(b *testing.B) {
	tries := 0
	upstream := func() error {
		tries++
		if tries%11 == 0 {
			return errDown
		}
		return nil
	}
	tenOf := func(call func() error) func() error {
		return func() error {
			for range 10 {
				if err := call(); err != nil {
					return err
				}
			}
			return nil
		}
	}
	b.Run("ours", func(b *testing.B) {
		cb, ctx := ours(circuitbreaker.Settings{}), b.Context()
		try := func(context.Context) error { return upstream() }
		each(b, nil, tenOf(func() error {
			if cb.Run(ctx, try) == nil {
				return nil
			}
			return cb.Run(circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityRetry), try)
		}))
	})
	b.Run("failsafe", func(b *testing.B) {
		executor := failsafe.With(retrypolicy.NewBuilder[any]().WithBudget(budget.New()).Build()).WithContext(b.Context())
		each(b, nil, tenOf(func() error { return executor.Run(upstream) }))
	})
}

// BenchmarkRetryOverBudget times retries that nothing has earned. All but a few a second are refused.
func BenchmarkRetryOverBudget(b *testing.B) {
	cb := ours(circuitbreaker.Settings{ConsecutiveFailures: 1e6})
	ctx := circuitbreaker.WithPriority(b.Context(), circuitbreaker.PriorityRetry)
	b.ReportAllocs()
	for b.Loop() {
		_ = cb.Run(ctx, func(context.Context) error { return errDown })
	}
	b.ReportMetric(float64(cb.Counts().Rejected)/float64(b.N), "refused/op")
}

// BenchmarkBackground times a call of low priority that a limit admits, and one that it refuses. failsafe-go's limiter is
// asked directly, which is quicker than through an executor.
func BenchmarkBackground(b *testing.B) {
	background := circuitbreaker.WithPriority(b.Context(), circuitbreaker.PriorityBackground)
	low := priority.ContextWithPriority(b.Context(), priority.Low)
	for _, c := range []struct {
		name         string
		full         bool
		ours, theirs error
	}{
		{name: "admitted"},
		{"refused", true, circuitbreaker.ErrLimited, adaptivelimiter.ErrExceeded},
	} {
		b.Run(c.name+"/ours", func(b *testing.B) {
			cb := limited(b)
			for admitted := c.full; admitted; {
				_, err := cb.Allow(b.Context())
				admitted = err == nil
			}
			each(b, c.ours, func() error { return cb.Run(background, pass) })
			if cb.Snapshot().Limit == 0 {
				b.Error("the limit did not hold")
			}
		})
		b.Run(c.name+"/failsafe", func(b *testing.B) {
			limiter := adaptivelimiter.NewBuilder[any]().WithLimits(1, 1, 1).WithQueueing(1, 1).BuildPrioritized(adaptivelimiter.NewPrioritizer())
			if c.full { // it refuses once its one place and its queue of one are taken
				_, _ = limiter.AcquirePermit(low)
				go func() { _, _ = limiter.AcquirePermit(low) }()
				for limiter.Queued() == 0 {
					runtime.Gosched()
				}
			}
			each(b, c.theirs, func() error {
				permit, err := limiter.AcquirePermit(low)
				if err == nil {
					permit.Record()
				}
				return err
			})
		})
	}
}
