package circuitbreaker

import (
	"context"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
)

// closedState lets calls run, counts their results, and opens the breaker when its trip rule says so.
type closedState struct {
	baseState
	tripRule tripRule

	ramp    gate.Ramp
	refusal closedRefusals
}

func (cb *CircuitBreaker) newRecovered(why Reason) *closedState {
	return &closedState{baseState: baseState{cb: cb, origin: origin{reason: why, rule: RuleOverload}}, tripRule: bySettings{}}
}

// newReset returns a closed state that forgets the outage and skips RampUp.
func (cb *CircuitBreaker) newReset(why Reason) *closedState {
	s := cb.newRecovered(why)
	s.afterReset = true
	return s
}

func (cb *CircuitBreaker) newForcedClosed(why Reason) *closedState {
	s := cb.newReset(why)
	s.tripRule, s.force, s.rank = noRule{}, forcedClosed, lru.Never
	return s
}

// execute begins the call, unless the upstream has enough calls already.
func (s *closedState) execute(ctx context.Context, settings *Settings) (recorder, ticket, *RejectedError) {
	if settings.MaxConcurrent == 0 && !s.ramp.Rising() {
		shard := s.tally.Shard()
		if shard.TryAdmit(s.cb.health.Mask()) {
			return s, ticket{shard: shard}, nil
		}
	}
	t, refusal := s.checkLoad()
	if refusal == stale {
		return nil, t, stale
	}
	if refusal == nil && settings.MaxConcurrent > 0 {
		if s.cb.slots.Take(settings.MaxConcurrent) {
			t.slot = callSlot
		} else {
			refusal = s.refusal.get(s.cb.name, atMaxConcurrent)
		}
	}
	if refusal != nil && priorityOf(ctx) != PriorityEssential {
		return s.refuse(refusal)
	}
	return s.admit(s, t)
}

// checkLoad applies RampUp and, to the calls that are sampled, the monitor's view. Under a limit all calls are.
func (s *closedState) checkLoad() (t ticket, _ *RejectedError) {
	if s.ramp.Rising() && !s.ramp.Admits(s.start) {
		return t, s.refusal.get(s.cb.name, rampingUp)
	}
	if !s.tally.Due(s.cb.health.Mask()) {
		return t, nil
	}
	now := s.cb.now()
	a := s.cb.health.Admit(now)
	if a.Silent {
		s.trip(s.cb.newOpenBy(RuleSilence, errSilent))
		return t, stale
	}
	if s.cb.noteLimit(); a.Limited {
		return t, s.refusal.get(s.cb.name, limiting)
	}
	t.began, t.ahead = now, int32(a.Ahead)
	return t, nil
}

func (s *closedState) wouldRefuse(_ Priority, settings *Settings) (*RejectedError, time.Duration) {
	if _, refusal := s.checkLoad(); refusal != nil {
		return refusal, retryThrottled
	}
	if settings.MaxConcurrent > 0 && s.cb.slots.Held() >= settings.MaxConcurrent {
		return s.refusal.get(s.cb.name, atMaxConcurrent), 0
	}
	return nil, 0
}

// retryThrottled is how long a waiter leaves a ramp or a full limit before it asks again.
const retryThrottled = 100 * time.Millisecond

// progress takes a stream or a long poll out of the calls that are waiting for the upstream.
func (s *closedState) progress(t ticket, r result) {
	s.tally.Park(!r.stage.parked())
	if r.outcome != Ignored {
		s.tally.Answer(r.outcome == Success)
	}
	s.learnFrom(t, r)
}

func (s *closedState) record(t ticket, r result) Outcome {
	if r.outcome == Success && t.began == 0 && r.stage == 0 && s.tally.TrySucceed(t.shard) {
		return Success
	}
	if r.abandoned && !r.stage.parked() && s.cb.state() == s && s.cb.health.Abandoned(s.observe(t, r)) {
		r.outcome = Failure
	}
	s.tally.Unpark(r.stage.parked())
	if r.outcome == Failure {
		s.tripRule.fail(s, t, r)
	} else if s.countResult(t, r, nil) {
		s.learnFrom(t, r)
	}
	return r.outcome
}

// learnFrom tells the monitor how long a sampled call took to be answered well, which may begin a limit or move it.
func (s *closedState) learnFrom(t ticket, r result) {
	if t.began != 0 && r.outcome == Success && !r.stage.parked() {
		s.cb.health.Succeeded(s.observe(t, r))
		s.cb.noteLimit()
	}
}

func (s *closedState) trip(to *openState) bool { return s.tripRule.trip(s, to) }

func (s *closedState) onEnter(e entry) {
	s.baseState.onEnter(e)
	now := e.now
	settings := s.cb.settings.Load()
	s.tally.SetWindow(settings.newWindow)
	s.cb.backoff.ClosedAt = now
	if s.afterReset {
		s.cb.backoff.Forget()
		s.cb.health.Forget()
	} else {
		s.ramp.Start(settings.RampUp)
	}
	s.cb.health.SetRole(s.tripRule.role(settings))
	s.cb.health.Start(now.Sub(s.cb.epoch), &s.tally)
}

func (s *closedState) onOpened(now time.Time) { s.cb.countTrip(now) }

func (s *closedState) onLeave() {
	s.cb.health.Stop(s.cb.now())
	s.tally.Seal()
}

func (s *closedState) onConfigure(old, next *Settings) {
	s.cb.health.SetRole(s.tripRule.role(next))
	if old.windowShape() != next.windowShape() {
		s.tally.SetWindow(next.newWindow)
	}
}

func (s *closedState) getType() State { return StateClosed }

func (s *closedState) describe() description {
	d := s.describeAs(StateClosed)
	d.troubled = s.cb.health.Limit() > 0
	return d
}

// A tripRule decides when a closed state opens the breaker.
type tripRule interface {
	// role returns which decisions are the monitor's.
	role(*Settings) health.Role
	// fail counts a failure, and trip carries out a request to open.
	fail(s *closedState, t ticket, r result)
	trip(s *closedState, to *openState) bool
}

// noRule is the rule of a state that is forced closed. Neither failures nor Trip open it.
type noRule struct{}

func (noRule) role(*Settings) health.Role              { return health.Watch }
func (noRule) fail(s *closedState, t ticket, r result) { s.countResult(t, r, new(Counts)) }
func (noRule) trip(*closedState, *openState) bool      { return true }

// bySettings opens the breaker when asked to, and when a rule of its settings is met. If they have none, the monitor
// decides.
type bySettings struct{}

func (bySettings) role(settings *Settings) health.Role     { return settings.monitorRole() }
func (bySettings) trip(s *closedState, to *openState) bool { return s.cb.transition(s, to) }

func (bySettings) fail(s *closedState, t ticket, r result) {
	var recent Counts
	if !s.countResult(t, r, &recent) {
		return
	}
	if settings := s.cb.settings.Load(); settings.hasTripRule() {
		if rule := s.ruleMetBy(&recent, settings); rule != "" {
			s.openAfter(s.observe(t, r), s.cb.newOpenBy(rule, r.err).honouringRetryAfter())
		}
	} else if streak := recent.ConsecutiveFailures; t.began != 0 || streak >= health.Streak { // it can wait for a sample
		if c := s.observe(t, r); s.cb.health.Failed(s.cb.now(), c, streak) {
			s.openAfter(c, s.cb.newOpenBy(RuleFailures, r.err)) // a Retry-After may be meant for one caller: a probe will tell
		}
		s.cb.noteLimit()
	}
	s.cb.shareFailure()
}

// judgeStreak puts to the rules of fail a streak that includes other processes' failures.
func (s *closedState) judgeStreak(failures uint64) *openState {
	settings := s.cb.settings.Load()
	if s.force != notForced {
		return nil
	}
	if rule := s.ruleMetBy(&Counts{Requests: failures, Failures: failures, ConsecutiveFailures: failures}, settings); rule != "" {
		return s.cb.newOpenBy(rule, nil)
	}
	if !settings.hasTripRule() && s.cb.health.Failed(s.cb.now(), health.Call{}, failures) {
		return s.cb.newOpenBy(RuleFailures, nil)
	}
	return nil
}

func (s *closedState) openAfter(c health.Call, to *openState) {
	s.cb.health.OpenedBy(s.cb.now(), c)
	s.trip(to)
}

// ruleMetBy returns the first of the settings' rules that c meets, or "".
func (s *closedState) ruleMetBy(c *Counts, settings *Settings) Rule {
	if n := settings.ConsecutiveFailures; n > 0 && c.ConsecutiveFailures >= uint64(n) {
		return RuleConsecutiveFailures
	}
	if rate, least := settings.FailureRate, settings.minCalls(); rate > 0 {
		met := c.ConsecutiveFailures >= least || c.Successes+c.Failures >= least && c.FailureRate() >= rate
		if c.Successes == 0 { // quick failures may have overtaken slow successes
			met = float64(c.Failures)/float64(c.Failures+s.cb.health.Hopeful(c.Failures)) >= rate && met
		}
		if met {
			return RuleFailureRate
		}
	}
	if settings.ReadyToTrip != nil && s.cb.askReadyToTrip(settings, *c) {
		return RuleReadyToTrip
	}
	return ""
}
