package circuitbreaker

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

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

// A state is one stay of a breaker in closed, open or half-open. Each transition makes a fresh one, and a call
// reports to the one that admitted it, so a late result cannot touch a later generation.
type state interface {
	// execute runs req, or refuses it.
	execute(req func() (any, error)) (any, error)
	// onEnter takes what the state needs. It runs under the breaker's lock, before any call sees the state.
	onEnter()
	// onLeave gives that back and freezes the counts, under the breaker's lock.
	onLeave()
	getCounts() Counts
	getType() State

	// admit is the first half of execute. It returns a ticket or a refusal.
	admit(*Settings) (ticket, *RejectedError)
	// answer hears that an admitted call has begun to answer.
	answer(ticket, result)
	// record is the second half of execute. It returns the outcome as counted.
	record(ticket, result) Outcome

	// trip carries out Trip, and reports false if the state is no longer current.
	trip(time.Duration) bool
	// lengthen puts off the time when the state ends, and reports false if it has none or that has come. The caller
	// holds the breaker's lock.
	lengthen(until time.Time) bool
	// expire ends the state if its time is up, and reports whether it is.
	expire() bool
	// onConfigure hears of new settings, under the breaker's lock.
	onConfigure(old, next *Settings)
	// getRetryAt returns when the state's time is up, or zero. The caller holds the breaker's lock.
	getRetryAt() time.Time

	base() *stay
}

// A ticket is what a state gives a call that may run, and gets back with its result.
type ticket struct {
	lane  *tally.Lane  // nil for a call that runs only because of DryRun
	probe *probe.Probe // set by halfOpenState
	slot  bool         // the call holds one of MaxConcurrent
	plain bool         // the call has only its lane and needs no clock, so it may take the short way
}

// stale is the refusal of a state that has ended. It never reaches a caller: the call asks the current state.
var stale = new(RejectedError)

func (e *RejectedError) final() bool { return e != nil && e != stale }

// A stay is what the three states have in common: a generation's identity and counts, and the behaviour of a
// state that does not say otherwise.
type stay struct {
	tally  tally.Tally
	cb     *CircuitBreaker
	reason Reason
	err    error // the failure that began it, if one did
	forced bool

	// These are written under the breaker's lock.
	number uint64
	start  time.Time
}

func (s *stay) base() *stay                { return s }
func (s *stay) getCounts() Counts          { return Counts(s.tally.Counts()) }
func (s *stay) getRetryAt() time.Time      { return time.Time{} }
func (s *stay) onLeave()                   { s.tally.Seal() }
func (s *stay) answer(ticket, result)      {}
func (s *stay) lengthen(time.Time) bool    { return false }
func (s *stay) expire() bool               { return false }
func (s *stay) onConfigure(_, _ *Settings) {}

// accept counts a call that will run.
func (s *stay) accept(t ticket) (ticket, *RejectedError) {
	if t.lane = s.tally.Admit(); t.lane == nil {
		return ticket{slot: t.slot}, stale
	}
	return t, nil
}

// refuse counts a refusal. In a dry run the call goes ahead all the same.
func (s *stay) refuse(refusal *RejectedError, dryRun bool) (ticket, *RejectedError) {
	if !s.tally.Reject() {
		return ticket{}, stale
	}
	if dryRun {
		return ticket{}, nil
	}
	return ticket{}, refusal
}

// The count methods add a result to this generation or, if it has ended, to the totals alone.

func (s *stay) countSuccess(t ticket) {
	if !s.tally.Succeed(t.lane) {
		s.cb.countLate(&s.cb.totals.Successes)
	}
}

func (s *stay) countIgnored() {
	if !s.tally.Ignore() {
		s.cb.countLate(&s.cb.totals.Ignored)
	}
}

// countFailure reports whether the failure was in time, and if so sets recent to the counts that trip rules judge.
func (s *stay) countFailure(r result, recent *Counts) bool {
	inTime := s.tally.Fail(r.progress == answeredInTime, (*tally.Counts)(recent))
	if !inTime {
		s.cb.countLate(&s.cb.totals.Failures)
	}
	return inTime
}

func (s *stay) refusal(in State, cause error, why refusalReason) *RejectedError {
	return &RejectedError{Name: s.cb.name, State: in, Cause: cause, why: why}
}

// A keptRefusal is made when it is first needed, so that an idle breaker stays small and a busy one allocates nothing.
type keptRefusal struct{ atomic.Pointer[RejectedError] }

func (k *keptRefusal) get(s state, why refusalReason) *RejectedError {
	if k.Load() == nil {
		k.Store(s.base().refusal(s.getType(), nil, why))
	}
	return k.Load()
}
