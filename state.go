package circuitbreaker

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
	"github.com/circuitbreaker/circuitbreaker/internal/tally"
	"github.com/circuitbreaker/circuitbreaker/internal/timer"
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
	// execute begins a call, or refuses it. The caller runs the call, and hands the ticket to the recorder with the result.
	execute(context.Context, *Settings) (recorder, ticket, *RejectedError)
	// wouldAdmit is execute for a caller of Wait, who only asks: it takes, counts and changes nothing.
	wouldAdmit(gate.Priority, *Settings) gate.Answer

	// onEnter starts the generation, before any call sees it. It and the other events run under the breaker's lock.
	onEnter(entry)
	// onLeave stops the state's timers and freezes its counts.
	onLeave()
	// onOpened follows onLeave if the next state is an open one.
	onOpened(now time.Time)
	onConfigure(old, next *Settings)
	// onTick comes every few seconds while there are calls. It reports whether the state needs another in any case.
	onTick(Recent) (again bool)
	// onEvict tells a group's member that it has been dropped.
	onEvict()

	getCounts() Counts
	getType() State
	// describe returns what the breaker reports about the state. The caller holds the breaker's lock.
	describe() description

	// expire ends the state if its time is up, and reports whether it is.
	expire() bool
	// trip carries out a request to open. It reports false if the state is no longer current.
	trip(to *openState) bool

	// The rest is what a fleet asks.

	// extendTo reports whether the state is an open period that now ends at until. The caller holds the breaker's lock.
	extendTo(until time.Time) bool
	// stepToTrial returns the next state on the way to half-open, or nil if this one is.
	stepToTrial() state
	// judgeStreak returns the open state that so many failures in a row lead to, or nil.
	judgeStreak(failures uint64) *openState
}

// An entry is the start of a generation.
type entry struct {
	number uint64
	now    time.Time
	from   state // nil for the first
}

// A recorder hears how the calls that it admitted turn out.
type recorder interface {
	// progress is told that a running call has answered, in time (a success) or not (a failure), or that it is a long
	// poll (ignored).
	progress(ticket, result)
	// record counts the result of a call, and returns the outcome as it was counted.
	record(ticket, result) Outcome
}

// A ticket is a state's permission for one call. The state gets it back with the result. The compiler keeps it in
// registers only while it has at most four fields, in four words: one more doubles the cost of a passing call.
type ticket struct {
	shard    *tally.Shard // where the call was counted
	mark     health.Mark  // if the state has timed the call
	slot     slot
	givesWay bool // it is of low priority, and was admitted under a limit
}

// A slot says which of the breaker's counts of calls in flight includes a call.
type slot uint8

const (
	noSlot   slot = iota
	callSlot      // of MaxConcurrent
	probeSlot
)

// A description is a state as Snapshot, subscribers, a group and a fleet see it.
type description struct {
	Generation
	origin
	finding                  // the decision to refuse calls that was made for this generation, if one was
	opened     finding       // the latest decision to open, while that holds
	retryAt    time.Time     // when an open period ends
	probeLease time.Duration // how long a probe holds its slot, if the state has probes
	down       bool          // the upstream is taken to be down
	troubled   bool          // the generation is part of an outage
}

// An origin is what a state was made with.
type origin struct {
	reason     Reason
	force      force
	rank       lru.Rank // how hard a full group tries to keep the breaker
	afterReset bool     // it ends any outage for good
}

// A finding is why the breaker refuses calls.
type finding struct {
	rule Rule
	err  error // the failure that led to it, if one did
	health.Verdict
}

// A force names the command that made a state, if that holds until the next command.
type force uint8

const (
	notForced force = iota
	forcedOpen
	forcedClosed
)

// baseState is what the three states have in common: a generation's identity, its counts, and the answers of a state
// that an event does not concern.
type baseState struct {
	tally tally.Tally
	cb    *CircuitBreaker
	origin
	number uint64
	start  time.Time
}

func (s *baseState) onEnter(e entry) {
	s.number = e.number
	s.start = e.now
}

func (s *baseState) age() time.Duration { return time.Since(s.start) }

func (s *baseState) getCounts() Counts { return Counts(s.tally.Counts()) }

func (*baseState) onOpened(time.Time)            {}
func (*baseState) onConfigure(_, _ *Settings)    {}
func (*baseState) onTick(Recent) bool            { return false }
func (*baseState) onEvict()                      {}
func (*baseState) expire() bool                  { return false }
func (*baseState) extendTo(time.Time) bool       { return false }
func (*baseState) judgeStreak(uint64) *openState { return nil }

// stepToTrial goes by way of an open state, however brief, as every outage begins with one.
func (s *baseState) stepToTrial() state { return s.cb.newOpenFor(ReasonRemote, time.Nanosecond) }

// progress and record are for a call that is counted, and decides nothing.
func (*baseState) progress(ticket, result) {}

func (s *baseState) record(t ticket, r result) Outcome {
	s.cb.keepTicking()
	s.countResult(t, r, new(Counts))
	return r.outcome
}

func (s *baseState) describeAs(state State) description {
	return description{
		Generation: Generation{Number: s.number, State: state, Reason: s.reason, Start: s.start, Counts: s.getCounts()},
		origin:     s.origin,
	}
}

// admit counts a call that is about to run and will report to to, and completes its ticket.
func (s *baseState) admit(to recorder, t ticket) (recorder, ticket, *RejectedError) {
	t.shard = s.tally.Admit()
	if t.shard == nil {
		s.cb.free(t.slot)
		return nil, ticket{}, stale
	}
	return to, t, nil
}

// refuse counts a refusal and returns it.
func (s *baseState) refuse(refusal *RejectedError) (recorder, ticket, *RejectedError) {
	s.cb.keepTicking()
	if !s.tally.Reject() {
		return nil, ticket{}, stale
	}
	return nil, ticket{}, refusal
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

// observe describes a call for package health.
func (s *baseState) observe(t ticket, r result) health.Call {
	c := health.Call{Mark: t.mark, Allowed: r.allowed}
	c.TimedOut = r.timedOut
	c.Parked = r.stage.parked()
	c.BrokeOff = r.brokeOff()
	if c.Timed() {
		c.Ended = s.cb.now()
	}
	return c
}

func (cb *CircuitBreaker) newRecovered(why Reason) *closedState {
	return &closedState{baseState: baseState{cb: cb, origin: origin{reason: why}}}
}

// newReset returns a closed state that forgets the outage and skips RampUp.
func (cb *CircuitBreaker) newReset(why Reason) *closedState {
	s := cb.newRecovered(why)
	s.afterReset = true
	return s
}

func (cb *CircuitBreaker) newForcedClosed(why Reason) *closedState {
	s := cb.newReset(why)
	s.force = forcedClosed
	s.rank = lru.Never
	return s
}

// newOpenFor returns an open state that lasts for d, or for the usual period if d is not positive.
func (cb *CircuitBreaker) newOpenFor(why Reason, d time.Duration) *openState {
	return &openState{
		baseState: baseState{cb: cb, origin: origin{reason: why, rank: lru.Last}},
		finding:   finding{rule: Rule(why)},
		deadline:  new(timer.Alarm),
		period:    d,
	}
}

// newOpenBy returns the open state that follows a trip by a rule.
func (cb *CircuitBreaker) newOpenBy(f finding) *openState {
	s := cb.newOpenFor(ReasonTripped, 0)
	s.finding = f
	return s
}

func (cb *CircuitBreaker) newForcedOpen(why Reason) *openState {
	return &openState{
		baseState: baseState{cb: cb, origin: origin{reason: why, force: forcedOpen, rank: lru.Never}},
		finding:   finding{rule: RuleForced},
		deadline:  timer.Never{},
		why:       byForce,
	}
}

func (cb *CircuitBreaker) newHalfOpen(opened finding, reserved time.Duration) *halfOpenState {
	return &halfOpenState{
		baseState: baseState{cb: cb, origin: origin{reason: ReasonTimeout}},
		opened:    opened,
		reserved:  reserved,
		noProbe:   &RejectedError{Name: cb.name, State: StateHalfOpen, Cause: opened.err, why: noFreeProbe},
		notYours:  &RejectedError{Name: cb.name, State: StateHalfOpen, Cause: opened.err, why: probeReserved},
	}
}
