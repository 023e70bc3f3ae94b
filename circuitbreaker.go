// Package circuitbreaker stops a program from calling an upstream that is failing, and lets it resume soon after
// the upstream is back.
//
// A breaker starts closed: calls run and their results are counted. Enough failures open it, and calls are then
// refused at once with a [*RejectedError]. When the open period ends it is half-open: a probe runs, and closes it
// or opens it again.
//
// With no settings a breaker learns what is usual for its upstream. It opens when successes stop, not when failures
// appear, and limits the calls to an upstream that is overloaded.
//
// Most programs need only [MustNew] with a name, and an adapter or [Do]. For a breaker per host or tenant, see [Group].
package circuitbreaker

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
	"github.com/circuitbreaker/circuitbreaker/internal/outage"
	"github.com/circuitbreaker/circuitbreaker/internal/timer"
)

// historyLength is how many ended generations a breaker keeps.
const historyLength = 32

// A CircuitBreaker guards the calls to one upstream. Make one with [New]. It is safe for concurrent use, has no
// goroutine and needs no closing.
type CircuitBreaker struct {
	name        string
	epoch       time.Time // the zero of its clock
	current     atomic.Pointer[state]
	settings    atomic.Pointer[Settings]      // never written through
	subscribers atomic.Pointer[subscribers]   // made when first needed
	group       atomic.Pointer[Group]         // nil unless it is a member
	observer    atomic.Pointer[hook.Observer] // nil unless it is shared
	waiters     atomic.Pointer[gate.Lines]    // made when first needed
	health      health.Monitor

	// mu is held to swap states. A healthy call never takes it, and users' code never runs under it.
	mu      sync.Mutex
	totals  Counts // of the generations that have ended, and of their late results
	past    *past  // call ownPast before writing to it
	probes  uint64 // over all generations
	recent  outage.Recent
	ticker  *timer.Timer // nil unless a tick is due
	ticking atomic.Bool  // ticker is not nil, for reading without mu
	limited atomic.Bool  // as outages and the log last heard
	evicted bool         // from its group

	// The calls that MaxConcurrent counts, and the probes. Either may outlive its generation.
	slots, probeSlots gate.Slots
}

// past is what a breaker keeps of its generations that have ended. One that has none does without, and stays small.
type past struct {
	history []Generation
	backoff outage.Backoff
	outages outage.Record
	failing outage.Failing
}

// noPast is read in place of a past that has not been made.
var noPast past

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
	now := time.Now()
	cb := &CircuitBreaker{name: name, epoch: now.Add(-1), past: &noPast}
	cb.settings.Store(s)
	cb.enter(cb.newReset(ReasonNew), entry{number: 1, now: now})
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
	return slices.Clone(cb.past.history)
}

// Snapshot returns the current generation and the lifetime totals, consistent with each other.
func (cb *CircuitBreaker) Snapshot() Snapshot {
	cb.freshState()
	cb.mu.Lock()
	defer cb.mu.Unlock()
	d := cb.state().describe()
	recent := cb.recentCalls()
	return Snapshot{
		Name:       cb.name,
		Generation: d.Generation,
		Forced:     d.force != notForced,
		DryRun:     cb.settings.Load().DryRun,
		RetryAt:    d.retryAt,
		Totals:     cb.totals.plus(d.Counts),
		Trips:      cb.past.backoff.Trips,
		Limit:      cb.health.Limit(),
		Usual:      cb.usual(d),
		Recent:     recent,
		WhyClosed:  cb.whyClosed(d, d.ownPart(outage.Calls(recent))),
	}
}

// usual goes by the time of an outage's start, as nothing is learned during one.
func (cb *CircuitBreaker) usual(d description) Usual {
	asOf := cb.now()
	if d.down {
		asOf = cb.clockAt(cb.past.backoff.Began)
	}
	rate, latency := cb.health.Usual(asOf)
	return Usual{Rate: rate, Latency: latency}
}

// Trip opens the breaker for d, or for its usual period if d is not positive, after which it recovers as usual.
// On an open breaker it only ever lengthens the period. On a forced one it does nothing.
func (cb *CircuitBreaker) Trip(d time.Duration) { cb.trip(cb.newOpenFor(ReasonManual, d)) }

// TripWithCause is [CircuitBreaker.Trip] for a health check. The cause goes to subscribers, the log and the outage.
// In a fleet it is what this process has seen, not a command: others that are being served carry on.
func (cb *CircuitBreaker) TripWithCause(d time.Duration, cause error) {
	to := cb.newOpenFor(ReasonManual, d)
	to.finding = finding{rule: RuleHealthCheck, err: cause}
	cb.trip(to)
}

func (cb *CircuitBreaker) trip(to *openState) {
	for done := false; !done; {
		done = cb.freshState().trip(to)
	}
}

// Wait returns nil when a call of ctx's priority is worth trying: the breaker is neither open nor forced open, and has
// room for it as a probe or under its limits. It returns ctx's error if that ends first.
//
// It is for a queue's worker, which should not take a job that it cannot do. Wait reserves nothing, so the call may
// still be refused; then wait again. After a recovery waiters return one by one, at first at the upstream's usual rate,
// and twice as quickly every four seconds while calls succeed. That pace ends a minute after the recovery and any
// RampUp.
func (cb *CircuitBreaker) Wait(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	priority := priorityOf(ctx)
	if priority == gate.Essential {
		return nil
	}
	ask := func() gate.Answer { return cb.freshState().wouldAdmit(priority, cb.settings.Load()) }
	if cb.waiters.Load().Empty(priority) && ask().AtOnce() {
		return nil
	}
	if cb.waiters.Load() == nil {
		cb.waiters.CompareAndSwap(nil, gate.NewLines())
	}
	return cb.waiters.Load().Wait(ctx, priority, ask)
}

// ForceOpen refuses every call, in a dry run too, until [CircuitBreaker.Reset] or [CircuitBreaker.ForceClosed].
func (cb *CircuitBreaker) ForceOpen() { cb.forceTransition(cb.newForcedOpen(ReasonManual)) }

// ForceClosed keeps the breaker from tripping until [CircuitBreaker.Reset] or [CircuitBreaker.ForceOpen]. Calls
// are still counted, and MaxConcurrent still applies.
func (cb *CircuitBreaker) ForceClosed() { cb.forceTransition(cb.newForcedClosed(ReasonManual)) }

// Reset starts a closed generation: it lifts any force or limit, ends the outage and skips RampUp. Totals and
// History are kept.
func (cb *CircuitBreaker) Reset() { cb.forceTransition(cb.newReset(ReasonManual)) }

// Configure replaces all settings but the name. State, counts and subscribers are kept. Running calls and a
// running open period keep their terms, and a window whose size changes starts empty.
func (cb *CircuitBreaker) Configure(s Settings) error {
	if err := s.validate(); err != nil {
		return err
	}
	cb.configure(&s)
	cb.deliver()
	return nil
}

func (cb *CircuitBreaker) configure(next *Settings) {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	old := cb.settings.Swap(next)
	cb.state().onConfigure(old, next)
	cb.recordLimit()
	cb.waiters.Load().Wake()
}

// now reads the breaker's clock, which is cheaper than time.Now and never reads 0.
func (cb *CircuitBreaker) now() time.Duration { return time.Since(cb.epoch) }

func (cb *CircuitBreaker) clockAt(t time.Time) time.Duration { return t.Sub(cb.epoch) }

func (cb *CircuitBreaker) state() state { return *cb.current.Load() }

// freshState returns the current state, after ending one whose time is up but whose timer has yet to fire.
func (cb *CircuitBreaker) freshState() state {
	for {
		s := cb.state()
		if !s.expire() {
			return s
		}
	}
}

// successor returns the current state to a caller that has met one that has ended. Taking the lock waits for a swap
// that is under way.
func (cb *CircuitBreaker) successor() state {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	return cb.state()
}

// describe describes s, for a caller that does not hold the lock.
func (cb *CircuitBreaker) describe(s state) description {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	return s.describe()
}

// forceTransition moves to next from whatever state is current. Repeating a force only tells the fleet.
func (cb *CircuitBreaker) forceTransition(next state) {
	force := cb.describe(next).force
	for done := false; !done; {
		s := cb.freshState()
		if force != notForced && force == cb.describe(s).force {
			done = cb.shareRepeat(s)
		} else {
			done = cb.transition(s, next)
		}
	}
}

// transition swaps states, and tells the subscribers before it returns unless they are busy with an earlier one.
func (cb *CircuitBreaker) transition(from, to state) bool {
	swapped := cb.swap(from, to)
	if swapped {
		cb.deliver()
	}
	return swapped
}

// swap is the one place where the state changes. It does nothing if from is no longer current.
func (cb *CircuitBreaker) swap(from, to state) bool {
	swapped := cb.updateIfCurrent(from, func() bool {
		cb.ownPast()
		from.onLeave()
		ended := from.describe().Generation
		ended.End = time.Now()
		before := cb.outageTotals()
		cb.totals = cb.totals.plus(ended.Counts)
		cb.remember(ended)

		cb.enter(to, entry{number: ended.Number + 1, now: ended.End, from: from})
		cb.announce(ended, before)
		if !cb.evicted {
			cb.armTicker()
		}
		cb.waiters.Load().Wake()
		return true
	})
	if g := cb.group.Load(); swapped && g != nil {
		g.rerank(cb)
	}
	return swapped
}

// updateIfCurrent runs change under the lock if s is current. If change reports that it was made, the fleet is told.
func (cb *CircuitBreaker) updateIfCurrent(s state, change func() bool) bool {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	if cb.state() != s || !change() {
		return false
	}
	cb.shareChange(s)
	return true
}

func (cb *CircuitBreaker) enter(s state, e entry) {
	s.onEnter(e)
	if cb.evicted {
		s.onEvict()
	}
	cb.current.Store(&s)
}

func (cb *CircuitBreaker) ownPast() {
	if cb.past == &noPast {
		cb.past = new(past)
	}
}

func (cb *CircuitBreaker) remember(g Generation) {
	if len(cb.past.history) == historyLength {
		cb.past.history = slices.Delete(cb.past.history, 0, 1)
	}
	cb.past.history = append(cb.past.history, g)
}

// What follows is what the states ask of their breaker, beside its clock, its settings and its monitor. Those that a
// state calls from onEnter, onLeave or onOpened run under the breaker's lock.

func (cb *CircuitBreaker) noteTrip(now time.Time)          { cb.past.backoff.Trip(now, cb.totals.Rejected) }
func (cb *CircuitBreaker) notePeriodBegan()                { cb.past.backoff.Periods++ }
func (cb *CircuitBreaker) notePeriodEnded(d time.Duration) { cb.past.backoff.LastPeriod = d }

func (cb *CircuitBreaker) noteClosed(now time.Time, byReset bool) {
	cb.past.backoff.ClosedAt = now
	if byReset {
		cb.past.backoff.Forget()
		cb.health.Forget()
	}
}

// rateBeforeOutage returns the usual successes a second, or 0 if from was no part of an outage.
func (cb *CircuitBreaker) rateBeforeOutage(from state) float64 {
	if from == nil || !from.describe().down {
		return 0
	}
	return cb.health.Rate()
}

// noteProbe waits for a swap that is under way, so that the fleet hears of the probe after its generation.
func (cb *CircuitBreaker) noteProbe() {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	cb.probes++
	cb.shareProbe()
}

// usualPeriod returns the length of an open period that begins now. The caller holds the breaker's lock.
func (cb *CircuitBreaker) usualPeriod(now time.Time, retryAfter time.Duration) time.Duration {
	var waitersRate float64 // callers of Wait are not refused, so their usual calls stand in
	if cb.waiters.Load() != nil {
		waitersRate = cb.health.Rate()
	}
	return cb.past.backoff.Period(cb.settings.Load().periodLimits(), now, cb.totals.Rejected, waitersRate, retryAfter)
}

// contested reports whether the outage has refused more calls than one that waits for each period's end would make.
func (cb *CircuitBreaker) contested() bool {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	return cb.totals.Rejected-cb.past.backoff.RefusedAtBegin > uint64(cb.past.backoff.Periods)
}

// maxUnfinishedProbes returns how many probes may be running, their leases over or not. Together with the other calls
// they exceed MaxConcurrent by MaxProbes at most.
func (cb *CircuitBreaker) maxUnfinishedProbes(s *Settings) int {
	if s.MaxConcurrent == 0 {
		return math.MaxInt
	}
	free := max(s.MaxConcurrent-cb.slots.Held(), 0)
	return free + min(s.maxProbes(), math.MaxInt-free)
}

func (cb *CircuitBreaker) free(s slot) {
	switch s {
	case callSlot:
		cb.slots.Free()
	case probeSlot:
		cb.probeSlots.Free()
	}
}

// countLate adds to the totals a result whose generation has ended.
func (cb *CircuitBreaker) countLate(o Outcome) {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	switch o {
	case Success:
		cb.totals.Successes++
	case Failure:
		cb.totals.Failures++
	case Ignored:
		cb.totals.Ignored++
	}
}
