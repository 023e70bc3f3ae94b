package circuitbreaker

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

func init() {
	hook.BreakerOf = func(cb any) hook.Breaker { return remote{cb.(*CircuitBreaker)} }
	hook.GroupOf = func(g any) hook.Group { return remoteGroup{g.(*Group)} }
}

// causes leaves out the passive reasons, which the fleet must not publish.
var causes = map[Reason]hook.Cause{
	ReasonTripped:     hook.Results,
	ReasonProbeFailed: hook.Results,
	ReasonRecovered:   hook.Results,
	ReasonManual:      hook.Command,
}

// shareChange runs under the breaker's lock. was is the state before the change.
func (cb *CircuitBreaker) shareChange(was state) {
	o := cb.observer.Load()
	if o == nil {
		return
	}
	s, made := cb.status(), cb.state().describe()
	if cb.state() != was {
		(*o).Changed(s, made.cause())
	} else if !s.Forced { // Trip or TripWithCause has lengthened the period
		s.Since, made.reason = time.Now(), ReasonManual
		(*o).Changed(s, made.cause())
	}
}

// shareRepeat tells the fleet that the force of s has been given again, which outranks a Reset that this process has
// missed. It reports false if s is no longer current.
func (cb *CircuitBreaker) shareRepeat(s state) bool {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	if o := cb.observer.Load(); o != nil && cb.state() == s {
		status := cb.status()
		status.Since = time.Now()
		(*o).Changed(status, hook.Command)
	}
	return cb.state() == s
}

func (d description) cause() hook.Cause {
	if d.rule == RuleHealthCheck {
		return hook.HealthCheck
	}
	return causes[d.reason]
}

func (cb *CircuitBreaker) shareFailure() {
	if o := cb.observer.Load(); o != nil {
		(*o).Failed()
	}
}

func (cb *CircuitBreaker) shareProbe() {
	if o := cb.observer.Load(); o != nil {
		(*o).Probing()
	}
}

func (g *Group) shareAdded(cb *CircuitBreaker) {
	if g.added != nil {
		g.added(cb.name, remote{cb}, true)
	}
}

func (g *Group) shareEvicted(cb *CircuitBreaker) {
	g.hasEvicted.Store(true)
	if g.added != nil {
		remote{cb}.Detach()
	}
}

// status runs under the breaker's lock.
func (cb *CircuitBreaker) status() hook.Status {
	d := cb.state().describe()
	b := &cb.past.backoff
	total := cb.totals.plus(d.Counts)
	return hook.Status{
		Position:   hook.Position{Down: d.down, Forced: d.force != notForced},
		Generation: d.Number, Since: d.Start, RetryAt: d.retryAt, Streak: d.Counts.ConsecutiveFailures,
		Outage:    hook.Outage{Began: b.Began, Periods: b.Periods, Refused: total.Rejected - b.RefusedAtBegin},
		Successes: total.Successes, Failures: total.Failures, Rejected: total.Rejected, InFlight: total.InFlight(),
		DryRun: cb.settings.Load().DryRun, ProbeLease: d.probeLease,
	}
}

// remote is a breaker as package fleet handles it.
type remote struct{ cb *CircuitBreaker }

func (r remote) Attach(o hook.Observer) bool {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	if !r.cb.observer.CompareAndSwap(nil, &o) {
		return false
	}
	// Only a force or an open period is news: having been reset before joining must not lift the fleet's force.
	s, cause := r.cb.status(), hook.Passive
	if s.Down || s.Forced {
		cause = r.cb.state().describe().cause()
	}
	o.Changed(s, cause)
	return true
}

func (r remote) Detach() {
	if o := r.cb.observer.Swap(nil); o != nil {
		(*o).Detached()
	}
}

func (r remote) Read() hook.Status {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	return r.cb.status()
}

func (r remote) Move(generation uint64, to hook.Target) bool {
	from := r.cb.state()
	if r.cb.describe(from).Number != generation {
		return false
	}
	switch {
	case !to.Outage.Ended.IsZero():
		return r.joinEndedOutage(from, to.Outage)
	case to.Forced && to.Down:
		return r.swap(from, r.cb.newForcedOpen(ReasonRemote))
	case to.Forced:
		return r.swap(from, r.cb.newForcedClosed(ReasonRemote))
	case to.Recovered:
		return r.swap(from, r.cb.newRecovered(ReasonRemote))
	case !to.Down:
		return r.swap(from, r.cb.newReset(ReasonRemote))
	}
	moved := r.openUntil(from, to.Until)
	if moved && to.Outage.Periods > 0 {
		r.cb.mu.Lock()
		defer r.cb.mu.Unlock()
		r.joinOutage(to.Outage)
	}
	return moved
}

// openUntil makes no more transitions than it must. If until has passed, it leaves the breaker half-open.
func (r remote) openUntil(from state, until time.Time) bool {
	left := time.Until(until)
	if left <= 0 {
		return r.beginTrial(from)
	}
	if r.extend(from, until) {
		return true
	}
	return r.swap(from, r.cb.newOpenFor(ReasonRemote, left))
}

func (r remote) beginTrial(from state) bool {
	next := from.stepToTrial()
	if next == nil {
		return true
	}
	if !r.swap(from, next) {
		return false
	}
	r.beginTrial(next) // if this step fails, the timer has taken it
	return true
}

func (r remote) extend(from state, until time.Time) bool {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	if r.cb.state() != from {
		return false
	}
	return from.extendTo(until)
}

// joinEndedOutage leaves the backoff as if the breaker had been through o, except that it counts no trip.
func (r remote) joinEndedOutage(from state, o hook.Outage) bool {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	if r.cb.state() != from {
		return false
	}
	r.cb.ownPast()
	r.cb.past.backoff.LastPeriod = o.LastPeriod
	r.cb.past.backoff.ClosedAt = o.Ended
	r.joinOutage(o)
	return true
}

// joinOutage runs under the breaker's lock.
func (r remote) joinOutage(o hook.Outage) {
	b := &r.cb.past.backoff
	b.Began = o.Began
	b.Periods = o.Periods
	b.RefusedAtBegin = r.cb.status().Rejected - o.Refused // it may wrap around; only its distance from the total is read
}

func (r remote) JudgeStreak(generation, failures uint64) bool {
	from := r.cb.state()
	if r.cb.describe(from).Number != generation {
		return false
	}
	to := from.judgeStreak(failures)
	if to == nil {
		return false
	}
	return r.swap(from, to)
}

// swap delivers aside, or one blocked subscriber would stall the sharing of every breaker in the process.
func (r remote) swap(from, to state) bool {
	swapped := r.cb.swap(from, to)
	if swapped {
		r.cb.needSubscribers().queue.DeliverAside()
	}
	return swapped
}

// remoteGroup is a group as package fleet handles it.
type remoteGroup struct{ g *Group }

func (r remoteGroup) Attach(added func(string, hook.Breaker, bool)) (attached bool) {
	r.g.members.Locked(func() {
		if attached = r.g.added == nil; attached {
			r.g.added = added
			for cb := range r.g.All() {
				added(cb.name, remote{cb}, false)
			}
		}
	})
	return attached
}

func (r remoteGroup) Detach() { r.g.members.Locked(func() { r.g.added = nil }) }

func (r remoteGroup) HasEvicted() bool { return r.g.hasEvicted.Load() }
