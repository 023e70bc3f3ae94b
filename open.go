package circuitbreaker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/alarm"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
)

// openState refuses every call until its deadline, and then lets the breaker go half-open.
type openState struct {
	baseState
	deadline   deadline
	period     time.Duration // as asked for; the usual one if it is not positive
	retryAfter time.Duration // what the upstream asked for
	why        refusalReason

	refusal atomic.Pointer[RejectedError] // one value for all calls, so that refusing allocates nothing
}

// A deadline is the end of an open state: an [alarm.Alarm] or, for one that is forced, [alarm.Never].
type deadline interface {
	Set(at time.Time, ring func())
	At() time.Time
	Left() time.Duration
	Passed() bool
	Check() bool
	PutOff(to time.Time) bool
	Stop()
}

// newOpenFor returns an open state that lasts for d, or for the usual period if d is not positive.
func (cb *CircuitBreaker) newOpenFor(why Reason, d time.Duration) *openState {
	return &openState{
		baseState: baseState{cb: cb, origin: origin{reason: why, rule: Rule(why), rank: lru.Last}},
		deadline:  new(alarm.Alarm), period: d,
	}
}

// newOpenBy returns the open state that follows a trip by a rule.
func (cb *CircuitBreaker) newOpenBy(rule Rule, failure error) *openState {
	s := cb.newOpenFor(ReasonTripped, 0)
	s.rule, s.err = rule, failure
	return s
}

func (cb *CircuitBreaker) newOpenAfterProbe(failure error) *openState {
	s := cb.newOpenFor(ReasonProbeFailed, 0)
	s.err = failure
	return s.honouringRetryAfter()
}

// honouringRetryAfter makes the period at least as long as the failure asks for, if it has a RetryAfter method.
func (s *openState) honouringRetryAfter() *openState {
	s.retryAfter = s.cb.askRetryAfter(s.err)
	return s
}

func (cb *CircuitBreaker) newForcedOpen(why Reason) *openState {
	return &openState{
		baseState: baseState{cb: cb, origin: origin{reason: why, rule: RuleForced, force: forcedOpen, rank: lru.Never}},
		deadline:  alarm.Never{}, why: byForce,
	}
}

// execute refuses the call.
func (s *openState) execute(request) (reply, *RejectedError) { return reply{}, s.refuse() }

func (s *openState) admit(context.Context, *Settings) (ticket, *RejectedError) {
	return ticket{}, s.refuse()
}

func (s *openState) refuse() *RejectedError {
	if s.deadline.Check() && s.expire() {
		return stale
	}
	return s.countRefusal(s.refusal.Load())
}

func (s *openState) wouldRefuse(*Settings) (*RejectedError, time.Duration) {
	return s.refusal.Load(), s.deadline.Left()
}

// expire ends the state if its deadline has passed. Callers ask as well as the timer, so the period is exact even if
// the timer is late.
func (s *openState) expire() bool {
	if !s.deadline.Passed() {
		return false
	}
	s.cb.transition(s, s.cb.newHalfOpen(s.err))
	return true
}

// trip only lengthens the period.
func (s *openState) trip(to *openState) bool {
	return s.cb.updateIfCurrent(s, func() bool {
		s.rule = to.rule // a fleet tells a command from a health check by it
		return s.lengthen(to.endFrom(time.Now()))
	})
}

// lengthen puts off the deadline, and reports false if that has passed already. The caller holds the breaker's lock.
func (s *openState) lengthen(until time.Time) bool {
	defer s.renewRefusal()
	return s.deadline.PutOff(until)
}

func (s *openState) onEnter(number uint64, now time.Time) {
	s.number, s.start = number, now
	s.cb.backoff.Open(now, s.cb.totals.Rejected)
	s.deadline.Set(s.endFrom(now), func() { s.expire() })
	s.renewRefusal()
	s.dropNeedlessTimer()
}

func (s *openState) onLeave() {
	s.deadline.Stop()
	s.cb.backoff.WasOpen(time.Since(s.start))
	s.tally.Seal()
}

// dropNeedlessTimer lets an evicted breaker be collected before its period ends, unless a subscriber waits to hear.
func (s *openState) dropNeedlessTimer() {
	if s.cb.evicted && !s.cb.subscribers.Load().any() {
		s.deadline.Stop()
	}
}

func (s *openState) endFrom(now time.Time) time.Time {
	if s.period > 0 {
		return now.Add(s.period)
	}
	cb := s.cb
	return now.Add(cb.backoff.Period(cb.settings.Load().periodLimits(), now, cb.totals.Rejected, cb.health.Rate(), s.retryAfter))
}

func (s *openState) renewRefusal() {
	s.refusal.Store(&RejectedError{Name: s.cb.name, State: StateOpen, RetryAt: s.deadline.At(), Cause: s.err, why: s.why})
}

func (s *openState) getType() State { return StateOpen }

func (s *openState) describe() description {
	d := s.describeAs(StateOpen)
	d.retryAt, d.troubled = s.deadline.At(), true
	return d
}
