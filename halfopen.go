package circuitbreaker

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/probe"
)

// halfOpenState lets a few calls through as probes, and their votes close the breaker or open it again.
type halfOpenState struct {
	baseState
	opened   finding // why the breaker last opened
	probes   probe.Set
	trial    health.Trial  // fixed by the settings, or else fair
	reserved time.Duration // for so long only a user's call may be a probe

	noProbe, notYours *RejectedError
}

// A voter is the recorder of one probe, and of the calls that join it.
type voter struct {
	*halfOpenState
	probe *probe.Probe
}

// A probeKey finds the voter in a probe's context.
type probeKey struct{ cb *CircuitBreaker }

// execute begins the call as a probe, whose result is its vote. If no probe is free it refuses the call.
func (s *halfOpenState) execute(ctx context.Context, settings *Settings) (recorder, ticket, *RejectedError) {
	priority := priorityOf(ctx)
	if priority == gate.Essential {
		return s.admit(&s.baseState, ticket{})
	}
	// A call that is made under a running probe's context joins that probe, which cannot succeed without it.
	v, _ := ctx.Value(probeKey{s.cb}).(*voter)
	if v != nil && v.halfOpenState == s && s.probes.Running(v.probe) {
		return s.admit(v, ticket{mark: health.Mark{Began: s.cb.now()}})
	}
	if priority.GivesWay() && s.age() < s.reserved {
		return s.refuse(s.notYours)
	}

	// A probe outlives its lease if it never returns, so MaxConcurrent bounds those too.
	if !s.cb.probeSlots.Take(s.cb.maxUnfinishedProbes(settings)) {
		return s.refuse(s.noProbe)
	}
	p := s.probes.Lease(settings.maxProbes(), s.lease(settings))
	if p == nil {
		s.cb.free(probeSlot)
		return s.refuse(s.noProbe)
	}
	to, t, refusal := s.admit(&voter{s, p}, ticket{mark: health.Mark{Began: s.cb.now()}, slot: probeSlot})
	if refusal == nil {
		s.cb.noteProbe() // only now, as a fleet announces no probe that it does not find in flight
	}
	return to, t, refusal
}

func (s *halfOpenState) lease(settings *Settings) time.Duration {
	return cmp.Or(settings.ProbeLease, s.trial.Lease())
}

func (s *halfOpenState) wouldAdmit(priority gate.Priority, settings *Settings) gate.Answer {
	reservedFor := s.reserved - s.age()
	switch {
	case settings.DryRun:
		return gate.Answer{Ready: true}
	case priority.GivesWay() && reservedFor > 0:
		return gate.Answer{In: reservedFor}
	case s.cb.probeSlots.Held() >= s.cb.maxUnfinishedProbes(settings):
		return gate.Answer{}
	}
	free, in := s.probes.Free(settings.maxProbes(), s.lease(settings))
	return gate.Answer{Ready: free, In: in}
}

// progress lets a stream vote when it answers, so that a long one does not hold up the recovery.
func (v *voter) progress(t ticket, r result) {
	switch {
	case r.outcome == Ignored:
		v.trial.Polling(v.probe)
	case r.outcome == Success && v.trial.Proof() > 0:
		v.probes.ForAfter(v.probe, v.trial.Proof(), func() { v.vote(t, r) })
	default:
		v.vote(t, r)
	}
}

func (v *voter) record(t ticket, r result) Outcome {
	v.baseState.record(t, r)
	if t.slot == probeSlot {
		v.probes.End(v.probe)
	} else if r.outcome == Ignored {
		return Ignored // the vote stays with the call that it joined
	}
	v.vote(t, r)
	return r.outcome
}

func (v *voter) vote(t ticket, r result) {
	if !v.probes.MayVote(v.probe) {
		return
	}
	settings := v.cb.settings.Load()
	c := v.observe(t, r)
	switch r.outcome {
	case Success:
		v.trial.Succeeded(c)
		closes := v.probes.For(v.probe, settings.probeSuccesses())
		if closes {
			v.cb.transition(v.halfOpenState, v.cb.newRecovered(ReasonRecovered))
		}
	case Failure:
		next := v.reopening(r.err, 0).honouringRetryAfter() // before the vote, as it runs users' code that may never return
		v.trial.Failed(c, health.Circumstances{OthersRefused: v.cb.contested(), RetryAfter: next.retryAfter > 0})
		opens := v.probes.Against(v.probe, settings.probeFailures())
		if opens {
			v.cb.transition(v.halfOpenState, next)
		}
	case Ignored:
		v.trial.Ignored(c, health.Circumstances{OthersRefused: v.getCounts().Rejected > 0})
		v.probes.Abstain(v.probe)
	}
}

// reopening returns the open state that follows a failed probe, or so many of a fleet's.
func (s *halfOpenState) reopening(err error, fleetFailures uint64) *openState {
	successes, failures := s.probes.Votes()
	failures = max(failures+1, int(fleetFailures))
	verdict := health.Verdict{Failed: failures, Calls: failures + successes}
	verdict.Evidence = "the probe failed"
	if verdict.Calls > 1 {
		verdict.Evidence = fmt.Sprintf("%d of %d probes failed", verdict.Failed, verdict.Calls)
	}
	next := s.cb.newOpenBy(finding{RuleProbeFailed, err, verdict})
	next.reason = ReasonProbeFailed
	return next
}

// judgeStreak counts other processes' failed probes as votes against.
func (s *halfOpenState) judgeStreak(failures uint64) *openState {
	if failures < uint64(s.cb.settings.Load().probeFailures()) {
		return nil
	}
	return s.reopening(nil, failures)
}

func (s *halfOpenState) trip(to *openState) bool { return s.cb.transition(s, to) }

func (s *halfOpenState) stepToTrial() state { return nil }

func (s *halfOpenState) onEnter(e entry) {
	s.baseState.onEnter(e)
	if s.cb.settings.Load().fixesTrial() {
		s.trial = s.cb.health.FixedTrial()
	} else {
		s.trial = s.cb.health.FairTrial(&s.probes, s.cb.clockAt(e.now))
	}
}

func (s *halfOpenState) onLeave() {
	s.probes.Stop()
	s.tally.Seal()
}

func (s *halfOpenState) getType() State { return StateHalfOpen }

func (s *halfOpenState) describe() description {
	d := s.describeAs(StateHalfOpen)
	d.opened = s.opened
	d.probeLease = s.lease(s.cb.settings.Load())
	d.down = true
	d.troubled = true
	return d
}
