package circuitbreaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// Outcome is how a call counts.
type Outcome int

// The outcomes.
const (
	Failure Outcome = iota // the upstream is at fault
	Success                // the upstream works, even if it said "not found"
	Ignored                // the call says nothing about the upstream
)

var outcomeNames = []string{Failure: "failure", Success: "success", Ignored: "ignored"}

// String returns "failure", "success" or "ignored".
func (o Outcome) String() string { return nameOf(o, outcomeNames) }

// A result is a call's end, as a state hears of it.
type result struct {
	outcome  Outcome
	err      error // of a failure, never nil
	progress progress
}

func crashed() result { return result{outcome: Failure, err: errPanicked} }

// progress is how far a call had come when it ended.
type progress int32

const (
	unanswered progress = iota
	abandoned           // unanswered, and cancelled by its caller
	answeredInTime
	answeredLate
)

// The causes of failures that have no error of their own.
var (
	errPanicked = errors.New("call panicked or ended its goroutine")
	errSlow     = errors.New("call outlasted SlowCall")
	errTimedOut = fmt.Errorf("call outlasted CallTimeout: %w", context.DeadlineExceeded)
)

// judge applies the table of outcomes: the first line that fits decides.
func (c *call) judge(r *result) {
	var took time.Duration
	if c.settings.timed() {
		took = c.elapsed()
	}
	switch {
	case c.tooLate(took):
		r.err = errTimedOut
	case r.progress == answeredLate || r.progress == unanswered && c.tooSlow(took):
		r.err = cmp.Or(r.err, errSlow)
	case r.err == nil:
		r.outcome = Success
	case c.cancelled(r.err):
		r.outcome, r.progress = Ignored, max(r.progress, abandoned)
	case errors.Is(r.err, errRefused):
		r.outcome = Ignored
	case c.settings.Classify != nil:
		if o := c.settings.Classify(r.err); o == Success || o == Ignored {
			r.outcome = o
		}
	}
}

func (c *call) tooLate(took time.Duration) bool {
	return c.settings.CallTimeout > 0 && took >= c.settings.CallTimeout
}

func (c *call) tooSlow(took time.Duration) bool {
	return c.settings.SlowCall > 0 && took > c.settings.SlowCall
}

// cancelled goes by the context where there is one, because drivers report a cancellation in words of their own.
func (c *call) cancelled(err error) bool {
	if c.ctx == noContext {
		return errors.Is(err, context.Canceled)
	}
	return c.ctx.Err() == context.Canceled
}

var (
	// ErrOpenState matches, with [errors.Is], a refusal by a breaker that is open, half-open with no free slot, or
	// ramping up.
	ErrOpenState = errors.New("circuit breaker is open")
	// ErrMaxConcurrent matches, with [errors.Is], a refusal because MaxConcurrent calls are in flight.
	ErrMaxConcurrent = errors.New("circuit breaker is at MaxConcurrent")

	// errRefused matches every refusal. It spares a failing call the allocation of errors.As.
	errRefused = errors.New("refused")
)

// A RejectedError is a breaker's refusal to run a call. Refused calls share one value, so do not modify it.
type RejectedError struct {
	Name    string
	State   State
	RetryAt time.Time // when the open period ends; zero where unknown
	// Cause is the failure that opened the breaker, if one did. It was another call's error, so it is neither
	// unwrapped nor in the message.
	Cause error

	why refusalReason
}

// A refusalReason completes the message, where the state alone does not explain a refusal.
type refusalReason string

const (
	noFreeProbe     refusalReason = " and has no free probe slot"
	rampingUp       refusalReason = " but still ramping up"
	atMaxConcurrent refusalReason = " but has MaxConcurrent calls in flight"
)

func (e *RejectedError) Error() string {
	if e.Name == "" {
		return fmt.Sprintf("circuit breaker is %s%s", e.State, e.why)
	}
	return fmt.Sprintf("circuit breaker %q is %s%s", e.Name, e.State, e.why)
}

// Is makes a refusal match either [ErrOpenState] or [ErrMaxConcurrent].
func (e *RejectedError) Is(target error) bool {
	if target == errRefused {
		return true
	}
	if e.why == atMaxConcurrent {
		return target == ErrMaxConcurrent
	}
	return target == ErrOpenState
}
