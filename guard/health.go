package guard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// ErrUnhealthy matches, with [errors.Is], the error of a health check that failed. So does the check's own error.
var ErrUnhealthy = errors.New("health check failed")

// A HealthCheck holds a breaker open while its upstream is known to be down, so that no user's call is spent as a
// probe.
//
// A failed check trips the breaker for Hold, and a passed one does nothing. So the breaker is never closed by a
// check: when the last hold runs out, because checks pass or because the checker has stopped, it is half-open and
// real calls decide. Checks are not counted as calls, and leave a forced breaker as it is.
type HealthCheck struct {
	// Check returns nil if the upstream is well. A panic in it is logged, and is a failure.
	Check func(context.Context) error
	// Interval is the pause between the end of one check and the start of the next. Default: 5 s.
	Interval time.Duration
	// Timeout is the deadline of Check's context. The check fails then even if Check does not return. Default: 2 s.
	Timeout time.Duration
	// Hold is how long a failed check keeps the breaker open. For Run it must be more than Interval + Timeout, so
	// that the next result comes first. Default: that sum and a margin of 1 s, or of Interval if that is less.
	Hold time.Duration
	// OnResult, if set, hears each result once the breaker has: nil, or an error that matches [ErrUnhealthy]. The
	// next check waits for it.
	OnResult func(error)
}

const (
	defaultInterval = 5 * time.Second
	defaultTimeout  = 2 * time.Second
	holdMargin      = time.Second
	longest         = 365 * 24 * time.Hour // keeps sums of the durations from overflowing
	// maxStuckChecks bounds the goroutines of a Check that ignores its context. At the limit, checks fail unrun.
	maxStuckChecks = 100
)

// Run checks at once and then after each Interval, until ctx ends, when it returns nil. An error names a field
// that is wrong, and comes before any check.
func (h HealthCheck) Run(ctx context.Context, cb *circuitbreaker.CircuitBreaker) error {
	c, err := newChecker(h, cb)
	if err != nil {
		return err
	}
	if gap := c.Interval + c.Timeout; c.Hold <= gap {
		return fmt.Errorf("guard: Hold is %v: it must be more than Interval + Timeout, %v, or calls get through between checks", c.Hold, gap)
	}
	for ctx.Err() == nil {
		_ = c.check(ctx) // the breaker and OnResult have heard
		select {
		case <-ctx.Done():
		case <-time.After(c.Interval):
		}
	}
	return nil
}

// Once makes one check, for a program that is itself run on a schedule. It returns nil if the check passed, and an
// error that matches [ErrUnhealthy] if it failed. Any other error is ctx's or names a field that is wrong, and the
// breaker is untouched.
func (h HealthCheck) Once(ctx context.Context, cb *circuitbreaker.CircuitBreaker) error {
	c, err := newChecker(h, cb)
	if err != nil {
		return err
	}
	return c.check(ctx)
}

func (h HealthCheck) validate() error {
	var missing error
	if h.Check == nil {
		missing = errors.New("guard: Check is nil")
	}
	return errors.Join(missing, inRange("Interval", h.Interval), inRange("Timeout", h.Timeout), inRange("Hold", h.Hold))
}

func inRange(field string, d time.Duration) error {
	if d < 0 || d > longest {
		return fmt.Errorf("guard: %s is %v: it must be neither negative nor over a year", field, d)
	}
	return nil
}

// A checker is a valid HealthCheck, with its defaults filled in.
type checker struct {
	HealthCheck
	target *circuitbreaker.CircuitBreaker
	limits *circuitbreaker.CircuitBreaker // never opens: it gives checks their timeout and their bound
}

func newChecker(h HealthCheck, target *circuitbreaker.CircuitBreaker) (*checker, error) {
	if target == nil {
		return nil, errors.New("guard: the breaker to hold open is nil")
	}
	if err := h.validate(); err != nil {
		return nil, err
	}
	h.Interval = cmp.Or(h.Interval, defaultInterval)
	h.Timeout = cmp.Or(h.Timeout, defaultTimeout)
	h.Hold = cmp.Or(h.Hold, h.Interval+h.Timeout+min(h.Interval, holdMargin))
	limits, err := circuitbreaker.New(circuitbreaker.Settings{
		Name:          target.Name(),
		Logger:        target.Settings().Logger,
		CallTimeout:   h.Timeout,
		MaxConcurrent: maxStuckChecks,
		ReadyToTrip:   func(circuitbreaker.Counts) bool { return false },
	})
	return &checker{HealthCheck: h, target: target, limits: limits}, err
}

func (c *checker) check(ctx context.Context) error {
	_, err := Go(ctx, c.limits, func(ctx context.Context) (struct{}, error) {
		if err := c.Check(ctx); err != nil {
			return struct{}{}, fmt.Errorf("%w: %w", ErrUnhealthy, err)
		}
		return struct{}{}, nil
	}).Wait(ctx)

	switch {
	case err == nil:
	case ctx.Err() != nil:
		return ctx.Err() // the checker was stopped, which says nothing about the upstream
	case errors.Is(err, ErrUnhealthy):
	case errors.Is(err, circuitbreaker.ErrMaxConcurrent):
		err = fmt.Errorf("%w: %d earlier checks have not returned", ErrUnhealthy, maxStuckChecks)
	default:
		err = fmt.Errorf("%w: %w", ErrUnhealthy, err)
	}
	if err != nil {
		c.target.Trip(c.Hold)
	}
	if c.OnResult != nil {
		c.OnResult(err)
	}
	return err
}
