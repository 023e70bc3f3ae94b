package circuitbreaker

import (
	"context"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/gate"
	"github.com/circuitbreaker/circuitbreaker/internal/health"
)

// closedState lets calls run, counts their results, and opens the breaker when a trip rule is met. Short of that, it
// refuses the calls that the upstream has no room for, those of low priority first.
type closedState struct {
	baseState
	room     gate.Room       // RampUp, MaxConcurrent, priorities and the retry budget
	detector health.Detector // the default rule, and the limit on an overloaded upstream
	refusals closedRefusals
}

// execute begins the call, unless there is no room for it. Most calls to a healthy upstream are only counted.
func (s *closedState) execute(ctx context.Context, settings *Settings) (recorder, ticket, *RejectedError) {
	if settings.MaxConcurrent == 0 && !s.room.Wary() {
		shard := s.tally.Shard()
		if shard.TryAdmit(s.cb.health.Untimed()) {
			return s, ticket{shard: shard}, nil
		}
	}
	return s.executeIfRoom(priorityOf(ctx), settings)
}

func (s *closedState) executeIfRoom(priority gate.Priority, settings *Settings) (recorder, ticket, *RejectedError) {
	request := s.complete(&gate.Request{Priority: priority}, settings)
	why := s.room.Enter(request)
	if why != gate.None {
		return s.refuse(s.refusals.get(s.cb.Name(), why))
	}
	var t ticket
	if settings.MaxConcurrent > 0 {
		t.slot = callSlot
	}

	if s.tally.Sampled(s.cb.health.Untimed()) {
		admission := s.detector.Admit(s.cb.now(), s.room.Yielding(request), priority == gate.Essential)
		s.cb.noteLimit()
		switch {
		case admission.Silent != nil:
			s.cb.free(t.slot)
			s.trip(s.cb.newOpenBy(finding{RuleSilence, errSilent, *admission.Silent}))
			return nil, ticket{}, stale
		case admission.Limited:
			s.cb.free(t.slot)
			return s.refuse(s.refusals.get(s.cb.Name(), priority.OverLimit()))
		}
		t.mark = admission.Mark
	}
	t.givesWay = s.room.Admitted(request)
	return s.admit(s, t)
}

func (s *closedState) wouldAdmit(priority gate.Priority, settings *Settings) gate.Answer {
	request := s.complete(&gate.Request{Priority: priority}, settings)
	switch {
	case settings.DryRun:
		return gate.Answer{Ready: true}
	case request.Limited && s.detector.Full(s.cb.now(), s.room.Yielding(request)):
		return gate.Answer{In: gate.Recheck}
	}
	return s.room.Ask(request)
}

// complete adds to a request what there is to know of the generation.
func (s *closedState) complete(q *gate.Request, settings *Settings) *gate.Request {
	q.MaxConcurrent = settings.MaxConcurrent
	q.Limited = s.cb.health.Limit() > 0
	q.Slots = &s.cb.slots
	q.Tally = &s.tally
	q.Start = &s.start
	return q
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
	if t.givesWay {
		s.room.Answered()
	}
	if t.mark.Timed() {
		c := s.observe(t, r)
		c.Running = true
		s.learnFrom(c, r.outcome)
	}
}

// record counts a result. Most successes need nothing more.
func (s *closedState) record(t ticket, r result) Outcome {
	if r.outcome == Success && r.stage == 0 && !t.mark.Timed() && !t.givesWay {
		if s.tally.TrySucceed(t.shard) {
			return Success
		}
	}
	return s.recordAndJudge(t, r)
}

func (s *closedState) recordAndJudge(t ticket, r result) Outcome {
	c := s.observe(t, r)
	if c.Parked {
		s.tally.Unpark()
	} else if t.givesWay {
		s.room.Answered()
	}
	if r.abandoned && !c.Parked {
		c.TimedOut = s.detector.Abandoned(c)
		if c.TimedOut { // callers keep giving up, and nothing is answered
			r.outcome = Failure
		}
	}

	s.cb.keepTime(c, r.outcome)
	var recent Counts
	current := s.countResult(t, r, &recent)
	switch {
	case current && r.outcome == Failure:
		s.fail(c, &recent, r.err)
	case current && c.Timed():
		s.learnFrom(c, r.outcome)
	}
	return r.outcome
}

func (s *closedState) learnFrom(c health.Call, outcome Outcome) {
	if outcome == Success {
		s.detector.Succeeded(c)
	} else {
		s.detector.Left(c)
	}
	s.cb.noteLimit()
}

func (s *closedState) fail(c health.Call, recent *Counts, err error) {
	s.room.Failed()
	to := s.judge(c, recent, err)
	if to != nil {
		s.cb.health.OpenedBy(c)
		s.trip(to)
	}
	s.cb.noteLimit()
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
	s.room.AfterOutage(s.cb.rateBeforeOutage(e.from))
	if !s.afterReset {
		s.room.AfterRecovery(settings.RampUp)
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
	s.room.Tick(s.age(), recent.Failures > 0)
	return s.room.Wary() || s.cb.health.Limit() > 0 || s.cb.health.Untimed() > 0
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
