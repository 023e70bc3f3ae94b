package porting

import (
	"context"
	"errors"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

type after struct {
	prices, exports *circuitbreaker.CircuitBreaker
}

func newAfter(timeout time.Duration, report func(name, from, to string)) guard {
	settings := circuitbreaker.Settings{
		Name:           "prices",
		MaxProbes:      2,
		ProbeSuccesses: 2,
		Window:         time.Minute,
		OpenTimeout:    timeout,
		ReadyToTrip: func(c circuitbreaker.Counts) bool {
			return c.Failures >= 3 && c.Failures >= c.Successes
		},
		Classify: func(err error) circuitbreaker.Outcome {
			if errors.Is(err, errNotFound) {
				return circuitbreaker.Success
			}
			return circuitbreaker.Failure
		},
	}
	onChange := func(t circuitbreaker.Transition) { report(t.Name, t.From.String(), t.To.String()) }
	prices := circuitbreaker.MustNew(settings)
	prices.OnTransition(onChange)

	settings.Name = "exports"
	exports := circuitbreaker.MustNew(settings)
	exports.OnTransition(onChange)
	return after{prices, exports}
}

func (a after) price(ctx context.Context, fetch func(context.Context) (string, error)) (string, error) {
	return circuitbreaker.Do(ctx, a.prices, fetch)
}

func (a after) export(ctx context.Context, stream func(context.Context) error) error {
	permit, err := a.exports.Allow(ctx)
	if err != nil {
		return err
	}
	err = stream(permit.Context())
	permit.Done(err)
	return err
}

func (after) refused(err error) bool { return errors.Is(err, circuitbreaker.ErrOpenState) }
