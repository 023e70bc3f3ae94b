package porting

import (
	"context"
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"
)

type before struct {
	prices  *gobreaker.CircuitBreaker[string]
	exports *gobreaker.TwoStepCircuitBreaker[struct{}]
}

func newBefore(timeout time.Duration, report func(name, from, to string)) guard {
	settings := gobreaker.Settings{
		Name:         "prices",
		MaxRequests:  2,
		Interval:     time.Minute,
		BucketPeriod: time.Second,
		Timeout:      timeout,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			return c.TotalFailures >= 3 && c.TotalFailures >= c.TotalSuccesses
		},
		IsSuccessful: func(err error) bool { return err == nil || errors.Is(err, errNotFound) },
		IsExcluded:   func(err error) bool { return errors.Is(err, context.Canceled) },
		OnStateChange: func(name string, from, to gobreaker.State) {
			report(name, from.String(), to.String())
		},
	}
	prices := gobreaker.NewCircuitBreaker[string](settings)

	settings.Name = "exports"
	return before{prices, gobreaker.NewTwoStepCircuitBreaker[struct{}](settings)}
}

func (b before) price(ctx context.Context, fetch func(context.Context) (string, error)) (string, error) {
	return b.prices.Execute(func() (string, error) { return fetch(ctx) })
}

func (b before) export(ctx context.Context, stream func(context.Context) error) error {
	done, err := b.exports.Allow()
	if err != nil {
		return err
	}
	err = stream(ctx)
	done(err)
	return err
}

func (before) refused(err error) bool {
	return err == gobreaker.ErrOpenState || err == gobreaker.ErrTooManyRequests //nolint:errorlint // as its users write it
}
