package outagesim

import (
	"context"
	"errors"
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

	"github.com/circuitbreaker/circuitbreaker"
)

// A breaker is asked about one call. It returns a permit or a refusal.
type breaker func(context.Context) (permit, error)

// A permit hears how its call ended. Only ours have more methods.
type permit interface{ Done(error) }

type doneFunc func(error)

func (f doneFunc) Done(err error) { f(err) }

// errRefused stands in for the refusal of a peer that returns none.
var errRefused = errors.New("refused")

type contender struct {
	key   string // for -contenders
	name  string
	peer  bool
	start func() breaker
}

var (
	ours = contender{key: "ours", name: "circuitbreaker", start: func() breaker {
		return viaOurs(circuitbreaker.MustNew(circuitbreaker.Settings{}))
	}}
	released = contender{key: "released", name: "released defaults", start: func() breaker {
		return viaOurs(circuitbreaker.MustNew(circuitbreaker.Settings{ConsecutiveFailures: 6, MaxProbes: 1}))
	}}
	sony    = contender{key: "gobreaker", name: "gobreaker", peer: true, start: startGobreaker}
	hystrix = contender{key: "hystrix", name: "failsafe-go as Hystrix", peer: true, start: func() breaker {
		return viaFailsafe(fsbreaker.NewBuilder[struct{}]().
			WithFailureRateThreshold(0.5, 20, 10*time.Second).WithDelay(5 * time.Second).WithSuccessThreshold(1).Build())
	}}
	fsLimiter = contender{key: "limiter", name: "failsafe-go limiter", peer: true, start: startFailsafeLimiter}
	none      = contender{key: "none", name: "no breaker", start: func() breaker {
		return func(context.Context) (permit, error) { return doneFunc(func(error) {}), nil }
	}}

	contenders = []contender{
		ours,
		released,
		sony,
		{key: "failsafe", name: "failsafe-go", peer: true, start: func() breaker {
			return viaFailsafe(fsbreaker.NewWithDefaults[struct{}]())
		}},
		hystrix,
		{key: "aegis", name: "aegis", peer: true, start: startAegis},
		{key: "go-zero", name: "go-zero", peer: true, start: startGoZero},
		fsLimiter,
		{key: "vegas", name: "Vegas limit", peer: true, start: startVegas},
		none,
	}
)

type ourPermit struct{ *circuitbreaker.Permit }

func (p ourPermit) Done(err error) { p.Permit.Done(err) }

func viaOurs(cb *circuitbreaker.CircuitBreaker) breaker {
	return func(ctx context.Context) (permit, error) {
		p, err := cb.Allow(ctx)
		return ourPermit{p}, err
	}
}

func cancelled(err error) bool { return errors.Is(err, context.Canceled) }

// startGobreaker leaves cancelled calls out, which is what its IsExcluded is documented for.
func startGobreaker() breaker {
	cb := gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{IsExcluded: cancelled})
	return func(context.Context) (permit, error) {
		done, err := cb.Allow()
		return doneFunc(done), err
	}
}

func viaFailsafe(cb fsbreaker.CircuitBreaker[struct{}]) breaker {
	done := either(cb.RecordSuccess, cb.RecordFailure)
	return func(context.Context) (permit, error) {
		if !cb.TryAcquirePermit() {
			return nil, fsbreaker.ErrOpen
		}
		return done, nil
	}
}

func startAegis() breaker {
	cb := sre.NewBreaker()
	done := either(cb.MarkSuccess, cb.MarkFailed)
	return func(context.Context) (permit, error) {
		err := cb.Allow()
		if err != nil {
			cb.MarkFailed() // its source asks for local refusals to be counted, and Kratos's middleware does so
		}
		return done, err
	}
}

func either(success, failure func()) doneFunc {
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
func startGoZero() breaker {
	cb := zerobreaker.NewBreaker()
	return func(context.Context) (permit, error) {
		promise, err := cb.Allow()
		return doneFunc(func(err error) {
			if err == nil || cancelled(err) {
				promise.Accept()
			} else {
				promise.Reject(err.Error())
			}
		}), err
	}
}

// startFailsafeLimiter drops the calls whose context has ended and records the rest, as failsafe-go's executor does.
func startFailsafeLimiter() breaker {
	l := adaptivelimiter.NewWithDefaults[struct{}]()
	return func(ctx context.Context) (permit, error) {
		p, ok := l.TryAcquirePermit()
		if !ok {
			return nil, adaptivelimiter.ErrExceeded
		}
		return doneFunc(func(error) {
			if ctx.Err() != nil {
				p.Drop()
			} else {
				p.Record()
			}
		}), nil
	}
}

// startVegas follows the comments of core.Listener: a call that times out or is shed is a drop, and any other error
// is ignored.
func startVegas() breaker {
	// The limiter replaces the strategy's limit with its own.
	l, err := limiter.NewDefaultLimiterWithDefaults("", strategy.NewSimpleStrategy(1), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	if err != nil {
		panic(err)
	}
	return func(ctx context.Context) (permit, error) {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return nil, errRefused
		}
		return doneFunc(func(err error) {
			switch {
			case err == nil:
				listener.OnSuccess()
			case errors.Is(err, context.DeadlineExceeded), errors.Is(err, errBusy):
				listener.OnDropped()
			default:
				listener.OnIgnore()
			}
		}), nil
	}
}
