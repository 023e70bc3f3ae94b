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
// A failed check trips the breaker for Hold, unless real calls show that the upstream works: see [HealthCheck.Run].
// A passed one does nothing. So the breaker is never closed by a check: when the last hold runs out, because checks
// pass or because the checker has stopped, it is half-open and real calls decide. Checks leave a forced breaker as it
// is. The check's error is the cause of the trip: see [circuitbreaker.CircuitBreaker.TripWithCause].
type HealthCheck struct {
	// Check returns nil if the upstream is well. A panic in it is logged, and is a failure. Its context has
	// [circuitbreaker.PriorityEssential], so it may use a client that the breaker guards, and is then counted as a call.
	Check func(context.Context) error
	// Interval is the pause between the end of one check and the start of the next. Default: 5 s.
	Interval time.Duration
	// Timeout is the deadline of Check's context. The check fails then even if Check does not return. Default: 2 s.
	Timeout time.Duration
	// Hold is how long a failed check keeps the breaker open. For Run it must be more than Interval + Timeout, so
	// that the next result comes first. Default: that sum and a margin of 1 s, or of Interval if that is less.
	Hold time.Duration
	// MaxFailures is how many checks must fail in a row for Run to trip the breaker even though real calls succeed.
	// Default: 5.
	MaxFailures int
	// OnResult, if set, hears each result once the breaker has: nil, or an error that matches [ErrUnhealthy]. The
	// next check waits for it.
	OnResult func(error)
}

const (
	defaultInterval    = 5 * time.Second
	defaultTimeout     = 2 * time.Second
	defaultMaxFailures = 5
	holdMargin         = time.Second
	recheckPause       = time.Second
	longest            = 365 * 24 * time.Hour // keeps sums of the durations from overflowing
	// maxStuckChecks bounds the goroutines of a Check that ignores its context. At the limit, checks fail unrun.
	maxStuckChecks = 100
)

// Run checks at once and then after each Interval, until ctx ends, when it returns nil. An error names a field
// that is wrong, and comes before any check.
//
// Real calls are better evidence than a check. If the breaker is closed and most of its latest calls succeeded, a first
// failed check is only repeated, within a second. Further failures trip the breaker unless most calls since the
// check before have succeeded, and MaxFailures in a row trip it in any case.
func (h HealthCheck) Run(ctx context.Context, cb *circuitbreaker.CircuitBreaker) error {
	c, err := newChecker(h, cb)
	if err != nil {
		return err
	}
	if gap := c.Interval + c.Timeout; c.Hold <= gap {
		return fmt.Errorf("guard: Hold is %v: it must be more than Interval + Timeout, %v, or calls get through between checks", c.Hold, gap)
	}
	var calls traffic
	failures := 0 // in a row
	for ctx.Err() == nil {
		err := c.check(ctx)
		if ctx.Err() != nil {
			break
		}
		if err == nil {
			failures = 0
		} else {
			failures++
		}
		calls.observe(cb.Snapshot())
		doubted := failures < c.MaxFailures && calls.succeeding && (failures == 1 || calls.fresh)
		c.report(err, !doubted)

		pause := c.Interval
		if doubted && failures == 1 {
			pause = min(pause, recheckPause)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return nil
}

// Once makes one check, for a program that is itself run on a schedule. It returns nil if the check passed. If it
// failed, Once trips the breaker whatever real calls say, and returns an error that matches [ErrUnhealthy]. Any other
// error is ctx's or names a field that is wrong, and the breaker is untouched.
func (h HealthCheck) Once(ctx context.Context, cb *circuitbreaker.CircuitBreaker) error {
	c, err := newChecker(h, cb)
	if err != nil {
		return err
	}
	err = c.check(ctx)
	if err != nil && ctx.Err() != nil {
		return ctx.Err() // the checker was stopped, which says nothing about the upstream
	}
	c.report(err, true)
	return err
}

func (h HealthCheck) validate() error {
	errs := []error{inRange("Interval", h.Interval), inRange("Timeout", h.Timeout), inRange("Hold", h.Hold)}
	if h.Check == nil {
		errs = append(errs, errors.New("guard: Check is nil"))
	}
	if h.MaxFailures < 0 {
		errs = append(errs, fmt.Errorf("guard: MaxFailures is %d: it must not be negative", h.MaxFailures))
	}
	return errors.Join(errs...)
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
	h.MaxFailures = cmp.Or(h.MaxFailures, defaultMaxFailures)
	limits, err := circuitbreaker.New(circuitbreaker.Settings{
		Name:          target.Name(),
		Logger:        target.Settings().Logger,
		CallTimeout:   h.Timeout,
		MaxConcurrent: maxStuckChecks,
		ReadyToTrip:   func(circuitbreaker.Counts) bool { return false },
	})
	return &checker{HealthCheck: h, target: target, limits: limits}, err
}

// check returns nil, or an error that matches ErrUnhealthy.
func (c *checker) check(ctx context.Context) error {
	ctx = circuitbreaker.WithPriority(ctx, 0) // the caller's priority is not for c.limits
	// The check's error is the future's value, so that it cannot be taken for a refusal by c.limits.
	failure, err := Go(ctx, c.limits, func(ctx context.Context) (error, error) {
		return c.Check(circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityEssential)), nil
	}).Wait(ctx)
	if errors.Is(err, circuitbreaker.ErrRejected) {
		err = fmt.Errorf("%d earlier checks have not returned", maxStuckChecks)
	}
	err = cmp.Or(err, failure)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnhealthy, err)
	}
	return nil
}

// report tells OnResult of a check's result, after tripping the breaker for a failure that is trusted.
func (c *checker) report(err error, trusted bool) {
	if err != nil && trusted {
		c.target.TripWithCause(c.Hold, err)
	}
	if c.OnResult != nil {
		c.OnResult(err)
	}
}

// traffic is what a breaker's real calls say about its upstream, from one check to the next.
type traffic struct {
	totals     circuitbreaker.Counts // at the last check
	fresh      bool                  // some calls have succeeded or failed since the check before
	succeeding bool                  // the breaker is closed, and most calls succeeded when there last were any
}

func (t *traffic) observe(s circuitbreaker.Snapshot) {
	successes := s.Totals.Successes - t.totals.Successes
	failures := s.Totals.Failures - t.totals.Failures
	t.totals = s.Totals
	t.fresh = successes+failures > 0
	if t.fresh {
		t.succeeding = successes > failures
	}
	t.succeeding = t.succeeding && s.Generation.State == circuitbreaker.StateClosed
}
