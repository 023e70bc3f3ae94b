package circuitbreaker

import (
	"cmp"
	"context"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/probe"
)

// halfOpenState lets a few calls through as probes, and their votes close the breaker or open it again.
//
// Unless the settings say how many probes there are and how they vote, it sees to it that the trial is fair: neither
// one request that always fails nor the breaker's own refusals can keep it from closing.
type halfOpenState struct {
	baseState
	probes  probe.Trial
	terms   health.Terms
	refusal *RejectedError
}

// newHalfOpen takes the failure that opened the breaker.
func (cb *CircuitBreaker) newHalfOpen(cause error) *halfOpenState {
	return &halfOpenState{
		baseState: baseState{cb: cb, origin: origin{reason: ReasonTimeout}},
		refusal:   &RejectedError{Name: cb.name, State: StateHalfOpen, Cause: cause, why: noFreeProbe},
	}
}

// execute begins the call as a probe, whose result is its vote. If no probe is free it refuses the call.
func (s *halfOpenState) execute(ctx context.Context, settings *Settings) (recorder, ticket, *RejectedError) {
	if priorityOf(ctx) == PriorityEssential {
		return s.admit(&s.baseState, ticket{})
	}
	// A call that is made under a running probe's context joins that probe, which cannot succeed without it.
	if p, ok := ctx.Value(s).(*probe.Probe); ok && s.probes.Running(p) {
		return s.admit(s, ticket{probe: p, began: s.cb.now()})
	}
	t, ok := s.takeProbe(settings)
	if !ok {
		return s.refuse(s.refusal)
	}
	return s.admit(s, t)
}

// takeProbe leases a probe slot. A probe outlives its lease if it never returns, so MaxConcurrent bounds those too.
func (s *halfOpenState) takeProbe(settings *Settings) (ticket, bool) {
	slots := &s.cb.probeSlots
	if !slots.Take(settings.maxUnfinishedProbes(s.cb.slots.Held())) {
		return ticket{}, false
	}
	p := s.probes.Lease(settings.maxProbes(), s.lease(settings))
	if p == nil {
		slots.Free()
		return ticket{}, false
	}
	s.cb.probes.Add(1)
	s.cb.shareProbe()
	return ticket{probe: p, began: s.cb.now(), place: place{slot: probeSlot}}, true
}

func (s *halfOpenState) lease(settings *Settings) time.Duration {
	return cmp.Or(settings.ProbeLease, s.terms.Lease)
}

func (s *halfOpenState) wouldRefuse(_ Priority, settings *Settings) (*RejectedError, time.Duration) {
	if s.cb.probeSlots.Held() >= settings.maxUnfinishedProbes(s.cb.slots.Held()) {
		return s.refusal, 0
	}
	if free, in := s.probes.Free(settings.maxProbes(), s.lease(settings)); !free {
		return s.refusal, in
	}
	return nil, 0
}

// progress lets a stream vote when it answers, so that a long one does not hold up the recovery. A long poll has
// nothing to say yet, and makes room for another probe.
func (s *halfOpenState) progress(t ticket, r result) {
	fair := s.cb.settings.Load().fairTrials()
	switch {
	case r.outcome == Success && fair && s.terms.Proof > 0:
		s.probes.ForAfter(t.probe, s.terms.Proof, func() { s.vote(t, r) })
	case r.outcome != Ignored:
		s.vote(t, r)
	case fair:
		s.probes.Release(t.probe)
	}
}

func (s *halfOpenState) record(t ticket, r result) Outcome {
	s.countResult(t, r, new(Counts))
	if t.slot == probeSlot {
		s.probes.End(t.probe)
	} else if r.outcome == Ignored {
		return Ignored // the vote stays with the call that it joined
	}
	s.vote(t, r)
	return r.outcome
}

func (s *halfOpenState) vote(t ticket, r result) {
	if !s.probes.MayVote(t.probe) {
		return
	}
	settings, start, c := s.cb.settings.Load(), s.start.Sub(s.cb.epoch), s.observe(t, r)
	switch r.outcome {
	case Success:
		s.cb.health.Probed(start, c, true)
		if s.probes.For(t.probe, settings.probeSuccesses()) {
			s.cb.transition(s, s.cb.newRecovered(ReasonRecovered))
		}
	case Failure:
		s.cb.health.Probed(start, c, false)
		next := s.cb.newOpenAfterProbe(r.err) // before the vote, as it runs users' code that may never return
		if settings.fairTrials() && !s.probes.Failed() {
			doubt := health.Doubt{Start: start, Contested: s.cb.contested(), Personal: next.retryAfter > 0}
			s.probes.Extend(s.cb.health.Extension(c, doubt))
		}
		if s.probes.Against(t.probe, settings.probeFailures()) {
			s.cb.health.OpenedBy(c.Ended, c)
			s.cb.transition(s, next)
		}
	case Ignored:
		// A probe that is cut short while calls are refused may have needed them, as one of an errgroup does.
		if settings.fairTrials() && s.getCounts().Rejected > 0 && s.cb.health.Hasty(c) {
			s.probes.Widen()
		}
		s.probes.Abstain(t.probe)
	}
}

// judgeStreak counts other processes' failed probes as votes against.
func (s *halfOpenState) judgeStreak(failures uint64) *openState {
	if failures < uint64(s.cb.settings.Load().probeFailures()) {
		return nil
	}
	return s.cb.newOpenFor(ReasonProbeFailed, 0)
}

func (s *halfOpenState) trip(to *openState) bool { return s.cb.transition(s, to) }

func (s *halfOpenState) onEnter(e entry) {
	s.baseState.onEnter(e)
	s.terms = s.cb.health.Terms()
}

func (s *halfOpenState) stepToTrial() state { return nil }

func (s *halfOpenState) onLeave() {
	s.probes.Stop()
	s.tally.Seal()
}

func (s *halfOpenState) getType() State { return StateHalfOpen }

func (s *halfOpenState) describe() description {
	d := s.describeAs(StateHalfOpen)
	d.probeLease = s.lease(s.cb.settings.Load())
	d.down = true
	d.troubled = true
	return d
}
