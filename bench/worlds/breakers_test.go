package worlds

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

	"github.com/circuitbreaker/circuitbreaker"
)

// A breaker is asked about one call. It returns a permit or a refusal.
type breaker struct {
	allow func(*call) (permit, error)
	ours  *circuitbreaker.CircuitBreaker // nil for a peer
}

// A permit hears how its call goes.
type permit interface {
	answered()
	done(error)
}

type doneFunc func(error)

func (f doneFunc) answered()      {}
func (f doneFunc) done(err error) { f(err) }

type contender struct {
	name  string
	start func() breaker
	// A bubble starts in 2000, and go-zero's breaker works only after the real time at which the program started.
	needsPresent bool
}

var (
	ours = contender{name: "ours", start: startOurs}
	none = contender{name: "none", start: func() breaker { return breaker{allow: allowAll} }}

	contenders = []contender{
		ours,
		{name: "gobreaker", start: startGobreaker},
		{name: "failsafe", start: func() breaker { return viaFailsafe(fsbreaker.NewWithDefaults[struct{}]()) }},
		{name: "hystrix", start: func() breaker {
			return viaFailsafe(fsbreaker.NewBuilder[struct{}]().
				WithFailureRateThreshold(0.5, 20, 10*time.Second).WithDelay(5 * time.Second).WithSuccessThreshold(1).Build())
		}},
		{name: "aegis", start: startAegis},
		{name: "go-zero", start: startGoZero, needsPresent: true},
		{name: "limiter", start: startFailsafeLimiter},
		{name: "vegas", start: startVegas},
		none,
	}
)

func allowAll(*call) (permit, error) { return doneFunc(func(error) {}), nil }

type ourPermit struct{ *circuitbreaker.Permit }

func (p ourPermit) answered()      { p.Answered() }
func (p ourPermit) done(err error) { p.Done(err) }

func startOurs() breaker {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
	return breaker{ours: cb, allow: func(c *call) (permit, error) {
		if c.byDo {
			return c.play.runners.do(c, cb)
		}
		p, err := cb.Allow(c)
		return ourPermit{p}, err
	}}
}

func cancelled(err error) bool { return errors.Is(err, context.Canceled) }

// startGobreaker leaves cancelled calls out, which is what its IsExcluded is documented for.
func startGobreaker() breaker {
	cb := gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{IsExcluded: cancelled})
	return breaker{allow: func(*call) (permit, error) {
		done, err := cb.Allow()
		return doneFunc(done), err
	}}
}

func viaFailsafe(cb fsbreaker.CircuitBreaker[struct{}]) breaker {
	done := either(cb.RecordSuccess, cb.RecordFailure)
	return breaker{allow: func(*call) (permit, error) {
		if !cb.TryAcquirePermit() {
			return nil, fsbreaker.ErrOpen
		}
		return done, nil
	}}
}

func startAegis() breaker {
	cb := sre.NewBreaker()
	done := either(cb.MarkSuccess, cb.MarkFailed)
	return breaker{allow: func(*call) (permit, error) {
		err := cb.Allow()
		if err != nil {
			cb.MarkFailed() // its source asks for local refusals to be counted, and Kratos's middleware does so
		}
		return done, err
	}}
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
	return breaker{allow: func(*call) (permit, error) {
		promise, err := cb.Allow()
		return doneFunc(func(err error) {
			if err == nil || cancelled(err) {
				promise.Accept()
			} else {
				promise.Reject(err.Error())
			}
		}), err
	}}
}

// startFailsafeLimiter drops the calls whose context has ended and records the rest, as failsafe-go's executor does.
func startFailsafeLimiter() breaker {
	l := adaptivelimiter.NewWithDefaults[struct{}]()
	return breaker{allow: func(ctx *call) (permit, error) {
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
	}}
}

// startVegas follows the comments of core.Listener: a call that times out or is shed is a drop, and any other error
// is ignored.
func startVegas() breaker {
	// The limiter replaces the strategy's limit with its own.
	l, err := limiter.NewDefaultLimiterWithDefaults("", strategy.NewSimpleStrategy(1), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance)
	if err != nil {
		panic(err)
	}
	return breaker{allow: func(ctx *call) (permit, error) {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return nil, errRefused
		}
		return doneFunc(func(err error) {
			switch {
			case err == nil:
				listener.OnSuccess()
			case os.IsTimeout(err), errors.Is(err, errBusy):
				listener.OnDropped()
			default:
				listener.OnIgnore()
			}
		}), nil
	}}
}
