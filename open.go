package circuitbreaker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
)

// openState refuses every call until its deadline, and then lets the breaker go half-open.
type openState struct {
	baseState
	finding
	deadline   deadline
	period     time.Duration // as asked for; the usual one if it is not positive
	retryAfter time.Duration // what the upstream asked for
	why        refusalReason

	refusal atomic.Pointer[RejectedError] // one value for all calls, so that refusing allocates nothing
	wanted  atomic.Bool                   // a user's call has been refused
}

// A deadline is the end of an open state: an [timer.Alarm] or, for one that is forced, [timer.Never].
type deadline interface {
	Set(at time.Time, ring func())
	At() time.Time
	Left() time.Duration
	Passed() bool
	Check() bool
	PutOff(to time.Time) bool
	Stop()
}

// If users' calls are being refused, the next probe is kept for one of them for as long as the period lasted, within these
// bounds.
const minReserve, maxReserve = time.Second, 10 * time.Second

// honouringRetryAfter makes the period at least as long as the failure asks for, if it has a RetryAfter method.
func (s *openState) honouringRetryAfter() *openState {
	s.retryAfter = s.cb.askRetryAfter(s.err)
	return s
}

// execute refuses the call, unless it is essential.
func (s *openState) execute(ctx context.Context, _ *Settings) (recorder, ticket, *RejectedError) {
	if s.deadline.Check() {
		s.expire()
		return nil, ticket{}, stale
	}
	priority := priorityOf(ctx)
	if priority == gate.Essential {
		return s.admit(s, ticket{})
	}
	if !priority.GivesWay() && !s.wanted.Load() {
		s.wanted.Store(true)
	}
	return s.refuse(s.refusal.Load())
}

func (s *openState) wouldAdmit(_ gate.Priority, settings *Settings) gate.Answer {
	return gate.Answer{Ready: s.refusal.Load().waived(settings), In: s.deadline.Left()}
}

// expire is called by callers as well as by the timer, so the period is exact even if the timer is late.
func (s *openState) expire() bool {
	if !s.deadline.Passed() {
		return false
	}
	s.cb.transition(s, s.nextTrial())
	return true
}

func (s *openState) nextTrial() *halfOpenState {
	var reserved time.Duration
	if s.wanted.Load() {
		reserved = min(max(s.age(), minReserve), maxReserve)
	}
	return s.cb.newHalfOpen(s.cb.describe(s).finding, reserved)
}

// trip only lengthens the period, and leaves a force as it is.
func (s *openState) trip(to *openState) bool {
	if s.force != notForced {
		return true
	}
	return s.cb.updateIfCurrent(s, func() bool {
		s.rule = to.rule // a fleet tells a command from a health check by it
		s.cb.noteFinding(to.finding)
		return s.lengthen(to.endFrom(time.Now()))
	})
}

// extendTo takes a period that ends up to a second after until for the same one.
func (s *openState) extendTo(until time.Time) bool {
	if s.force != notForced || s.deadline.At().Sub(until) >= time.Second {
		return false
	}
	return s.lengthen(until)
}

func (s *openState) stepToTrial() state {
	if s.force != notForced {
		return s.baseState.stepToTrial()
	}
	return s.nextTrial()
}

// lengthen puts off the deadline, and reports false if that has passed already. The caller holds the breaker's lock.
func (s *openState) lengthen(until time.Time) bool {
	defer s.renewRefusal()
	return s.deadline.PutOff(until)
}

func (s *openState) onEnter(e entry) {
	s.baseState.onEnter(e)
	e.from.onOpened(e.now)
	s.cb.notePeriodBegan()
	s.deadline.Set(s.endFrom(e.now), func() { s.expire() })
	s.renewRefusal()
}

func (s *openState) onLeave() {
	s.deadline.Stop()
	s.cb.notePeriodEnded(s.age())
	s.tally.Seal()
}

// onEvict lets the breaker be collected before its period ends, unless a subscriber waits to hear of that.
func (s *openState) onEvict() {
	if !s.cb.hasSubscribers() {
		s.deadline.Stop()
	}
}

func (s *openState) endFrom(now time.Time) time.Time {
	if s.period > 0 {
		return now.Add(s.period)
	}
	return now.Add(s.cb.usualPeriod(now, s.retryAfter))
}

func (s *openState) renewRefusal() {
	s.refusal.Store(&RejectedError{Name: s.cb.Name(), State: StateOpen, RetryAt: s.deadline.At(), Cause: s.err, why: s.why})
}

func (s *openState) getType() State { return StateOpen }

func (s *openState) describe() description {
	d := s.describeAs(StateOpen)
	d.finding = s.finding
	d.opened = s.finding
	d.retryAt = s.deadline.At()
	d.down = true
	d.troubled = true
	return d
}
