package guardbench

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// BenchmarkBalance has keys that have never failed, keys that have each failed once, and keys of which half refuse.
func BenchmarkBalance(b *testing.B) {
	for _, n := range []int{5, 50} {
		for _, c := range []struct {
			name    string
			prepare func(i int, cb *circuitbreaker.CircuitBreaker)
		}{
			{"well", func(int, *circuitbreaker.CircuitBreaker) {}},
			{"failed", func(_ int, cb *circuitbreaker.CircuitBreaker) {
				_ = cb.Run(b.Context(), func(context.Context) error { return errors.New("down") })
			}},
			{"half-refuse", func(i int, cb *circuitbreaker.CircuitBreaker) {
				if i%2 == 1 {
					cb.ForceOpen()
				}
			}},
		} {
			group, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
			if err != nil {
				b.Fatal(err)
			}
			keys := names(n)
			for i, key := range keys {
				c.prepare(i, group.Get(key))
			}
			call := func(ctx context.Context, key int) (int, error) {
				return guard.Balance(ctx, group, keys, func(ctx context.Context, _ string) (int, error) { return echo(ctx, key) })
			}
			b.Run(fmt.Sprint(n, "/", c.name), func(b *testing.B) { cycle(b, 1, call) })
			b.Run(fmt.Sprint(n, "/", c.name, "/parallel"), func(b *testing.B) {
				ctx := b.Context()
				b.RunParallel(func(pb *testing.PB) {
					for pb.Next() {
						_, _ = call(ctx, 0)
					}
				})
			})
		}
	}
}
