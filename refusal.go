package circuitbreaker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
)

var (
	// ErrRejected matches, with [errors.Is], every refusal.
	ErrRejected = errors.New("circuit breaker refused the call")
	// ErrOpenState matches, with [errors.Is], every refusal but those of MaxConcurrent.
	ErrOpenState = errors.New("circuit breaker is open")
	// ErrLimited matches, with [errors.Is], a refusal by a breaker that is closed, and so is letting other calls through:
	// by its limit on an overloaded upstream, RampUp, MaxConcurrent, the call's priority or the retry budget.
	ErrLimited = errors.New("circuit breaker is limiting calls")
	// ErrMaxConcurrent matches, with [errors.Is], a refusal because MaxConcurrent calls are in flight.
	ErrMaxConcurrent = errors.New("circuit breaker is at MaxConcurrent")
)

// A Priority says which calls to refuse first. A call that has none is a user's.
type Priority uint8

// The priorities. While a closed breaker has no limit and no recent failure, they change nothing.
const (
	// PriorityBackground is for batch work and prefetching. Under a limit such a call gets only the room that users' calls
	// leave, and it is a probe only if none of those wants to be.
	PriorityBackground Priority = iota + 1
	// PriorityRetry is for retries and hedges. They give way as background calls do, and have a budget: about a fifth of
	// the other recent calls, and a few a second.
	PriorityRetry
	// PriorityEssential is for clean-up, unlocking and health checks. Such a call always runs, under ForceOpen too. It is
	// counted, and is never a probe.
	PriorityEssential
)

type priorityKey struct{}

// WithPriority returns a context whose calls have priority p, at every breaker that they pass. Zero takes a priority away.
// It panics if p is neither zero nor one of the constants.
func WithPriority(ctx context.Context, p Priority) context.Context {
	if p > PriorityEssential {
		panic(fmt.Sprintf("circuitbreaker: %d is not a Priority", p))
	}
	return context.WithValue(ctx, priorityKey{}, p)
}

func priorityOf(ctx context.Context) gate.Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return gate.Priority(p)
}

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

// A refusalReason is why a call was refused, where the state alone does not explain it.
type refusalReason = gate.Reason

// These follow the closed state's reasons.
const (
	noFreeProbe = gate.AtMaxConcurrent + 1 + iota
	probeReserved
	byForce
)

var refusalReasons = [...]struct {
	text    string // completes the message
	matches []error
}{
	gate.None:            {"", []error{ErrOpenState}},
	gate.RampingUp:       {" but still ramping up", []error{ErrOpenState, ErrLimited}},
	gate.Limiting:        {" but limiting calls to an overloaded upstream", []error{ErrOpenState, ErrLimited}},
	gate.GivingWay:       {" but has no room for a call of low priority", []error{ErrOpenState, ErrLimited}},
	gate.OverBudget:      {" but has spent its retry budget", []error{ErrOpenState, ErrLimited}},
	gate.AtMaxConcurrent: {" but has MaxConcurrent calls in flight", []error{ErrMaxConcurrent, ErrLimited}},
	noFreeProbe:          {" and has no free probe slot", []error{ErrOpenState}},
	probeReserved:        {" and keeps its probe for a call of higher priority", []error{ErrOpenState}},
	byForce:              {" (forced)", []error{ErrOpenState}},
}

func (e *RejectedError) Error() string {
	if e.Name == "" {
		return fmt.Sprintf("circuit breaker is %s%s", e.State, refusalReasons[e.why].text)
	}
	return fmt.Sprintf("circuit breaker %q is %s%s", e.Name, e.State, refusalReasons[e.why].text)
}

// Is makes a refusal match [ErrRejected] and either [ErrOpenState] or [ErrMaxConcurrent]. A closed breaker's also
// matches [ErrLimited].
func (e *RejectedError) Is(target error) bool {
	return target == ErrRejected || slices.Contains(refusalReasons[e.why].matches, target)
}

// BreakerOutcome returns Ignored: to an outer breaker, a refusal says nothing about the upstream.
func (e RejectedError) BreakerOutcome() Outcome { return Ignored }

// waived reports whether e is a refusal that DryRun does not carry out.
func (e *RejectedError) waived(s *Settings) bool { return s.DryRun && e.why != byForce }

// stale is the refusal of a state that has ended. No caller sees it: the breaker asks the next state instead.
var stale = new(RejectedError)

// closedRefusals holds a closed state's refusals. They are made when first needed, so that an idle breaker stays small
// and a busy one allocates nothing.
type closedRefusals struct {
	all atomic.Pointer[[gate.AtMaxConcurrent + 1]RejectedError]
}

func (r *closedRefusals) get(name string, why refusalReason) *RejectedError {
	if r.all.Load() == nil {
		var all [gate.AtMaxConcurrent + 1]RejectedError
		for i := range all {
			all[i] = RejectedError{Name: name, State: StateClosed, why: refusalReason(i)}
		}
		r.all.Store(&all)
	}
	return &r.all.Load()[why]
}
