package circuitbreaker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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

// OutcomeOf returns what err says about how it counts, and whether it says anything. An error says so with a method
//
//	BreakerOutcome() circuitbreaker.Outcome
//
// of its own or of an error that it wraps; the outermost decides. A breaker believes it, and asks Settings.Classify
// only about errors that do not say. [Mark] adds the method to any error, and a refusal says Ignored.
//
// Of errors that are joined, one that does not say makes the whole not say, a failure outweighs a success, and a
// success outweighs one that is ignored. Nil is a Success. An error whose methods panic, as those of a nil pointer
// do, is a Failure.
func OutcomeOf(err error) (outcome Outcome, says bool) {
	if err == nil {
		return Success, true
	}
	defer func() {
		if recover() != nil {
			outcome, says = Failure, true
		}
	}()
	return saidBy(err)
}

func saidBy(err error) (Outcome, bool) {
	switch e := err.(type) { //nolint:errorlint // errors.As would stop at the first of joined errors
	case interface{ BreakerOutcome() Outcome }:
		return e.BreakerOutcome().orFailure(), true
	case interface{ Unwrap() error }:
		return saidBy(e.Unwrap())
	case interface{ Unwrap() []error }:
		branches := e.Unwrap()
		worst, allSay := Ignored, len(branches) > 0
		for _, branch := range branches {
			outcome, says := saidBy(branch)
			if says && outcome == Failure {
				return Failure, true
			}
			worst, allSay = min(worst, outcome), allSay && says
		}
		if allSay {
			return worst, true
		}
	}
	return Failure, false
}

// orFailure turns a value that is none of the outcomes into Failure.
func (o Outcome) orFailure() Outcome {
	if o != Success && o != Ignored {
		return Failure
	}
	return o
}

// Mark returns an error that counts as outcome, has err's message and wraps it. Mark returns nil for nil.
func Mark(err error, outcome Outcome) error {
	if err == nil {
		return nil
	}
	return &markedError{err, outcome}
}

type markedError struct {
	err     error
	outcome Outcome
}

func (e *markedError) Error() string           { return fmt.Sprint(e.err) } // Sprint survives a nil pointer
func (e *markedError) Unwrap() error           { return e.err }
func (e *markedError) BreakerOutcome() Outcome { return e.outcome }

// A result is how a call ended, or how far it has come, as its state is told.
type result struct {
	err     error // never nil for a failure
	outcome Outcome
	allowed float32 // the nanoseconds that its deadline gave it, if it has one and its state has timed it
	how
}

// how is what the monitor wants to know of a result, beyond its outcome.
type how struct {
	stage     stage // before this result
	abandoned bool  // its caller cancelled it
	timedOut  bool
}

// brokeOff reports whether the call had been answered in time.
func (h how) brokeOff() bool { return h.stage&(answered|late) == answered }

// A stage is the set of things that have happened to a call. It is empty while the call waits for its answer.
type stage uint8

const (
	answered stage = 1 << iota
	late           // the answer came after SlowCall or CallTimeout
	quiet          // its silence is no sign of a hang
	polling        // it is a long poll: quiet, and free of SlowCall and CallTimeout
	over           // its result has been taken, by its caller or by CallTimeout
	settled        // its permit has been settled
)

// parked reports whether the call has stopped waiting for the upstream, although it is still running.
func (s stage) parked() bool { return s&(answered|quiet) != 0 }

// The causes of failures that have no error of their own.
var (
	errPanicked = errors.New("call panicked or ended its goroutine")
	errSlow     = errors.New("call outlasted SlowCall")
	errSilent   = errors.New("calls are waiting, and none has been answered")
	errTimedOut = fmt.Errorf("call outlasted CallTimeout: %w", context.DeadlineExceeded)
)

// judge sets the outcome of r, which starts as a failure. Time comes first: a call that was too slow has failed,
// whatever it returned.
func (c *call) judge(r *result) {
	err, took := r.err, c.elapsed()
	if marked, ok := err.(*markedError); ok { //nolint:errorlint // subscribers get the error as it was before Mark
		r.err = marked.err
	}
	switch {
	case r.stage&polling == 0 && c.tooLate(took):
		r.err, r.timedOut = errTimedOut, true
	case r.stage&late != 0 || r.stage&(answered|polling) == 0 && c.tooSlow(took):
		r.err, r.timedOut = cmp.Or(r.err, errSlow), true
	default:
		r.outcome, r.abandoned = c.classify(err)
		if r.outcome == Failure && c.ticket.mark.Timed() && !r.stage.parked() {
			r.timedOut = r.allowed > 0 && float32(took) >= r.allowed || isTimeout(err)
		}
	}
}

// classify returns the outcome of a call that returned err in time, and whether its caller had cancelled it.
func (c *call) classify(err error) (outcome Outcome, cancelled bool) {
	if err == nil {
		return Success, false
	}
	defer c.cb.recoverHook(c.settings, "Classify") // a panic leaves the outcome a Failure
	if c.cancelled(err) {
		return Ignored, true
	}
	if said, says := OutcomeOf(err); says || c.settings.Classify == nil {
		return said, false
	}
	return c.settings.Classify(err).orFailure(), false
}

func isTimeout(err error) bool {
	defer func() { _ = recover() }() // a method of a nil pointer
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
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
