package corebench

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"time"

	resiliency "github.com/eapache/go-resiliency/breaker"
	"github.com/failsafe-go/failsafe-go"
	fsbreaker "github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/sony/gobreaker/v2"

	"github.com/circuitbreaker/circuitbreaker"
)

var errDown = errors.New("down")

// A loop makes n calls that return result, each through a closure that captures variables, as real callers' do.
// It returns how many of them ran.
type loop func(n int, result error) (ran int)

type contender struct {
	name string
	loop loop
}

func viaDo(cb *circuitbreaker.CircuitBreaker) loop {
	return func(n int, result error) (ran int) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		for i := range n {
			_, _ = circuitbreaker.Do(ctx, cb, func(context.Context) (int, error) { ran++; return i, result })
		}
		return ran
	}
}

func viaRun(cb *circuitbreaker.CircuitBreaker) loop {
	return func(n int, result error) (ran int) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		for range n {
			_ = cb.Run(ctx, func(context.Context) error { ran++; return result })
		}
		return ran
	}
}

func viaExecute(cb *circuitbreaker.CircuitBreaker) loop {
	return func(n int, result error) (ran int) {
		for range n {
			_, _ = cb.Execute(func() (any, error) { ran++; return nil, result })
		}
		return ran
	}
}

// viaAllow keeps the permit in its own function, or lets it escape to the heap as one that is handed to a stream does.
//
//go:noinline // in an inlined copy of this closure, Allow would not be inlined as it is in callers' code
func viaAllow(cb *circuitbreaker.CircuitBreaker, escape bool) loop {
	return func(n int, result error) (ran int) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		for range n {
			var p *circuitbreaker.Permit
			if escape {
				p, _ = allow(cb, ctx)
			} else {
				p, _ = cb.Allow(ctx)
			}
			if p != nil {
				ran++
				p.Done(result)
			}
		}
		return ran
	}
}

var allow = (*circuitbreaker.CircuitBreaker).Allow

func viaGobreaker(s gobreaker.Settings) loop {
	cb := gobreaker.NewCircuitBreaker[int](s)
	return func(n int, result error) (ran int) {
		for i := range n {
			_, _ = cb.Execute(func() (int, error) { ran++; return i, result })
		}
		return ran
	}
}

func viaGobreakerTwoStep() loop {
	cb := gobreaker.NewTwoStepCircuitBreaker[int](gobreaker.Settings{})
	return func(n int, result error) (ran int) {
		for range n {
			if done, err := cb.Allow(); err == nil {
				ran++
				done(result)
			}
		}
		return ran
	}
}

func viaFailsafe(policies ...failsafe.Policy[int]) loop {
	executor := failsafe.With(policies...)
	return func(n int, result error) (ran int) {
		for i := range n {
			_, _ = executor.Get(func() (int, error) { ran++; return i, result })
		}
		return ran
	}
}

func viaFailsafeBare(cb fsbreaker.CircuitBreaker[int]) loop {
	return func(n int, result error) (ran int) {
		for range n {
			if !cb.TryAcquirePermit() {
				continue
			}
			if ran++; result == nil {
				cb.RecordSuccess()
			} else {
				cb.RecordFailure()
			}
		}
		return ran
	}
}

func viaResiliency(threshold int) loop {
	cb := resiliency.New(threshold, 1, time.Hour)
	return func(n int, result error) (ran int) {
		for range n {
			_ = cb.Run(func() error { ran++; return result })
		}
		return ran
	}
}

func ours(s circuitbreaker.Settings) *circuitbreaker.CircuitBreaker { return circuitbreaker.MustNew(s) }

// race times each contender from the given number of goroutines, and checks that all calls ran, or none.
func race(b *testing.B, goroutines int, result error, wantRun bool, contenders []contender) {
	for _, c := range contenders {
		b.Run("lib="+c.name, func(b *testing.B) {
			b.ReportAllocs()
			var wg sync.WaitGroup
			for g := range goroutines {
				n := (b.N + g) / goroutines
				wg.Go(func() {
					if ran := c.loop(n, result); wantRun && ran != n || !wantRun && ran != 0 {
						b.Errorf("%d of %d calls ran", ran, n)
					}
				})
			}
			wg.Wait()
		})
	}
}

func healthy() []contender {
	return []contender{
		{"Do", viaDo(ours(circuitbreaker.Settings{}))},
		{"Run", viaRun(ours(circuitbreaker.Settings{}))},
		{"Execute", viaExecute(ours(circuitbreaker.Settings{}))},
		{"Allow", viaAllow(ours(circuitbreaker.Settings{}), false)},
		{"Allow-escaping", viaAllow(ours(circuitbreaker.Settings{}), true)},
		{"gobreaker", viaGobreaker(gobreaker.Settings{})},
		{"gobreaker-two-step", viaGobreakerTwoStep()},
		{"failsafe", viaFailsafe(fsbreaker.NewWithDefaults[int]())},
		{"failsafe-bare", viaFailsafeBare(fsbreaker.NewWithDefaults[int]())},
		{"resiliency", viaResiliency(6)},
	}
}

func BenchmarkPass(b *testing.B) { race(b, 1, nil, true, healthy()) }

func BenchmarkPass8(b *testing.B) { race(b, 8, nil, true, healthy()) }

func BenchmarkRefuse(b *testing.B) {
	contenders := []contender{
		{"Do", viaDo(ours(circuitbreaker.Settings{OpenTimeout: time.Hour}))},
		{"gobreaker", viaGobreaker(gobreaker.Settings{Timeout: time.Hour})},
		{"failsafe", viaFailsafe(fsbreaker.NewBuilder[int]().WithDelay(time.Hour).Build())},
		{"failsafe-bare", viaFailsafeBare(fsbreaker.NewBuilder[int]().WithDelay(time.Hour).Build())},
		{"resiliency", viaResiliency(6)},
	}
	for _, c := range contenders {
		c.loop(6, errDown)
	}
	// In an open period's last second every refusal reads the clock. This one is kept there.
	ending := ours(circuitbreaker.Settings{})
	race(b, 1, nil, false, append(contenders, contender{"Do-last-second", func(n int, result error) (ran int) {
		for ; n > 0; n -= 100_000 {
			ending.Trip(time.Second)
			ran += viaDo(ending)(min(n, 100_000), result)
		}
		return ran
	}}))
}

func BenchmarkFail(b *testing.B) {
	race(b, 1, errDown, true, []contender{
		{"Do", viaDo(ours(circuitbreaker.Settings{ConsecutiveFailures: math.MaxInt}))},
		{"gobreaker", viaGobreaker(gobreaker.Settings{ReadyToTrip: func(gobreaker.Counts) bool { return false }})},
		{"resiliency", viaResiliency(math.MaxInt)},
	})
}

func BenchmarkFailureRate(b *testing.B) {
	hystrix := func() fsbreaker.CircuitBreaker[int] {
		return fsbreaker.NewBuilder[int]().WithFailureRateThreshold(0.5, 20, 10*time.Second).Build()
	}
	race(b, 1, nil, true, []contender{
		{"Do", viaDo(ours(circuitbreaker.Settings{FailureRate: 0.5}))},
		{"gobreaker", viaGobreaker(gobreaker.Settings{Interval: 10 * time.Second, BucketPeriod: time.Second})},
		{"failsafe", viaFailsafe(hystrix())},
		{"failsafe-bare", viaFailsafeBare(hystrix())},
	})
}

func BenchmarkCallTimeout(b *testing.B) {
	race(b, 1, nil, true, []contender{
		{"Do", viaDo(ours(circuitbreaker.Settings{CallTimeout: time.Minute}))},
		{"failsafe", viaFailsafe(fsbreaker.NewWithDefaults[int](), timeout.New[int](time.Minute))},
	})
}

// BenchmarkCallTimeoutWatched is for a function that selects on its context, as one that does I/O does.
func BenchmarkCallTimeoutWatched(b *testing.B) {
	watch := func(ctx context.Context) (int, error) {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		default:
			return 1, nil
		}
	}
	cb := ours(circuitbreaker.Settings{CallTimeout: time.Minute})
	executor := failsafe.With(fsbreaker.NewWithDefaults[int](), timeout.New[int](time.Minute))
	for name, call := range map[string]func(context.Context) (int, error){
		"Do": func(ctx context.Context) (int, error) { return circuitbreaker.Do(ctx, cb, watch) },
		"failsafe": func(ctx context.Context) (int, error) {
			return executor.WithContext(ctx).GetWithExecution(func(e failsafe.Execution[int]) (int, error) { return watch(e.Context()) })
		},
	} {
		b.Run("lib="+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := call(b.Context()); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
