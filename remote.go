package circuitbreaker

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
	"github.com/circuitbreaker/circuitbreaker/internal/tally"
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
	ReasonManual:      hook.Manual,
}

// shareChange runs under the breaker's lock. was is the state before the change.
func (cb *CircuitBreaker) shareChange(was state) {
	o := cb.observer.Load()
	if o == nil || cb.state() == was && was.describe().force != notForced { // Trip does nothing to a force
		return
	}
	p, cause := cb.position(), causes[cb.state().describe().reason]
	if cb.state() == was { // Trip has lengthened the period
		p.At, cause = time.Now(), hook.Manual
	}
	(*o).Changed(p, cause)
}

func (cb *CircuitBreaker) shareFailure() {
	if o := cb.observer.Load(); o != nil {
		(*o).Failed()
	}
}

func (cb *CircuitBreaker) shareProbe() {}

func (cb *CircuitBreaker) mayProbe() bool {
	o := cb.observer.Load()
	return o == nil || (*o).MayProbe()
}

func (g *Group) shareAdded(cb *CircuitBreaker) {
	if g.observer != nil {
		g.observer.Added(cb.name, remote{cb})
	}
}

func (g *Group) shareEvicted(cb *CircuitBreaker) {
	if g.observer != nil {
		g.observer.Evicted(cb.name, remote{cb})
	}
}

// position runs under the breaker's lock.
func (cb *CircuitBreaker) position() hook.Position {
	s, o := cb.state(), &cb.backoff
	b := s.describe()
	return hook.Position{
		Generation: b.Number, Down: o.Down(), Forced: b.force != notForced, At: b.Start, RetryAt: b.retryAt,
		Outage:    hook.Outage{Began: o.Began, Periods: o.Periods, Refused: cb.totals.Rejected - o.RefusedAtBegin},
		Successes: cb.totals.Successes, Rejected: cb.totals.Rejected,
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
	p, cause := r.cb.position(), hook.Passive
	if p.Forced {
		cause = hook.Manual
	} else if p.Down {
		cause = causes[r.cb.state().describe().reason]
	}
	o.Changed(p, cause)
	return true
}

func (r remote) Detach() { r.cb.observer.Store(nil) }

func (r remote) Terms() hook.Terms {
	s := r.cb.settings.Load()
	return hook.Terms{DryRun: s.DryRun, ProbeLease: s.probeLease()}
}

func (r remote) Counts() hook.Counts {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	s := r.cb.state()
	c := s.getCounts()
	total := r.cb.totals.plus(c)
	return hook.Counts{
		Successes: total.Successes, Rejected: total.Rejected,
		Generation: s.describe().Number, Failures: c.Failures, Streak: c.ConsecutiveFailures, InFlight: c.InFlight(),
	}
}

func (r remote) Open(generation uint64, until time.Time) bool {
	left := time.Until(until)
	if !r.move(generation, r.cb.newOpenFor(ReasonRemote, max(left, 1))) {
		return false
	}
	if left <= 0 { // on a coarse clock, even the shortest period would refuse the next call
		r.move(generation+1, r.cb.newHalfOpen(nil))
	}
	return true
}

func (r remote) Lengthen(generation uint64, until time.Time) bool {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	s, ok := r.cb.state().(interface{ lengthen(time.Time) bool })
	if d := r.cb.state().describe(); !ok || d.Number != generation || d.force != notForced || !s.lengthen(until) {
		return false
	}
	if o := r.cb.observer.Load(); o != nil {
		(*o).Changed(r.cb.position(), hook.Passive)
	}
	return true
}

func (r remote) Recover(generation uint64) bool {
	return r.move(generation, r.cb.newRecovered(ReasonRemote))
}

func (r remote) Reset(generation uint64) bool { return r.move(generation, r.cb.newReset(ReasonRemote)) }

func (r remote) ForceOpen(generation uint64) bool {
	return r.move(generation, r.cb.newForcedOpen(ReasonRemote))
}

func (r remote) ForceClosed(generation uint64) bool {
	return r.move(generation, r.cb.newForcedClosed(ReasonRemote))
}

func (r remote) JoinOutage(shared hook.Outage, over time.Time) {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	o, refused := &r.cb.backoff, r.cb.totals.Rejected
	if !o.Down() {
		// As if it had just recovered, from a period as long as the time that the outage has left.
		now, trips := time.Now(), o.Trips
		o.Open(now, refused)
		o.Close(now)
		o.WasOpen(over.Sub(now))
		o.Trips = trips
	}
	// RefusedAtBegin may wrap around; only its distance from the total is ever read.
	o.Began, o.Periods, o.RefusedAtBegin = shared.Began, shared.Periods, refused-shared.Refused
}

func (r remote) SetStreak(seen hook.Counts, streak uint64) {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	b, earlier := r.cb.lastClosed.Load(), r.cb.totals.Successes
	if b.number != seen.Generation {
		return
	}
	b.tally.EditStreak(func(c tally.Counts) uint64 {
		if c.Failures != seen.Failures || earlier+c.Successes != seen.Successes {
			return c.ConsecutiveFailures
		}
		return streak
	})
}

func (r remote) JudgeStreak(generation, streak uint64) {
	if limit := r.cb.settings.Load().streakLimit(); limit > 0 && streak >= limit {
		r.move(generation, r.cb.newOpenFor(ReasonTripped, 0))
	}
}

func (r remote) Conclude(generation uint64) {
	if c := r.cb.state().getCounts(); c.Successes > c.Failures {
		r.move(generation, r.cb.newRecovered(ReasonRecovered))
	} else if c.Failures > 0 {
		r.move(generation, r.cb.newOpenFor(ReasonProbeFailed, 0))
	}
}

// move delivers aside, or one blocked subscriber would stall the sharing of every breaker in the process.
func (r remote) move(generation uint64, to state) bool {
	from := r.cb.state()
	if r.cb.describe(from).Number != generation || !r.cb.swap(from, to) {
		return false
	}
	r.cb.needSubscribers().queue.DeliverAside()
	return true
}

// remoteGroup is a group as package fleet handles it.
type remoteGroup struct{ g *Group }

func (r remoteGroup) Attach(o hook.GroupObserver) (attached bool) {
	r.g.members.Locked(func() {
		if attached = r.g.observer == nil; attached {
			r.g.observer = o
			for cb := range r.g.All() {
				r.g.shareAdded(cb)
			}
		}
	})
	return attached
}

func (r remoteGroup) Detach() { r.g.members.Locked(func() { r.g.observer = nil }) }

func (r remoteGroup) Prefix() string { return r.g.prefix }
func (r remoteGroup) Room() int      { return r.g.members.Room() }
func (r remoteGroup) Add(key string) { r.g.Get(key) }
