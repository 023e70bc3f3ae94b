package circuitbreaker

import (
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/alarm"
)

// openState refuses every call and waits for its period to end. Forced, it has no deadline.
type openState struct {
	stay
	period     time.Duration // as asked for; 0 for the usual one
	retryAfter time.Duration // what the upstream asked for

	retryAt  time.Time
	deadline alarm.Alarm
	refused  atomic.Pointer[RejectedError] // one value for all calls, so that refusing allocates nothing
}

// openAfter returns the open state that follows a failure.
func openAfter(cb *CircuitBreaker, reason Reason, failure error) *openState {
	return &openState{stay: stay{reason: reason, err: failure}, retryAfter: cb.askRetryAfter(failure)}
}

// openFor returns an open state that lasts for d, or for the usual period if d is not positive.
func openFor(reason Reason, d time.Duration) *openState {
	return &openState{stay: stay{reason: reason}, period: d}
}

func (s *openState) getType() State        { return StateOpen }
func (s *openState) getRetryAt() time.Time { return s.retryAt }

func (s *openState) onEnter() {
	s.cb.outage.Open(s.start, s.cb.totals.Rejected)
	if s.forced {
		s.setRetryAt(time.Time{})
		return
	}
	period := s.periodFrom(s.start, s.period)
	s.setRetryAt(s.start.Add(period))
	s.deadline.Set(s.start, period, func() { s.expire() })
}

func (s *openState) onLeave() {
	s.deadline.Stop()
	s.cb.outage.WasOpen(time.Since(s.start))
	s.stay.onLeave()
}

func (s *openState) execute(req func() (any, error)) (any, error) { return execute(s, req) }

func (s *openState) admit(settings *Settings) (ticket, *RejectedError) {
	if s.deadline.Check() && s.expire() {
		return ticket{}, stale
	}
	return s.refuse(s.refused.Load(), settings.DryRun && !s.forced)
}

// record has nothing to count, as an open state admits no call.
func (s *openState) record(_ ticket, r result) Outcome { return r.outcome }

// expire is asked by the timer and by every caller, so that the period is exact whichever comes first.
func (s *openState) expire() bool {
	if !s.deadline.Passed() {
		return false
	}
	s.cb.transition(s, &halfOpenState{stay: stay{reason: ReasonTimeout}, cause: s.err})
	return true
}

// trip only lengthens the period.
func (s *openState) trip(d time.Duration) bool {
	return s.forced || s.cb.amend(s, func() bool {
		now := time.Now()
		return s.lengthen(now.Add(s.periodFrom(now, d)))
	})
}

func (s *openState) lengthen(until time.Time) bool {
	if s.forced || !s.deadline.PutOff(until) {
		return false
	}
	if until.After(s.retryAt) {
		s.setRetryAt(until)
	}
	return true
}

func (s *openState) periodFrom(now time.Time, asked time.Duration) time.Duration {
	if asked > 0 {
		return asked
	}
	return s.cb.outage.Period(s.cb.settings.Load().periodLimits(), now, s.cb.totals.Rejected, s.retryAfter)
}

func (s *openState) setRetryAt(t time.Time) {
	refusal := s.refusal(StateOpen, s.err, "")
	s.retryAt, refusal.RetryAt = t, t
	s.refused.Store(refusal)
}
