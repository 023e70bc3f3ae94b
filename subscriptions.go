package circuitbreaker

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/notify"
	"github.com/circuitbreaker/circuitbreaker/internal/outage"
)

// A Transition is the end of one generation and the start of the next.
type Transition struct {
	Name     string
	From, To State // the same after Reset or a force that changes no state
	Reason   Reason
	Err      error      // the failure that caused it, if one did
	Ended    Generation // with its final counts
	Forced   bool       // this and RetryAt describe the state entered
	RetryAt  time.Time
}

// OnTransition calls fn for every transition until cancel is called.
//
// A breaker's subscribers hear each transition once, in order and one at a time: those of
// [CircuitBreaker.OnLeave] first, then those of OnTransition, then those of [CircuitBreaker.OnEnter]. They run on
// the goroutine that caused the transition, which may be a timer's, unless another is already delivering. They
// hold no lock and may call any method. A panic in one is logged.
//
// One that blocks stalls that goroutine and the breaker's other subscribers, but no other caller. Past 1,024
// waiting transitions the oldest are dropped, which shows as a gap in Ended.Number.
func (cb *CircuitBreaker) OnTransition(fn func(Transition)) (cancel func()) {
	return subscribe(&cb.needAudience().transition, fn)
}

// OnLeave is [CircuitBreaker.OnTransition] for the transitions that end a generation in s.
func (cb *CircuitBreaker) OnLeave(s State, fn func(Transition)) (cancel func()) {
	return subscribe(&cb.needAudience().leave, func(t Transition) {
		if t.From == s {
			fn(t)
		}
	})
}

// OnEnter is [CircuitBreaker.OnTransition] for the transitions that start a generation in s.
func (cb *CircuitBreaker) OnEnter(s State, fn func(Transition)) (cancel func()) {
	return subscribe(&cb.needAudience().enter, func(t Transition) {
		if t.To == s {
			fn(t)
		}
	})
}

// An audience is a breaker's subscribers, and the transitions that they have yet to hear.
type audience struct {
	leave, transition, enter notify.List[*event]
	queue                    notify.Queue[*event]
}

// An event is a transition, with what the log needs.
type event struct {
	Transition
	edge     outage.Edge
	cb       *CircuitBreaker
	settings *Settings
}

func subscribe(to *notify.List[*event], fn func(Transition)) (cancel func()) {
	return to.Add(func(e *event) {
		defer e.cb.survive(e.settings, "subscriber")
		fn(e.Transition)
	})
}

func (cb *CircuitBreaker) needAudience() *audience {
	if cb.audience.Load() == nil {
		cb.audience.CompareAndSwap(nil, new(audience))
	}
	return cb.audience.Load()
}

// announce queues a transition for those who are subscribed now. The breaker's lock keeps the queue in order.
func (cb *CircuitBreaker) announce(ended Generation, to state, edge outage.Edge) {
	a, settings := cb.needAudience(), cb.settings.Load()
	var listeners []*notify.Listener[*event]
	if settings.Logger != nil {
		listeners = append(listeners, logListener)
	}
	listeners = a.transition.AppendTo(a.leave.AppendTo(listeners))
	if g := cb.group.Load(); g != nil {
		listeners = g.subscribers.AppendTo(listeners)
	}
	if listeners = a.enter.AppendTo(listeners); len(listeners) == 0 {
		return
	}
	entered := to.base()
	a.queue.Push(&event{edge: edge, cb: cb, settings: settings, Transition: Transition{
		Name: cb.name, From: ended.State, To: to.getType(), Reason: entered.reason, Err: entered.err,
		Ended: ended, Forced: entered.forced, RetryAt: to.getRetryAt(),
	}}, listeners)
}
