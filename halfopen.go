package circuitbreaker

import (
	"context"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/probe"
)

// halfOpenState lets a few calls through as probes, and their votes close the breaker or open it again.
type halfOpenState struct {
	baseState
	probes  probe.Trial
	refusal *RejectedError
}

// newHalfOpen takes the failure that opened the breaker.
func (cb *CircuitBreaker) newHalfOpen(cause error) *halfOpenState {
	return &halfOpenState{
		baseState: baseState{cb: cb, origin: origin{reason: ReasonTimeout}},
		refusal:   &RejectedError{Name: cb.name, State: StateHalfOpen, Cause: cause, why: noFreeProbe},
	}
}

// execute runs the call as a probe, whose result is its vote. If no probe is free it refuses the call.
func (s *halfOpenState) execute(req request) (reply, *RejectedError) {
	t, ok := s.takeProbe(req.settings)
	if !ok {
		return reply{}, s.countRefusal(s.refusal)
	}
	return req.run(s.countRequest(t))
}

func (s *halfOpenState) admit(_ context.Context, settings *Settings) (ticket, *RejectedError) {
	t, ok := s.takeProbe(settings)
	if !ok {
		return ticket{}, s.countRefusal(s.refusal)
	}
	return s.countRequest(t)
}

// takeProbe leases a probe slot. A probe outlives its lease if it never returns, so MaxConcurrent bounds those too.
func (s *halfOpenState) takeProbe(settings *Settings) (ticket, bool) {
	t := ticket{to: s, slots: &s.cb.probeSlots}
	if !s.cb.mayProbe() || !t.slots.Take(settings.maxUnfinishedProbes(s.cb.slots.Held())) {
		return ticket{}, false
	}
	if t.probe = s.probes.Lease(settings.maxProbes(), settings.probeLease()); t.probe == nil {
		t.slots.Free()
		return ticket{}, false
	}
	s.cb.shareProbe()
	return t, true
}

// answer casts the probe's vote early, so that a long stream does not hold up the recovery.
func (s *halfOpenState) answer(t ticket, r result) { s.vote(t.probe, r) }

func (s *halfOpenState) record(t ticket, r result) Outcome {
	s.countResult(t, r, new(Counts))
	s.vote(t.probe, r)
	return r.outcome
}

func (s *halfOpenState) vote(p *probe.Probe, r result) {
	settings := s.cb.settings.Load()
	switch r.outcome {
	case Success:
		if s.probes.For(p, settings.probeSuccesses()) {
			s.cb.transition(s, s.cb.newRecovered(ReasonRecovered))
		}
	case Failure:
		next := s.cb.newOpenAfter(ReasonProbeFailed, r.err) // before the vote, as it runs users' code that may never return
		if s.probes.Against(p, settings.probeFailures()) {
			s.cb.transition(s, next)
		}
	case Ignored:
		s.probes.Abstain(p)
	}
}

func (s *halfOpenState) trip(to *openState) bool { return s.cb.transition(s, to) }

func (s *halfOpenState) onEnter(number uint64, now time.Time) { s.number, s.start = number, now }
func (s *halfOpenState) onLeave()                             { s.tally.Seal() }
func (s *halfOpenState) getType() State                       { return StateHalfOpen }
func (s *halfOpenState) describe() description                { return s.describeAs(StateHalfOpen) }
