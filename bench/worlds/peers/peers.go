// Package peers sets up other breakers and limiters for the simulations, each as its documentation advises.
package peers

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	fsbreaker "github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/go-kratos/aegis/circuitbreaker/sre"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"github.com/sony/gobreaker/v2"
	zerobreaker "github.com/zeromicro/go-zero/core/breaker"
	"github.com/zeromicro/go-zero/core/stat"
)

// A Breaker is asked about one call. It returns a function to report the call's end to, or a refusal.
type Breaker func(context.Context) (done func(error), refusal error)

// A Peer is one library, in one set-up.
type Peer struct {
	Key   string // for flags
	Name  string
	Start func() Breaker
	// NeedsPresent is set if it works only after the real time at which the program started. A bubble starts in 2000.
	NeedsPresent bool
}

// All lists the peers.
var All = []Peer{
	{Key: "gobreaker", Name: "gobreaker", Start: startGobreaker},
	{Key: "failsafe", Name: "failsafe-go", Start: startFailsafe},
	{Key: "hystrix", Name: "failsafe-go as Hystrix", Start: startHystrix},
	{Key: "aegis", Name: "aegis", Start: startAegis},
	{Key: "go-zero", Name: "go-zero", Start: startGoZero, NeedsPresent: true},
	{Key: "limiter", Name: "failsafe-go limiter", Start: startFailsafeLimiter},
	{Key: "vegas", Name: "Vegas limit", Start: startVegas},
}

// ErrBusy is the error of a call that the upstream has shed.
var ErrBusy = errors.New("too busy")

var errLimit = errors.New("at the limit")

func startFailsafe() Breaker { return viaFailsafe(fsbreaker.NewWithDefaults[struct{}]()) }

func startHystrix() Breaker {
	return viaFailsafe(fsbreaker.NewBuilder[struct{}]().
		WithFailureRateThreshold(0.5, 20, 10*time.Second).WithDelay(5 * time.Second).WithSuccessThreshold(1).Build())
}

func cancelled(err error) bool { return errors.Is(err, context.Canceled) }

// startGobreaker leaves cancelled calls out, which is what its IsExcluded is documented for.
func startGobreaker() Breaker {
	cb := gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{IsExcluded: cancelled})
	return func(context.Context) (func(error), error) {
		done, err := cb.Allow()
		return done, err
	}
}

func viaFailsafe(cb fsbreaker.CircuitBreaker[struct{}]) Breaker {
	done := either(cb.RecordSuccess, cb.RecordFailure)
	return func(context.Context) (func(error), error) {
		if !cb.TryAcquirePermit() {
			return nil, fsbreaker.ErrOpen
		}
		return done, nil
	}
}

func startAegis() Breaker {
	cb := sre.NewBreaker()
	done := either(cb.MarkSuccess, cb.MarkFailed)
	return func(context.Context) (func(error), error) {
		err := cb.Allow()
		if err != nil {
			cb.MarkFailed() // its source asks for local refusals to be counted, and Kratos's middleware does so
		}
		return done, err
	}
}

func either(success, failure func()) func(error) {
	return func(err error) {
		if err == nil {
			success()
		} else {
			failure()
		}
	}
}

// Keep go-zero's alerts and usage statistics out of the tables.
func init() {
	stat.SetReporter(nil)
	stat.DisableLog()
}

// startGoZero accepts cancelled calls, as go-zero's own HTTP and gRPC clients do.
func startGoZero() Breaker {
	cb := zerobreaker.NewBreaker()
	return func(context.Context) (func(error), error) {
		promise, err := cb.Allow()
		return func(err error) {
			if err == nil || cancelled(err) {
				promise.Accept()
			} else {
				promise.Reject(err.Error())
			}
		}, err
	}
}

// startFailsafeLimiter drops the calls whose context has ended and records the rest, as failsafe-go's executor does.
func startFailsafeLimiter() Breaker {
	l := adaptivelimiter.NewWithDefaults[struct{}]()
	return func(ctx context.Context) (func(error), error) {
		p, ok := l.TryAcquirePermit()
		if !ok {
			return nil, adaptivelimiter.ErrExceeded
		}
		return func(error) {
			if ctx.Err() != nil {
				p.Drop()
			} else {
				p.Record()
			}
		}, nil
	}
}

// startVegas follows the comments of core.Listener: a call that times out or is shed is a drop, and any other error
// is ignored.
func startVegas() Breaker {
	// The limiter replaces the strategy's limit with its own.
	l, err := limiter.NewDefaultLimiterWithDefaults("", strategy.NewSimpleStrategy(1), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	if err != nil {
		panic(err)
	}
	return func(ctx context.Context) (func(error), error) {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return nil, errLimit
		}
		return func(err error) {
			switch {
			case err == nil:
				listener.OnSuccess()
			case os.IsTimeout(err), errors.Is(err, ErrBusy):
				listener.OnDropped()
			default:
				listener.OnIgnore()
			}
		}, nil
	}
}
