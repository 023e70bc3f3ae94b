package coretest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

// TestAlwaysClosesAgain mixes callers of every kind with trouble of every kind. Once the upstream is well, each kind
// of caller must be served.
func TestAlwaysClosesAgain(t *testing.T) {
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, Settings{}, func(t *testing.T, w *world) {
				rng := rand.New(rand.NewPCG(seed, 0))
				w.rng = rng
				usual := []time.Duration{ms, 50 * ms, 800 * ms}[rng.IntN(3)]
				var trouble atomic.Pointer[job]
				call := w.calling(func(ctx context.Context) error {
					if j := trouble.Load(); j != nil {
						return (*j)(ctx)
					}
					return takes(usual, nil)(ctx)
				})
				shape := []job{
					call, w.calling(call), inParallel(2+rng.IntN(8), call), w.calling(inParallel(3, call)),
					func(ctx context.Context) error { return w.Run(ctx, func(context.Context) error { return call(ctx) }) },
				}[rng.IntN(5)]
				j := []job{within(2*time.Second, shape), cancelledAfter(3*time.Second, shape), shape}[rng.IntN(3)]
				rate := []float64{1, 3, 10}[rng.IntN(3)]

				w.offer(rate, time.Duration(rng.IntN(2))*20*time.Second, j)
				switch rng.IntN(5) {
				case 0:
					w.retrying(w.calling(takes(50*ms, ErrDown)), true)
				case 1:
					w.beside(rate, within(usual/10, call))
				case 2:
					w.beside(rate, cancelledAfter(usual/10, call))
				}
				trouble.Store(&[]job{takes(ms, ErrDown), hangs, takes(ms, retryAfter(10*time.Second)), server(always(time.Second))}[rng.IntN(4)])
				w.Trip(0)
				w.offer(rate, time.Duration(1+rng.IntN(40))*time.Second, j)

				trouble.Store(nil)
				for waited := 0; w.State() != StateClosed || !errors.Is(j(w.ctx), nil); waited++ {
					if waited == 180 {
						t.Fatalf("three minutes after the recovery, at %v calls a second of %v: %+v\n%v", rate, usual, w.Snapshot(), w.Last().Err)
					}
					w.offer(rate, time.Second, j)
				}
			})
		})
	}
}
