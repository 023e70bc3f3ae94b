package circuitbreaker

import (
	"context"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
)

// hangPatience is how long cancelled calls are ignored while nothing succeeds or answers. Behind a gateway whose
// clients give up, a hung upstream shows only as cancellations.
const hangPatience = 10 * time.Second

// closedState lets calls run, counts their results, and opens the breaker when its rule says so.
type closedState struct {
	baseState
	rule       tripRule
	afterReset bool // it does not follow a recovery, so it forgets the outage and skips RampUp

	ramp          gate.Ramp
	hang          gate.Stopwatch // runs from a cancelled call to the next sign of life
	ramping, full lazyRefusal
}

func (cb *CircuitBreaker) newRecovered(why Reason) *closedState {
	return &closedState{baseState: baseState{cb: cb, origin: origin{reason: why}}, rule: bySettings{}}
}

func (cb *CircuitBreaker) newReset(why Reason) *closedState {
	s := cb.newRecovered(why)
	s.afterReset = true
	return s
}

func (cb *CircuitBreaker) newForcedClosed(why Reason) *closedState {
	s := cb.newReset(why)
	s.rule, s.force, s.rank = noRule{}, forcedClosed, lru.Never
	return s
}

// execute runs the call and counts its result, unless too many calls are running.
func (s *closedState) execute(req request) (reply, *RejectedError) {
	slots, refusal := s.throttle(req.settings)
	if refusal != nil {
		return reply{}, refusal
	}
	return req.run(s.countRequest(ticket{to: s, slots: slots}))
}

func (s *closedState) admit(_ context.Context, settings *Settings) (ticket, *RejectedError) {
	slots, refusal := s.throttle(settings)
	if refusal != nil {
		return ticket{}, refusal
	}
	return s.countRequest(ticket{to: s, slots: slots})
}

// throttle applies RampUp and MaxConcurrent. It returns where the call now holds a slot, if it needs one.
func (s *closedState) throttle(settings *Settings) (*gate.Slots, *RejectedError) {
	if s.ramp.Rising() && !s.ramp.Admits(s.start) {
		return nil, s.countRefusal(s.ramping.get(s.cb, rampingUp))
	}
	if settings.MaxConcurrent == 0 {
		return nil, nil
	}
	if !s.cb.slots.Take(settings.MaxConcurrent) {
		return nil, s.countRefusal(s.full.get(s.cb, atMaxConcurrent))
	}
	return &s.cb.slots, nil
}

func (s *closedState) answer(_ ticket, r result) {
	s.hang.Reset()
	if r.outcome == Success {
		s.tally.Answer()
	}
}

func (s *closedState) record(t ticket, r result) Outcome {
	if r.outcome == Success {
		s.hang.Reset()
	} else if r.progress == abandoned && s.cb.state() == s && s.hang.Run() >= hangPatience {
		r.outcome = Failure
	}
	var recent Counts
	if s.countResult(t, r, &recent) && r.outcome == Failure {
		s.rule.afterFailure(s, r, recent)
	}
	return r.outcome
}

func (s *closedState) trip(to *openState) bool { return s.rule.trip(s, to) }

func (s *closedState) onEnter(number uint64, now time.Time) {
	s.number, s.start = number, now
	settings := s.cb.settings.Load()
	s.tally.SetWindow(settings.newWindow)
	s.cb.backoff.Close(now, s.cb.totals.Rejected)
	if s.afterReset {
		s.cb.backoff.Forget()
	} else {
		s.ramp.Start(settings.RampUp)
	}
	s.cb.lastClosed.Store(s)
}

func (s *closedState) onLeave() { s.tally.Seal() }

func (s *closedState) onConfigure(old, next *Settings) {
	if old.windowShape() != next.windowShape() {
		s.tally.SetWindow(next.newWindow)
	}
}

func (s *closedState) getType() State        { return StateClosed }
func (s *closedState) describe() description { return s.describeAs(StateClosed) }

// A tripRule decides when a closed state opens the breaker.
type tripRule interface {
	afterFailure(s *closedState, r result, recent Counts)
	trip(s *closedState, to *openState) bool
}

// noRule is the rule of a state that is forced closed. Neither failures nor Trip open it.
type noRule struct{}

func (noRule) afterFailure(*closedState, result, Counts) {}
func (noRule) trip(*closedState, *openState) bool        { return true }

// bySettings opens the breaker when asked to, and when any of the rules in its settings is met.
type bySettings struct{}

func (bySettings) trip(s *closedState, to *openState) bool { return s.cb.transition(s, to) }

func (bySettings) afterFailure(s *closedState, r result, recent Counts) {
	if s.shouldTrip(recent) {
		s.cb.transition(s, s.cb.newOpenAfter(ReasonTripped, r.err))
	}
	s.cb.shareFailure()
}

func (s *closedState) shouldTrip(c Counts) bool {
	settings := s.cb.settings.Load()
	if n := settings.streakLimit(); n > 0 && c.ConsecutiveFailures >= n {
		return true
	}
	if rate := settings.FailureRate; rate > 0 && c.Successes+c.Failures >= settings.minCalls() && c.FailureRate() >= rate {
		return true
	}
	return settings.ReadyToTrip != nil && s.cb.askReadyToTrip(settings, c)
}
