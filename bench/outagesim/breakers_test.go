package outagesim

import (
	"context"
	"errors"
	"time"

	fsbreaker "github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/go-kratos/aegis/circuitbreaker/sre"
	"github.com/sony/gobreaker/v2"

	"github.com/circuitbreaker/circuitbreaker"
)

var errDown = errors.New("down")

// An allowFunc asks a breaker about one call. It returns nil for a refusal, or the way to report the result.
type allowFunc func() (done func(error))

type contender struct {
	name  string
	start func() allowFunc
}

// The first contender is ours, the last is no breaker, and those between are the peers.
var contenders = []contender{
	{"circuitbreaker", func() allowFunc {
		cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
		return func() func(error) {
			p, err := cb.Allow(context.Background())
			if err != nil {
				return nil
			}
			return func(err error) { p.Done(err) }
		}
	}},
	{"gobreaker", func() allowFunc {
		cb := gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{})
		return func() func(error) {
			done, _ := cb.Allow()
			return done
		}
	}},
	{"failsafe-go", func() allowFunc { return viaFailsafe(fsbreaker.NewWithDefaults[struct{}]()) }},
	{"failsafe-go as Hystrix", func() allowFunc {
		return viaFailsafe(fsbreaker.NewBuilder[struct{}]().
			WithFailureRateThreshold(0.5, 20, 10*time.Second).WithDelay(5 * time.Second).WithSuccessThreshold(1).Build())
	}},
	{"aegis", func() allowFunc {
		cb := sre.NewBreaker()
		return func() func(error) {
			if cb.Allow() != nil {
				cb.MarkFailed() // its source asks for local refusals to be counted, and Kratos's middleware does so
				return nil
			}
			return either(cb.MarkSuccess, cb.MarkFailed)
		}
	}},
	{"no breaker", func() allowFunc { return func() func(error) { return func(error) {} } }},
}

func viaFailsafe(cb fsbreaker.CircuitBreaker[struct{}]) allowFunc {
	return func() func(error) {
		if !cb.TryAcquirePermit() {
			return nil
		}
		return either(cb.RecordSuccess, cb.RecordFailure)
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
