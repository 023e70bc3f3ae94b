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

// shareChange runs under the breaker's lock. was is the state before the change.
func (cb *CircuitBreaker) shareChange(was state) {
	if o := cb.observer.Load(); o != nil {
		(*o).Changed(positionOf(cb.state()), cb.state() != was)
	}
}

func (cb *CircuitBreaker) shareFailure() {
	if o := cb.observer.Load(); o != nil {
		(*o).Failed()
	}
}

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

func positionOf(s state) hook.Position {
	b := s.base()
	return hook.Position{Generation: b.number, State: int(s.getType()), Reason: string(b.reason), Forced: b.forced, RetryAt: s.getRetryAt()}
}

// remote is a breaker as package fleet handles it.
type remote struct{ cb *CircuitBreaker }

func (r remote) Attach(o hook.Observer) bool { return r.cb.observer.CompareAndSwap(nil, &o) }
func (r remote) Detach()                     { r.cb.observer.Store(nil) }

func (r remote) Position() hook.Position {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	return positionOf(r.cb.state())
}

func (r remote) Open(generation uint64, until time.Time) bool {
	return r.move(generation, openFor(ReasonRemote, max(time.Until(until), 1)))
}

func (r remote) Lengthen(generation uint64, until time.Time) bool {
	r.cb.mu.Lock()
	defer r.cb.mu.Unlock()
	s := r.cb.state()
	return s.base().number == generation && s.lengthen(until)
}

func (r remote) Recover(generation uint64) bool {
	return r.move(generation, &closedState{stay: stay{reason: ReasonRemote}})
}

func (r remote) Reset(generation uint64) bool { return r.move(generation, reset(ReasonRemote)) }
func (r remote) ForceOpen(generation uint64) bool {
	return r.move(generation, forcedOpen(ReasonRemote))
}
func (r remote) ForceClosed(generation uint64) bool {
	return r.move(generation, forcedClosed(ReasonRemote))
}

func (r remote) EditStreak(generation uint64, edit func(streak, successes uint64) uint64) bool {
	b := r.cb.state().base()
	if b.number != generation {
		return false
	}
	b.tally.EditStreak(func(c tally.Counts) uint64 { return edit(c.ConsecutiveFailures, c.Successes) })
	return true
}

// move delivers aside, or one blocked subscriber would stall the sharing of every breaker in the process.
func (r remote) move(generation uint64, to state) bool {
	from := r.cb.state()
	if from.base().number != generation || !r.cb.swap(from, to) {
		return false
	}
	r.cb.needAudience().queue.DeliverAside()
	return true
}

// remoteGroup is a group as package fleet handles it.
type remoteGroup struct{ g *Group }

func (r remoteGroup) Name() string { return r.g.settings.Name }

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
