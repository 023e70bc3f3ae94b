package circuitbreaker

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/probe"
)

// halfOpenState hands out probes, and lets their results decide whether to close or to open again.
type halfOpenState struct {
	stay
	cause error // the failure that opened the breaker

	poll    probe.Poll
	refused *RejectedError
}

func (s *halfOpenState) getType() State { return StateHalfOpen }

func (s *halfOpenState) onEnter() { s.refused = s.refusal(StateHalfOpen, s.cause, noFreeProbe) }

func (s *halfOpenState) execute(req func() (any, error)) (any, error) { return execute(s, req) }

func (s *halfOpenState) admit(settings *Settings) (ticket, *RejectedError) {
	if s.cb.mayProbe() {
		if p := s.poll.Lease(settings.maxProbes(), settings.probeLease()); p != nil {
			return s.accept(ticket{probe: p})
		}
	}
	return s.refuse(s.refused, settings.DryRun)
}

// answer casts the probe's vote early, so that a long stream does not hold up the recovery.
func (s *halfOpenState) answer(t ticket, r result) { s.vote(t.probe, r) }

func (s *halfOpenState) record(t ticket, r result) Outcome {
	switch r.outcome {
	case Success:
		s.countSuccess(t)
	case Failure:
		s.countFailure(r, new(Counts))
	case Ignored:
		s.countIgnored()
	}
	s.vote(t.probe, r)
	return r.outcome
}

func (s *halfOpenState) vote(p *probe.Probe, r result) {
	settings := s.cb.settings.Load()
	switch r.outcome {
	case Success:
		if s.poll.For(p, settings.probeSuccesses()) {
			s.cb.transition(s, &closedState{stay: stay{reason: ReasonRecovered}})
		}
	case Failure:
		next := openAfter(s.cb, ReasonProbeFailed, r.err) // first, as it runs users' code that may never return
		if s.poll.Against(p, settings.probeFailures()) {
			s.cb.transition(s, next)
		}
	case Ignored:
		s.poll.Abstain(p)
	}
}

func (s *halfOpenState) trip(d time.Duration) bool {
	return s.cb.transition(s, openFor(ReasonManual, d))
}
