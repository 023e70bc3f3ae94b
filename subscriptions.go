package circuitbreaker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"slices"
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
	Evidence string     // the figures that the decision to open, or a limit that stays, rested on. It holds no error's text
	Ended    Generation // with its final counts
	Forced   bool       // this and RetryAt describe the state entered
	RetryAt  time.Time
}

// OnTransition calls fn for every transition until cancel is called.
//
// A breaker's subscribers hear each transition once, in order and one at a time: those of
// [CircuitBreaker.OnLeave] first, then those of OnTransition, then those of [CircuitBreaker.OnEnter]. They run on
// the goroutine that caused the transition, which may be a timer's. A transition that comes while they are busy is
// delivered afterwards, on a new goroutine. They hold no lock and may call any method. A panic in one is logged.
//
// One that blocks stalls that goroutine and the breaker's other subscribers, but no other caller. Past 1,024
// waiting transitions the oldest are dropped, which shows as a gap in Ended.Number.
func (cb *CircuitBreaker) OnTransition(fn func(Transition)) (cancel func()) {
	return subscribe(&cb.needSubscribers().transition, fn)
}

// OnLeave is [CircuitBreaker.OnTransition] for the transitions that end a generation in s.
func (cb *CircuitBreaker) OnLeave(s State, fn func(Transition)) (cancel func()) {
	return subscribe(&cb.needSubscribers().leave, func(t Transition) {
		if t.From == s {
			fn(t)
		}
	})
}

// OnEnter is [CircuitBreaker.OnTransition] for the transitions that start a generation in s.
func (cb *CircuitBreaker) OnEnter(s State, fn func(Transition)) (cancel func()) {
	return subscribe(&cb.needSubscribers().enter, func(t Transition) {
		if t.To == s {
			fn(t)
		}
	})
}

// subscribers holds those of one breaker, and the transitions that they have yet to hear.
type subscribers struct {
	leave, transition, enter notify.List[*event]
	queue                    notify.Queue[*event]
}

func (cb *CircuitBreaker) hasSubscribers() bool {
	s := cb.subscribers.Load()
	return s != nil && s.leave.Len()+s.transition.Len()+s.enter.Len() > 0
}

// An event is a transition, and what the log says of it. Some have only lines.
type event struct {
	Transition
	lines    []outage.Line
	cb       *CircuitBreaker
	settings *Settings
}

func subscribe(to *notify.List[*event], fn func(Transition)) (cancel func()) {
	return to.Add(func(e *event) {
		defer e.cb.recoverHook(e.settings, "subscriber")
		fn(e.Transition)
	})
}

func (cb *CircuitBreaker) needSubscribers() *subscribers {
	if cb.subscribers.Load() == nil {
		cb.subscribers.CompareAndSwap(nil, new(subscribers))
	}
	return cb.subscribers.Load()
}

// announce records a transition, and queues it for those who are subscribed now. The breaker's lock keeps the queue in
// order. before are the totals without the new generation.
func (cb *CircuitBreaker) announce(ended Generation, before outage.Totals) {
	entered := cb.updateOutage(ended.End, before, true)
	subs := cb.needSubscribers()
	e := &event{cb: cb, settings: cb.settings.Load(), Transition: Transition{
		Name: cb.name, From: ended.State, To: entered.State, Reason: entered.reason, Ended: ended,
		Err: entered.err, Evidence: entered.Evidence, Forced: entered.force != notForced, RetryAt: entered.retryAt,
	}}
	var listeners []*notify.Listener[*event]
	if e.settings.Logger != nil {
		e.lines = slices.Concat(entered.settled, []outage.Line{cb.transitionLine(e.Transition, entered.change)}, entered.limit)
		listeners = append(listeners, logListener)
	}
	listeners = subs.leave.AppendTo(listeners)
	listeners = subs.transition.AppendTo(listeners)
	if g := cb.group.Load(); g != nil {
		listeners = g.subscribers.AppendTo(listeners)
	}
	listeners = subs.enter.AppendTo(listeners)
	if len(listeners) > 0 {
		subs.queue.Push(e, listeners)
	}
}

func (cb *CircuitBreaker) transitionLine(t Transition, change outage.Change) outage.Line {
	commanded := t.Forced || t.Reason == ReasonManual && t.Err == nil
	line := cb.past.outages.TransitionLine(change, t.To.String(), commanded)
	line.Attrs = slices.Insert(line.Attrs, 0, slog.String("reason", string(t.Reason)))
	line = line.With(outage.Finding{Cause: t.Err, Evidence: t.Evidence}.Attrs()...)
	if !t.RetryAt.IsZero() {
		line = line.With(slog.Duration("period", t.RetryAt.Sub(t.Ended.End).Round(time.Millisecond)))
	}
	if t.Forced {
		line = line.With(slog.Bool("forced", true))
	}
	return line
}

// log queues lines for the log, in order with the transitions. The caller holds the breaker's lock.
func (cb *CircuitBreaker) log(lines ...outage.Line) {
	settings := cb.settings.Load()
	if settings.Logger != nil && len(lines) > 0 {
		cb.needSubscribers().queue.Push(&event{cb: cb, settings: settings, lines: lines}, []*notify.Listener[*event]{logListener})
	}
}

// logListener is the log, as the first of the subscribers.
var logListener = &notify.Listener[*event]{Hear: func(e *event) {
	defer e.cb.recoverHook(&Settings{}, "log handler")
	for _, line := range e.lines {
		attrs := append([]slog.Attr{slog.String("breaker", e.cb.name)}, line.Attrs...)
		if e.settings.DryRun {
			attrs = append(attrs, slog.Bool("dry_run", true))
		}
		e.settings.Logger.LogAttrs(context.Background(), line.Level, line.Message, attrs...)
	}
}}

// deliver tells the subscribers and the log what has been queued. The caller holds no lock.
func (cb *CircuitBreaker) deliver() {
	if subs := cb.subscribers.Load(); subs != nil {
		subs.queue.Deliver()
	}
}

// recoverHook is deferred around users' code. It stops a panic and logs it.
func (cb *CircuitBreaker) recoverHook(s *Settings, hook string) {
	if v := recover(); v != nil {
		defer func() { _ = recover() }() // a handler that panics too leaves nowhere to report to
		cmp.Or(s.Logger, slog.Default()).Error("circuit breaker hook panicked",
			"breaker", cb.name, "hook", hook, "panic", v, "stack", string(debug.Stack()))
	}
}

func (cb *CircuitBreaker) askReadyToTrip(s *Settings, c Counts) bool {
	defer cb.recoverHook(s, "ReadyToTrip")
	return s.ReadyToTrip(c)
}

func (cb *CircuitBreaker) askRetryAfter(failure error) time.Duration {
	defer cb.recoverHook(cb.settings.Load(), "RetryAfter")
	var hint interface{ RetryAfter() time.Duration }
	if errors.As(failure, &hint) {
		return hint.RetryAfter()
	}
	return 0
}
