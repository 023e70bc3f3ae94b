package circuitbreaker

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/tally"
	"github.com/circuitbreaker/circuitbreaker/internal/timeout"
)

// Do runs fn unless cb refuses, and returns what fn returned, untouched. A refusal is a [*RejectedError]. If ctx
// is already done, Do returns its error, and runs and counts nothing.
//
// Every error is a failure, unless ctx was cancelled, the error says otherwise (see [OutcomeOf]) or
// [Settings.Classify] does. A panic in fn is a failure too, and travels on.
//
// With CallTimeout, fn's context ends when fn returns. For a result that is read later, such as rows or a
// response body, use [CircuitBreaker.Allow].
func Do[T any](ctx context.Context, cb *CircuitBreaker, fn func(context.Context) (T, error)) (value T, err error) {
	if err := ctx.Err(); err != nil {
		return value, err
	}
	settings := cb.settings.Load()
	s, shard := cb.tryShortcut(settings)
	if s == nil {
		to, t, refusal := cb.admit(ctx, settings)
		if refusal != nil {
			return value, refusal
		}
		var c call
		c.start(ctx, cb, settings, to, t)
		return run(&c, fn)
	}

	// This is the fast path. It does what run does, but builds a call struct only if counting a success is not enough.
	returned := false
	defer func() {
		if !returned {
			s.record(ticket{shard: shard}, crashed())
		}
	}()
	value, err = fn(ctx)
	if returned = true; err != nil || !s.tally.TrySucceed(shard) {
		var c call
		c.startShortcut(ctx, settings, s, shard)
		c.end(err, 0)
	}
	return value, err
}

// tryShortcut admits a call without asking the state, if that is closed and would do nothing but count it. The counters
// of a state that has just ended turn the call away.
func (cb *CircuitBreaker) tryShortcut(settings *Settings) (*closedState, *tally.Shard) {
	if s := cb.shortcut.Load(); s != nil && settings.countsOnly() && !s.ramp.Rising() {
		if shard := s.tally.Shard(); shard.TryAdmit(cb.health.Mask()) {
			return s, shard
		}
	}
	return nil, nil
}

// admit asks the current state about a call. It returns no recorder for a refused call that runs because of DryRun.
func (cb *CircuitBreaker) admit(ctx context.Context, settings *Settings) (recorder, ticket, *RejectedError) {
	for s := cb.state(); ; s = cb.successor() {
		switch t, refusal := s.admit(ctx, settings); {
		case refusal == nil:
			return s.(recorder), t, nil
		case refusal == stale:
		case refusal.waived(settings):
			return nil, ticket{}, nil
		default:
			return nil, ticket{}, refusal
		}
	}
}

// run makes a call that has been admitted, and records its result: a failure, if fn panics or ends its goroutine.
func run[T any](c *call, fn func(context.Context) (T, error)) (value T, err error) {
	returned := false
	defer func() {
		if !returned {
			c.settle(crashed())
		}
	}()
	value, err = fn(c.ctx)
	returned = true
	c.end(err, 0)
	return value, err
}

// Run is [Do] for a function that returns only an error.
func (cb *CircuitBreaker) Run(ctx context.Context, fn func(context.Context) error) error {
	_, err := Do(ctx, cb, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) })
	return err
}

// Execute is [Do] for a function that takes no context. It counts as cancelled if its error is
// [context.Canceled].
func (cb *CircuitBreaker) Execute(fn func() (any, error)) (any, error) {
	req := request{cb, cb.settings.Load(), fn}
	r, refusal := cb.state().execute(req)
	for refusal == stale {
		r, refusal = cb.successor().execute(req)
	}
	if refusal.waived(req.settings) {
		return fn()
	} else if refusal != nil {
		return nil, refusal
	}
	return r.value, r.err
}

// A request is a call that is handed to a state, for the state to run. Do runs its function itself, because one that
// is passed through an interface has to be allocated.
type request struct {
	cb       *CircuitBreaker
	settings *Settings
	fn       func() (any, error)
}

// A reply is what a request's function returned.
type reply struct {
	value any
	err   error
}

// run counts the call in s, makes it, and reports its result to s, unless s has just ended.
func (req request) run(s recorder, t ticket) (r reply, refusal *RejectedError) {
	if t, refusal = s.countRequest(t); refusal != nil {
		return r, refusal
	}
	var c call
	c.start(nil, req.cb, req.settings, s, t) //nolint:staticcheck // the function takes no context
	r.value, r.err = run(&c, func(context.Context) (any, error) { return req.fn() })
	return r, nil
}

// A call is what the breaker keeps about one call, from its admission to its result.
type call struct {
	cb       *CircuitBreaker
	ctx      context.Context // for the caller's function; nil under Execute
	settings *Settings       // as they were at admission
	to       recorder        // the state that admitted it; nil for a refused call that runs because of DryRun
	ticket   ticket
	began    time.Duration // on the breaker's clock; 0 if the call is not timed
	timeout  *callTimeout  // nil without CallTimeout
	shortcut *closedState  // the same as to, if the call has come by the fast path
}

// start sets up a call that a state has admitted, and starts the timer of CallTimeout.
func (c *call) start(ctx context.Context, cb *CircuitBreaker, settings *Settings, to recorder, t ticket) {
	c.cb, c.ctx, c.settings, c.to, c.ticket = cb, ctx, settings, to, t
	if t.slot == probeSlot && ctx != nil {
		c.ctx = context.WithValue(ctx, to, t.probe) // so that the state knows the calls that the probe makes
	}
	if c.began = t.began; c.began == 0 && settings.timed() {
		c.began = cb.now()
	}
	if settings.CallTimeout > 0 && to != nil {
		c.startTimeout(settings.CallTimeout)
	}
}

// startShortcut is start for a call that tryShortcut has admitted.
func (c *call) startShortcut(ctx context.Context, settings *Settings, s *closedState, shard *tally.Shard) {
	c.cb, c.ctx, c.settings, c.to, c.shortcut, c.ticket.shard = s.cb, ctx, settings, s, s, shard
}

// end judges a call that has returned err at a stage, and records the result.
func (c *call) end(err error, at stage) Outcome {
	if s := c.shortcut; err == nil && s != nil && (s.tally.TrySucceed(c.ticket.shard) || s.tally.Succeed(c.ticket.shard)) {
		s.tally.Unpark(at.parked())
		return Success
	}
	if err == nil && c.began == 0 { // there is nothing to judge
		return c.settle(result{outcome: Success, how: how{stage: at}})
	}
	return c.judgeAndSettle(err, at)
}

// judgeAndSettle records a failure if Classify, or a method of err, ends the goroutine.
func (c *call) judgeAndSettle(err error, at stage) (outcome Outcome) {
	var r result
	r.err, r.stage, r.allowed = err, at, c.allowed()
	defer func() { outcome = c.settle(r) }()
	c.judge(&r)
	return
}

// settle frees the call's slot before it records r, because recording may run subscribers that make calls.
func (c *call) settle(r result) (outcome Outcome) {
	c.cb.free(c.ticket.slot)
	switch {
	case c.timeout != nil && !c.timeout.Cancel():
		outcome = Failure // the timer has recorded it
	case c.to == nil:
		outcome = r.outcome
	default:
		outcome = c.to.record(c.ticket, r)
	}
	c.cb.waiters.Load().Wake()
	return outcome
}

func (c *call) startTimeout(limit time.Duration) {
	to := &callTimeout{cb: c.cb, to: c.to, ticket: c.ticket}
	to.Start(cmp.Or(c.ctx, context.Background()), c.cb.epoch.Add(c.began).Add(limit), limit, to)
	if c.timeout = to; c.ctx != nil && !c.settings.DryRun {
		c.ctx = &to.Context
	}
}

// elapsed returns how long the call has run, or 0 if it is not timed.
func (c *call) elapsed() time.Duration {
	if c.began == 0 {
		return 0
	}
	return c.cb.now() - c.began
}

// allowed returns the nanoseconds that the call's deadline gave it, or 0 if it has none or was not sampled.
func (c *call) allowed() float32 {
	if c.ticket.began != 0 && c.ctx != nil {
		if deadline, ok := c.ctx.Deadline(); ok {
			return float32(deadline.Sub(c.cb.epoch) - c.began)
		}
	}
	return 0
}

// A callTimeout is the context of a call under CallTimeout, with what its timer needs to record a failure.
type callTimeout struct {
	timeout.Context
	cb     *CircuitBreaker
	to     recorder
	ticket ticket
	stage  atomic.Uint32
}

// Expired records the failure of a call that has reached CallTimeout. The call keeps its slot until it returns.
func (c *callTimeout) Expired() {
	at := stage(c.stage.Or(uint32(over)))
	c.to.record(c.ticket, result{outcome: Failure, err: errTimedOut, how: how{stage: at, timedOut: !at.parked()}})
	c.cb.waiters.Load().Wake()
}
