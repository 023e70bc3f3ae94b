package circuitbreaker

import (
	"context"
	"math"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
)

// closedState lets calls run, counts their results, and opens the breaker when a trip rule is met. Short of that, it
// refuses the calls that the upstream has no room for, those of low priority first.
type closedState struct {
	baseState
	wary      atomic.Bool  // it is ramping up or has had a failure lately, so priorities matter
	givingWay atomic.Int32 // the calls of low priority that are waiting for the upstream, under a limit
	rampUp    time.Duration
	usualRate float64 // successes a second, before the outage that this generation ends; or 0
	detector  health.Detector
	rations   atomic.Pointer[rations]
}

// rations is what a closed state needs once there is not room for every call. It is made then, so that an idle breaker
// stays small and a busy one allocates nothing.
type rations struct {
	demand   gate.Demand
	budget   gate.Budget
	refusals [atMaxConcurrent + 1]RejectedError
}

func (s *closedState) needRations() *rations {
	if s.rations.Load() == nil {
		s.rations.CompareAndSwap(nil, &rations{refusals: closedRefusals(s.cb.Name()), budget: gate.NewBudget(s.cb.clockAt(s.start))})
	}
	return s.rations.Load()
}

func (cb *CircuitBreaker) newRecovered(why Reason) *closedState {
	return &closedState{baseState: baseState{cb: cb, origin: origin{reason: why}}}
}

// newReset returns a closed state that forgets the outage and skips RampUp.
func (cb *CircuitBreaker) newReset(why Reason) *closedState {
	s := cb.newRecovered(why)
	s.afterReset = true
	return s
}

func (cb *CircuitBreaker) newForcedClosed(why Reason) *closedState {
	s := cb.newReset(why)
	s.force = forcedClosed
	s.rank = lru.Never
	return s
}

// execute begins the call, unless there is no room for it. Most calls to a healthy upstream are only counted.
func (s *closedState) execute(ctx context.Context, settings *Settings) (recorder, ticket, *RejectedError) {
	if settings.MaxConcurrent == 0 && !s.wary.Load() {
		shard := s.tally.Shard()
		if shard.TryAdmit(s.cb.health.Untimed()) {
			return s, ticket{shard: shard}, nil
		}
	}
	return s.executeIfRoom(priorityOf(ctx), settings)
}

func (s *closedState) executeIfRoom(priority Priority, settings *Settings) (recorder, ticket, *RejectedError) {
	if priority == 0 && s.isCrowded(settings) {
		s.needRations().demand.Note(s.cb.now())
	}
	var t ticket
	why := s.objection(priority, settings)
	if why == 0 {
		t.slot, why = s.takeSlot(priority, settings)
	}
	if why != 0 {
		return s.refuseBecause(why, priority)
	}

	if s.tally.Sampled(s.cb.health.Untimed()) {
		admission := s.detector.Admit(s.cb.now(), s.makingRoomFor(priority), priority == PriorityEssential)
		if admission.Silent != nil {
			s.cb.free(t.slot)
			s.trip(s.cb.newOpenBy(finding{RuleSilence, errSilent, *admission.Silent}))
			return nil, ticket{}, stale
		}
		if admission.Limited {
			s.cb.free(t.slot)
			return s.refuseBecause(limiting, priority)
		}
		t.mark = admission.Mark
	}

	if priority == PriorityRetry && s.hasBudget() {
		s.needRations().budget.Spend(s.cb.now(), s.requests())
	}
	if priority.givesWay() && s.limited() {
		t.givesWay = true
		s.givingWay.Add(1)
	}
	return s.admit(s, t)
}

// objection returns why the ramp, the retry budget or MaxConcurrent has no room for a call, or 0.
func (s *closedState) objection(priority Priority, settings *Settings) refusalReason {
	switch {
	case priority == PriorityEssential:
		return 0
	case priority == PriorityRetry && s.hasBudget() && !s.needRations().budget.Allows(s.cb.now(), s.requests()):
		return overBudget
	case priority.givesWay() && s.isCrowded(settings) && s.needRations().demand.Recent(s.cb.now()):
		return givingWay
	case s.isRampingUp() && !s.rampAdmits():
		return rampingUp
	case settings.MaxConcurrent > 0 && s.cb.slots.Held() >= settings.MaxConcurrent:
		return atMaxConcurrent
	}
	return 0
}

func (s *closedState) limited() bool     { return s.cb.health.Limit() > 0 }
func (s *closedState) hasBudget() bool   { return s.wary.Load() || s.limited() }
func (s *closedState) isRampingUp() bool { return s.rampUp > 0 && s.wary.Load() && s.age() < s.rampUp }

// isCrowded reports whether a call of low priority might take the room of a user's.
func (s *closedState) isCrowded(settings *Settings) bool {
	return s.isRampingUp() || s.cb.slots.Crowded(settings.MaxConcurrent)
}

func (s *closedState) rampAdmits() bool {
	requests, rejected := s.tally.Arrivals()
	return gate.RampAdmits(requests+rejected, s.age(), s.rampUp, s.usualRate)
}

func (s *closedState) requests() uint64 {
	requests, _ := s.tally.Arrivals()
	return requests
}

// makingRoomFor returns how many of the waiting calls do not count against this one under a limit. So calls of low
// priority get only the room that users' calls leave.
func (s *closedState) makingRoomFor(priority Priority) int {
	if priority.givesWay() {
		return 0
	}
	return int(s.givingWay.Load())
}

func (s *closedState) takeSlot(priority Priority, settings *Settings) (slot, refusalReason) {
	limit := settings.MaxConcurrent
	if limit == 0 {
		return noSlot, 0
	}
	if priority == PriorityEssential {
		limit = math.MaxInt
	}
	if !s.cb.slots.Take(limit) {
		return noSlot, atMaxConcurrent
	}
	return callSlot, 0
}

func (s *closedState) refuseBecause(why refusalReason, priority Priority) (recorder, ticket, *RejectedError) {
	if priority.givesWay() && why == limiting {
		why = givingWay
	}
	return s.refuse(&s.needRations().refusals[why])
}

// wouldAdmit lets waiters go at a pace that starts from the usual rate, or they would cause the next outage.
func (s *closedState) wouldAdmit(priority Priority, settings *Settings) gate.Answer {
	why := s.objection(priority, settings)
	switch {
	case settings.DryRun:
		return gate.Answer{Ready: true}
	case why == atMaxConcurrent:
		return gate.Answer{}
	case why == rampingUp:
		return gate.Answer{In: gate.LotLasts(s.usualRate)}
	case why != 0 || s.limited() && s.detector.Full(s.cb.now(), s.makingRoomFor(priority)):
		return gate.Answer{In: gate.Recheck}
	case s.usualRate == 0:
		return gate.Answer{Ready: true}
	}
	return gate.Answer{Ready: true, Pace: gate.Pace(s.usualRate, s.age()-s.rampUp, s.tally.Progress().Successes)}
}

// progress takes a stream or a long poll out of the calls that are waiting for the upstream.
func (s *closedState) progress(t ticket, r result) {
	if r.outcome != Ignored {
		s.tally.Answer(r.outcome == Success)
	}
	if r.stage.parked() {
		return
	}
	s.tally.Park()
	s.stopsWaiting(t, r)
	if !t.mark.Timed() {
		return
	}
	c := s.observe(t, r)
	c.Running = true
	if r.outcome == Success {
		s.detector.Succeeded(c)
		s.cb.noteLimit()
	} else {
		s.detector.Left(c)
	}
}

// record counts a result. Most successes need nothing more.
func (s *closedState) record(t ticket, r result) Outcome {
	if r.outcome == Success && !t.mark.Timed() && !t.givesWay && r.stage == 0 {
		if s.tally.TrySucceed(t.shard) {
			return Success
		}
	}
	return s.recordAndJudge(t, r)
}

func (s *closedState) recordAndJudge(t ticket, r result) Outcome {
	c := s.observe(t, r)
	s.stopsWaiting(t, r)
	if r.stage.parked() {
		s.tally.Unpark()
	} else if r.abandoned {
		if c.TimedOut = s.detector.Abandoned(c); c.TimedOut {
			r.outcome = Failure
		}
	}

	if r.outcome != Failure && c.Timed() && s.cb.health.Untimed() == 0 {
		s.cb.keepTime(c.Ended)
	} else {
		s.cb.keepTicking()
	}
	var recent Counts
	current := s.countResult(t, r, &recent)
	switch {
	case !current:
	case r.outcome == Failure:
		s.fail(c, &recent, r.err)
	case !c.Timed():
	case r.stage.parked() && r.outcome == Success:
		s.detector.Finished(c)
	case r.stage.parked():
	case r.outcome == Success:
		s.detector.Succeeded(c)
		s.cb.noteLimit()
	default:
		s.detector.Left(c)
	}
	return r.outcome
}

func (s *closedState) stopsWaiting(t ticket, r result) {
	if t.givesWay && !r.stage.parked() {
		s.givingWay.Add(-1)
	}
}

func (s *closedState) fail(c health.Call, recent *Counts, err error) {
	if !s.wary.Load() {
		s.wary.Store(true)
	}
	if to := s.judge(c, recent, err); to != nil {
		s.cb.health.OpenedBy(c)
		s.trip(to)
	}
	s.cb.shareFailure()
}

// judge returns the open state that a failure leads to, or nil. The settings' rules decide if there are any.
func (s *closedState) judge(c health.Call, recent *Counts, err error) *openState {
	settings := s.cb.settings.Load()
	if s.force == forcedClosed {
		return nil
	}
	if settings.hasTripRule() {
		rule, verdict := s.cb.ruleMetBy(recent, settings, &s.detector)
		if rule == "" {
			return nil
		}
		return s.cb.newOpenBy(finding{rule, err, verdict}).honouringRetryAfter()
	}
	if !c.Timed() && recent.ConsecutiveFailures < health.Streak {
		return nil
	}
	verdict := s.detector.Failed(s.cb.now(), c, recent.ConsecutiveFailures)
	if verdict == nil {
		return nil
	}
	return s.cb.newOpenBy(finding{RuleFailures, err, *verdict}) // a Retry-After may be for one caller: a probe will tell
}

func (s *closedState) judgeStreak(failures uint64) *openState {
	return s.judge(health.Call{}, &Counts{Requests: failures, Failures: failures, ConsecutiveFailures: failures}, nil)
}

func (s *closedState) trip(to *openState) bool {
	if s.force == forcedClosed {
		return true
	}
	return s.cb.transition(s, to)
}

func (s *closedState) onEnter(e entry) {
	s.baseState.onEnter(e)
	settings := s.cb.settings.Load()
	if e.from != nil {
		s.cb.noteClosed(e.now, s.afterReset)
	}
	s.usualRate = s.cb.rateBeforeOutage(e.from)
	if !s.afterReset {
		s.rampUp = settings.RampUp
		s.wary.Store(true)
	}
	s.tally.SetWindow(settings.newWindow)
	s.detector.Start(&s.cb.health, &s.tally, s.cb.clockAt(e.now))
	s.detector.SetRole(settings.detectorRole(s.force))
}

func (s *closedState) onLeave() {
	s.detector.Stop(s.cb.now())
	s.tally.Seal()
}

func (s *closedState) onOpened(now time.Time) { s.cb.noteTrip(now) }

func (s *closedState) onConfigure(old, next *Settings) {
	s.detector.SetRole(next.detectorRole(s.force))
	if old.windowShape() != next.windowShape() {
		s.tally.SetWindow(next.newWindow)
	}
}

func (s *closedState) onTick(recent Recent) (again bool) {
	s.detector.Tick(s.cb.now())
	s.wary.Store(recent.Failures > 0 || s.isRampingUp())
	return s.wary.Load() || s.limited() || s.cb.health.Untimed() > 0
}

func (s *closedState) getType() State { return StateClosed }

func (s *closedState) describe() description {
	d := s.describeAs(StateClosed)
	if s.cb.limited.Load() {
		d.troubled = true
		d.rule = RuleOverload
		d.Evidence = s.cb.health.LimitEvidence()
	}
	return d
}
