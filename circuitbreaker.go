// Package circuitbreaker stops a program from calling an upstream that is failing, and lets it resume soon after
// the upstream is back.
//
// A breaker starts closed: calls run and their results are counted. Enough failures open it, and calls are then
// refused at once with a [*RejectedError]. When the open period ends it is half-open: a probe runs, and closes it
// or opens it again.
//
// Most programs need only [MustNew] with a name, and [Do]. For a breaker per host or tenant, see [Group].
package circuitbreaker

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
	"github.com/circuitbreaker/circuitbreaker/internal/outage"
)

// historyLength is how many ended generations a breaker keeps.
const historyLength = 32

// A CircuitBreaker guards the calls to one upstream. Make one with [New]. It is safe for concurrent use, has no
// goroutine and needs no closing.
type CircuitBreaker struct {
	name     string
	current  atomic.Pointer[state]
	settings atomic.Pointer[Settings]      // never written through
	audience atomic.Pointer[audience]      // made when first needed
	group    atomic.Pointer[Group]         // nil unless it is a member
	observer atomic.Pointer[hook.Observer] // nil unless it is shared

	// mu is held to swap states, never by a call that is counted in time, and never around users' code.
	mu      sync.Mutex
	totals  Counts // of the generations that have ended, and of their late results
	history []Generation
	outage  outage.Outage

	slots gate.Slots // of MaxConcurrent; they outlive generations
}

// New returns a closed breaker, or an error that names each setting that is wrong.
func New(s Settings) (*CircuitBreaker, error) {
	if err := s.validate(); err != nil {
		return nil, err
	}
	return newBreaker(s.Name, &s), nil
}

// MustNew is like [New], but panics if a setting is wrong.
func MustNew(s Settings) *CircuitBreaker {
	cb, err := New(s)
	if err != nil {
		panic(err)
	}
	return cb
}

func newBreaker(name string, s *Settings) *CircuitBreaker {
	cb := &CircuitBreaker{name: name}
	cb.settings.Store(s)
	cb.enter(&closedState{stay: stay{reason: ReasonNew}, afresh: true}, 1, time.Now())
	return cb
}

// Name returns the name that the breaker was made with.
func (cb *CircuitBreaker) Name() string { return cb.name }

// Settings returns the settings as they were given, with no default filled in.
func (cb *CircuitBreaker) Settings() Settings {
	s := *cb.settings.Load()
	s.Name = cb.name
	return s
}

// State returns the current state.
func (cb *CircuitBreaker) State() State { return cb.freshState().getType() }

// Counts returns the counts of the current generation.
func (cb *CircuitBreaker) Counts() Counts { return cb.freshState().getCounts() }

// History returns the last 32 generations that have ended, oldest first.
func (cb *CircuitBreaker) History() []Generation {
	cb.freshState()
	cb.mu.Lock()
	defer cb.mu.Unlock()
	return slices.Clone(cb.history)
}

// Snapshot returns the current generation and the lifetime totals, consistent with each other.
func (cb *CircuitBreaker) Snapshot() Snapshot {
	cb.freshState()
	cb.mu.Lock()
	defer cb.mu.Unlock()
	s := cb.state()
	generation := generationOf(s)
	return Snapshot{
		Name:       cb.name,
		Generation: generation,
		Forced:     s.base().forced,
		DryRun:     cb.settings.Load().DryRun,
		RetryAt:    s.getRetryAt(),
		Totals:     cb.totals.plus(generation.Counts),
		Trips:      cb.outage.Trips,
	}
}

// Trip opens the breaker for d, or for its usual period if d is not positive, after which it recovers as usual.
// On an open breaker it only ever lengthens the period. On a forced one it does nothing.
func (cb *CircuitBreaker) Trip(d time.Duration) {
	for done := false; !done; {
		done = cb.freshState().trip(d)
	}
}

// ForceOpen refuses every call, in a dry run too, until [CircuitBreaker.Reset] or [CircuitBreaker.ForceClosed].
func (cb *CircuitBreaker) ForceOpen() { cb.impose(forcedOpen(ReasonManual)) }

// ForceClosed keeps the breaker from tripping until [CircuitBreaker.Reset] or [CircuitBreaker.ForceOpen]. Calls
// are still counted, and MaxConcurrent still applies.
func (cb *CircuitBreaker) ForceClosed() { cb.impose(forcedClosed(ReasonManual)) }

// Reset starts a closed generation: it lifts any force, forgets the outage and skips RampUp. Totals and History
// are kept.
func (cb *CircuitBreaker) Reset() { cb.impose(reset(ReasonManual)) }

func forcedOpen(why Reason) state { return &openState{stay: stay{reason: why, forced: true}} }

func forcedClosed(why Reason) state {
	return &closedState{stay: stay{reason: why, forced: true}, afresh: true}
}

func reset(why Reason) state { return &closedState{stay: stay{reason: why}, afresh: true} }

// Configure replaces all settings but the name. State, counts and subscribers are kept. Running calls and a
// running open period keep their terms, and a window whose size changes starts empty.
func (cb *CircuitBreaker) Configure(s Settings) error {
	if err := s.validate(); err != nil {
		return err
	}
	cb.mu.Lock()
	defer cb.mu.Unlock()
	cb.state().onConfigure(cb.settings.Swap(&s), &s)
	return nil
}

func (cb *CircuitBreaker) state() state { return *cb.current.Load() }

// freshState does not wait for the timer to end an open period that is over.
func (cb *CircuitBreaker) freshState() state {
	for {
		if s := cb.state(); !s.expire() {
			return s
		}
	}
}

// successor returns the current state to a caller that has met a stale one. The lock waits out a swap under way.
func (cb *CircuitBreaker) successor() state {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	return cb.state()
}

// impose moves to next from whatever state is current, unless that is the same force already.
func (cb *CircuitBreaker) impose(next state) {
	for {
		s := cb.freshState()
		repeated := s.base().forced && next.base().forced && s.getType() == next.getType()
		if repeated || cb.transition(s, next) {
			return
		}
	}
}

// transition swaps states, and tells the subscribers before it returns unless another goroutine is telling them.
func (cb *CircuitBreaker) transition(from, to state) bool {
	swapped := cb.swap(from, to)
	if swapped {
		cb.needAudience().queue.Deliver()
	}
	return swapped
}

// swap is the one place where the state changes. It does nothing if from is no longer current.
func (cb *CircuitBreaker) swap(from, to state) bool {
	swapped := cb.amend(from, func() bool {
		from.onLeave()
		ended := generationOf(from)
		ended.End = time.Now()
		cb.totals = cb.totals.plus(ended.Counts)
		cb.remember(ended)

		before := cb.outage
		cb.enter(to, ended.Number+1, ended.End)
		cb.announce(ended, to, cb.outage.EdgeSince(before))
		return true
	})
	if g := cb.group.Load(); swapped && g != nil {
		g.rerank(cb)
	}
	return swapped
}

// amend runs change under the lock if s is current. If change reports that it was made, the fleet is told.
func (cb *CircuitBreaker) amend(s state, change func() bool) bool {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	if cb.state() != s || !change() {
		return false
	}
	cb.shareChange(s)
	return true
}

func (cb *CircuitBreaker) enter(s state, number uint64, now time.Time) {
	b := s.base()
	b.cb, b.number, b.start = cb, number, now
	s.onEnter()
	cb.current.Store(&s)
}

func (cb *CircuitBreaker) remember(g Generation) {
	if len(cb.history) == historyLength {
		cb.history = slices.Delete(cb.history, 0, 1)
	}
	cb.history = append(cb.history, g)
}

func (cb *CircuitBreaker) countLate(total *uint64) {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	*total++
}
