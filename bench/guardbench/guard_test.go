package guardbench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbreaker "github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/fallback"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

type lookup = func(context.Context, int) (int, error)

func echo(_ context.Context, key int) (int, error) { return key, nil }

func breaker() *circuitbreaker.CircuitBreaker {
	return circuitbreaker.MustNew(circuitbreaker.Settings{})
}

// cycle asks get for each of the keys in turn.
func cycle(b *testing.B, keys int, get lookup) {
	b.ReportAllocs()
	ctx := b.Context()
	for i := 0; b.Loop(); i++ {
		if _, err := get(ctx, i%keys); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkWrap(b *testing.B) {
	b.Run("alone", func(b *testing.B) { cycle(b, 1, guard.Wrap(breaker(), echo)) })
	for _, path := range []string{"passes", "refused"} {
		ours, theirs := breaker(), fsbreaker.NewBuilder[int]().WithDelay(time.Hour).Build()
		if path == "refused" {
			ours.Trip(time.Hour)
			theirs.Open()
		}
		b.Run("default/"+path+"/guard", func(b *testing.B) { cycle(b, 1, guard.Wrap(ours, echo, guard.Default[int](0))) })
		b.Run("default/"+path+"/failsafe", func(b *testing.B) {
			executor := failsafe.With(fallback.NewWithResult(0), theirs)
			cycle(b, 1, func(ctx context.Context, key int) (int, error) {
				return executor.WithContext(ctx).Get(func() (int, error) { return echo(ctx, key) })
			})
		})
	}
}

func BenchmarkLastGood(b *testing.B) {
	for _, keys := range []int{1000, 10_000} {
		cb := breaker()
		get := guard.Wrap(cb, echo, guard.LastGood[int, int](keys, time.Hour))
		b.Run(fmt.Sprint("stores/", keys), func(b *testing.B) { cycle(b, keys, get) })
		b.Run(fmt.Sprint("evicts/", keys), func(b *testing.B) { cycle(b, 2*keys, get) })
		b.Run(fmt.Sprint("parallel/", keys), func(b *testing.B) {
			ctx := b.Context()
			b.RunParallel(func(pb *testing.PB) {
				for i := 0; pb.Next(); i++ {
					_, _ = get(ctx, i%keys)
				}
			})
		})
		b.Run(fmt.Sprint("serves/", keys), func(b *testing.B) {
			cb.Reset()
			for key := range keys {
				_, _ = get(b.Context(), key)
			}
			cb.Trip(time.Hour)
			cycle(b, keys, get)
		})
	}
}

func BenchmarkFuture(b *testing.B) {
	b.Run("guard", func(b *testing.B) {
		cb := breaker()
		cycle(b, 1, func(ctx context.Context, key int) (int, error) {
			return guard.Go(ctx, cb, func(ctx context.Context) (int, error) { return echo(ctx, key) }).Wait(ctx)
		})
	})
	b.Run("failsafe", func(b *testing.B) {
		executor := failsafe.With(fsbreaker.NewWithDefaults[int]())
		cycle(b, 1, func(ctx context.Context, key int) (int, error) {
			return executor.WithContext(ctx).GetAsync(func() (int, error) { return echo(ctx, key) }).Get()
		})
	})
}
