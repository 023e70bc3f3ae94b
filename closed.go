package circuitbreaker

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
)

// hangPatience is how long cancelled calls are ignored while nothing succeeds or answers. Behind a gateway whose
// clients give up, a hung upstream shows only as cancellations.
const hangPatience = 10 * time.Second

// closedState lets calls run, counts their results and decides when to trip. Forced, it has no trip rule.
type closedState struct {
	stay
	afresh bool // it follows Reset, not a recovery

	ramp          gate.Ramp
	hang          gate.Stopwatch // runs from a cancelled call to the next sign of life
	ramping, full keptRefusal
}

func (s *closedState) getType() State { return StateClosed }

func (s *closedState) onEnter() {
	settings := s.cb.settings.Load()
	s.tally.SetWindow(settings.newWindow)
	s.cb.outage.Close(s.start, s.cb.totals.Rejected)
	if s.afresh {
		s.cb.outage.Forget()
	} else if settings.RampUp > 0 {
		s.ramp.Start(settings.RampUp)
	}
}

func (s *closedState) onConfigure(old, next *Settings) {
	if old.windowShape() != next.windowShape() {
		s.tally.SetWindow(next.newWindow)
	}
}

func (s *closedState) execute(req func() (any, error)) (any, error) { return execute(s, req) }

func (s *closedState) admit(settings *Settings) (ticket, *RejectedError) {
	if s.ramp.Rising() || settings.MaxConcurrent > 0 {
		return s.admitSome(settings)
	}
	t := ticket{lane: s.tally.TryAdmit(), plain: !settings.timed()}
	if t.lane != nil {
		return t, nil
	}
	return s.accept(t)
}

// admitSome applies RampUp and MaxConcurrent.
func (s *closedState) admitSome(settings *Settings) (ticket, *RejectedError) {
	if s.ramp.Rising() && !s.ramp.Admits(s.start) {
		return s.refuse(s.ramping.get(s, rampingUp), settings.DryRun)
	}
	if settings.MaxConcurrent == 0 {
		return s.accept(ticket{})
	}
	if !s.cb.slots.Take(settings.MaxConcurrent) {
		return s.refuse(s.full.get(s, atMaxConcurrent), settings.DryRun)
	}
	return s.accept(ticket{slot: true})
}

func (s *closedState) answer(_ ticket, r result) {
	s.hang.Reset()
	if r.outcome == Success {
		s.tally.Answer()
	}
}

func (s *closedState) record(t ticket, r result) Outcome {
	if r.outcome != Success {
		return s.recordError(r)
	}
	s.hang.Reset()
	if !s.tally.TrySucceed(t.lane) {
		s.countSuccess(t)
	}
	return Success
}

func (s *closedState) recordError(r result) Outcome {
	hung := r.progress == abandoned && s.cb.state() == s && s.hang.Run() >= hangPatience
	if r.outcome == Ignored && !hung {
		s.countIgnored()
		return Ignored
	}
	var recent Counts
	if s.countFailure(r, &recent) && !s.forced {
		if s.shouldTrip(&recent) {
			s.cb.transition(s, openAfter(s.cb, ReasonTripped, r.err))
		}
		s.cb.shareFailure()
	}
	return Failure
}

func (s *closedState) shouldTrip(c *Counts) bool {
	settings := s.cb.settings.Load()
	if n := settings.streakLimit(); n > 0 && c.ConsecutiveFailures >= n {
		return true
	}
	if rate := settings.FailureRate; rate > 0 && c.Successes+c.Failures >= settings.minCalls() && c.FailureRate() >= rate {
		return true
	}
	return settings.ReadyToTrip != nil && s.cb.askReadyToTrip(settings, *c)
}

func (s *closedState) trip(d time.Duration) bool {
	return s.forced || s.cb.transition(s, openFor(ReasonManual, d))
}
