package circuitbreaker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
	"github.com/circuitbreaker/circuitbreaker/internal/probe"
	"github.com/circuitbreaker/circuitbreaker/internal/tally"
)

// State names one of a breaker's three states.
type State int

// The states.
const (
	StateClosed   State = iota // calls run, and failures are counted
	StateOpen                  // calls are refused
	StateHalfOpen              // a few calls run as probes
)

var stateNames = []string{StateClosed: "closed", StateOpen: "open", StateHalfOpen: "half-open"}

// String returns "closed", "open" or "half-open".
func (s State) String() string { return nameOf(s, stateNames) }

// MarshalText writes the state by name, in JSON for example.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads a state's name, in any letter case.
func (s *State) UnmarshalText(text []byte) error {
	i := slices.Index(stateNames, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		return fmt.Errorf("circuitbreaker: state %q is none of %q", text, stateNames)
	}
	*s = State(i)
	return nil
}

func nameOf[T ~int](v T, names []string) string {
	if v < 0 || int(v) >= len(names) {
		return fmt.Sprintf("%T(%d)", v, int(v))
	}
	return names[v]
}

// A state is one generation of a breaker: one spell as closed, open or half-open. Each transition makes a new one,
// and a call reports to the one that admitted it, so a late result cannot affect a later generation.
type state interface {
	// execute runs req and records its result, or refuses it.
	execute(req request) (reply, *RejectedError)
	// admit decides as execute does, for a caller that runs the call itself.
	admit(context.Context, *Settings) (ticket, *RejectedError)
	// wouldRefuse is admit for a caller that only asks: it takes and counts nothing. With a refusal comes the time after
	// which to ask again, or 0 if only a transition or the end of a call can change the answer.
	wouldRefuse(*Settings) (*RejectedError, time.Duration)

	// onEnter starts the generation. It runs under the breaker's lock, before any call sees the state.
	onEnter(number uint64, now time.Time)
	// onLeave stops the state's timers and freezes its counts, under the breaker's lock.
	onLeave()

	getCounts() Counts
	getType() State
	// describe returns what the breaker reports about the state. The caller holds the breaker's lock.
	describe() description

	// trip carries out a request to open. It reports false if the state is no longer current.
	trip(to *openState) bool
}

// A recorder hears how the calls that it admitted turn out. The open state admits none, so it is not one.
type recorder interface {
	// countRequest counts a call that is about to run. It returns stale if the state has ended.
	countRequest(ticket) (ticket, *RejectedError)
	// progress is told that a running call has answered, in time (a success) or not (a failure), or that it is a long
	// poll (ignored).
	progress(ticket, result)
	// record counts the result of a call, and returns the outcome as it was counted.
	record(ticket, result) Outcome
}

// A ticket is a state's permission for one call. The state gets it back with the result.
//
// A ticket and a result have four fields each, which is the most that the compiler keeps in registers.
type ticket struct {
	shard *tally.Shard  // where the call was counted
	probe *probe.Probe  // if the call is one, or part of one
	began time.Duration // on the breaker's clock, if the state wants the call timed
	place
}

// A place is where a call stands among the others in flight.
type place struct {
	ahead int32 // how many were waiting for the upstream when it began, if it is timed
	slot  slot
}

// A slot says which of the breaker's counts of calls in flight includes a call.
type slot uint8

const (
	noSlot   slot = iota
	callSlot      // of MaxConcurrent
	probeSlot
)

// stale is the refusal of a state that has ended. No caller sees it: the breaker asks the next state instead.
var stale = new(RejectedError)

// A description is a state as Snapshot, subscribers, a group and a fleet see it.
type description struct {
	Generation
	origin
	retryAt  time.Time // when an open period ends
	troubled bool      // the generation is part of an outage
}

// An origin is what a state was made with.
type origin struct {
	reason Reason
	err    error // the failure that began the generation, if one did
	rule   Rule  // what an outage that begins in this generation is put down to
	force  force
	rank   lru.Rank // how hard a full group tries to keep the breaker

	afterReset bool // it ends any outage for good
}

// A force names the command that made a state, if that holds until the next command.
type force uint8

const (
	notForced force = iota
	forcedOpen
	forcedClosed
)

// baseState is what the three states have in common: a generation's identity and its counts.
type baseState struct {
	tally tally.Tally
	cb    *CircuitBreaker
	origin
	number uint64
	start  time.Time
}

func (s *baseState) getCounts() Counts { return Counts(s.tally.Counts()) }

func (s *baseState) describeAs(state State) description {
	return description{
		Generation: Generation{Number: s.number, State: state, Reason: s.reason, Start: s.start, Counts: s.getCounts()},
		origin:     s.origin,
	}
}

// countRequest counts a call that is about to run, and completes its ticket.
func (s *baseState) countRequest(t ticket) (ticket, *RejectedError) {
	if t.shard = s.tally.Admit(); t.shard == nil {
		s.cb.free(t.slot)
		return ticket{}, stale
	}
	return t, nil
}

// countRefusal counts a refusal and returns it.
func (s *baseState) countRefusal(refusal *RejectedError) *RejectedError {
	if refusal == stale || !s.tally.Reject() {
		return stale
	}
	return refusal
}

// countResult adds a result to this generation and reports true or, if that has ended, adds it to the totals alone.
// After a failure, recent holds the counts that trip rules judge.
func (s *baseState) countResult(t ticket, r result, recent *Counts) (current bool) {
	switch r.outcome {
	case Success:
		current = s.tally.Succeed(t.shard)
	case Failure:
		current = s.tally.Fail(r.brokeOff(), (*tally.Counts)(recent))
	case Ignored:
		current = s.tally.Ignore()
	}
	if !current {
		s.cb.countLate(r.outcome)
	}
	return current
}

// observe describes a call for the monitor.
func (s *baseState) observe(t ticket, r result) health.Call {
	c := health.Call{TimedOut: r.timedOut, BrokeOff: r.brokeOff()}
	if t.began != 0 {
		c.Began, c.Ended, c.Ahead = t.began, s.cb.now(), int(t.ahead)
		c.Allowed = time.Duration(r.allowed)
	}
	return c
}
