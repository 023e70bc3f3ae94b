package guardbench

import (
	"context"
	"errors"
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
		b.Run(fmt.Sprint("revokes/", keys), func(b *testing.B) {
			notFound := guard.Final(errors.New("not found"))
			get := guard.Wrap(cb, func(context.Context, int) (int, error) { return 0, notFound }, guard.LastGood[int, int](keys, time.Hour))
			cycle(b, 2*keys, func(ctx context.Context, key int) (int, error) {
				value, _ := get(ctx, key)
				return value, nil
			})
		})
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
	// failsafe-go's Get cannot be given up, and neither can this wait.
	b.Run("guard-uninterrupted", func(b *testing.B) {
		cb := breaker()
		cycle(b, 1, func(ctx context.Context, key int) (int, error) {
			return guard.Go(ctx, cb, func(ctx context.Context) (int, error) { return echo(ctx, key) }).Wait(context.Background())
		})
	})
	// With no breaker and no future: what the goroutine, and a wait that can be given up, cost by themselves.
	b.Run("goroutine", func(b *testing.B) {
		cycle(b, 1, func(ctx context.Context, key int) (int, error) {
			done := make(chan struct{})
			go func() { close(done) }()
			select {
			case <-done:
				return key, nil
			case <-ctx.Done():
				return 0, ctx.Err()
			}
		})
	})
	b.Run("failsafe", func(b *testing.B) {
		executor := failsafe.With(fsbreaker.NewWithDefaults[int]())
		cycle(b, 1, func(ctx context.Context, key int) (int, error) {
			return executor.WithContext(ctx).GetAsync(func() (int, error) { return echo(ctx, key) }).Get()
		})
	})
}

func BenchmarkIfRefused(b *testing.B) {
	cb := breaker()
	cb.Trip(time.Hour)
	cycle(b, 1, guard.Wrap(cb, echo, guard.IfRefused(func(ctx context.Context, key int, _ error) (int, error) {
		return echo(ctx, key)
	})))
}

// BenchmarkFailover has every key but the last refuse. failsafe-go has no such call, so its users write the loop.
func BenchmarkFailover(b *testing.B) {
	for _, n := range []int{3, 30} {
		keys := names(n)
		ours, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
		if err != nil {
			b.Fatal(err)
		}
		var theirs []failsafe.Executor[int]
		for i, key := range keys {
			cb := fsbreaker.NewBuilder[int]().WithDelay(time.Hour).Build()
			if theirs = append(theirs, failsafe.With(cb)); i < n-1 {
				ours.Get(key).Trip(time.Hour)
				cb.Open()
			}
		}
		b.Run(fmt.Sprint(n, "/guard"), func(b *testing.B) {
			cycle(b, 1, func(ctx context.Context, key int) (int, error) {
				return guard.Failover(ctx, ours, keys, func(ctx context.Context, _ string) (int, error) { return echo(ctx, key) })
			})
		})
		b.Run(fmt.Sprint(n, "/failsafe"), func(b *testing.B) {
			cycle(b, 1, func(ctx context.Context, key int) (value int, err error) {
				for _, executor := range theirs {
					value, err = executor.WithContext(ctx).Get(func() (int, error) { return echo(ctx, key) })
					if !errors.Is(err, fsbreaker.ErrOpen) {
						break
					}
				}
				return value, err
			})
		})
	}
}

func names(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprint("upstream-", i)
	}
	return names
}
