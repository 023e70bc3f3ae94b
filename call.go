package circuitbreaker

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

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
	var c call
	if err := c.begin(ctx, cb); err != nil {
		return value, err
	}
	defer c.failIfCrashed()
	value, err = fn(c.ctx)
	c.end(err, unanswered)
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

// run makes the call and reports its result to the state that gave the ticket, unless that state has just ended.
func (req request) run(t ticket, refusal *RejectedError) (r reply, _ *RejectedError) {
	if refusal != nil {
		return r, refusal
	}
	c := call{cb: req.cb, settings: req.settings, ticket: t}
	c.startClock()
	defer c.failIfCrashed()
	r.value, r.err = req.fn()
	c.end(r.err, unanswered)
	return r, nil
}

// A Permit is an admitted call whose end is reported later. Settle it, on every path, with [Permit.Done],
// [Permit.Fail] or [Permit.Cancel]. Only the first of those counts, and all methods may be called concurrently.
type Permit struct {
	call     call
	progress atomic.Int32
	settled  atomic.Bool
}

// Allow is the first of two steps, for a call that does not fit in one function: a stream, or a result that is
// read later. It returns a permit, or a [*RejectedError], or the error of a ctx that is already done.
func (cb *CircuitBreaker) Allow(ctx context.Context) (*Permit, error) {
	// Allow is small enough to be inlined, so a permit that stays in its caller's function is not allocated.
	return cb.allow(ctx, &Permit{})
}

func (cb *CircuitBreaker) allow(ctx context.Context, p *Permit) (*Permit, error) {
	if err := p.call.begin(ctx, cb); err != nil {
		return nil, err
	}
	return p, nil
}

// Context returns the context for the call: the one given to Allow, or a child of it. With CallTimeout it ends at
// the timeout or when the permit is settled.
func (p *Permit) Context() context.Context { return p.call.ctx }

// Answered reports that a stream has begun well. It stops the SlowCall clock, and casts a probe's only vote; Done
// still counts the outcome. It also ends a streak of failures, unless the last of them came after an answer: so
// healthy streams outweigh a few failed connects, and streams that always break off still trip the breaker.
func (p *Permit) Answered() {
	c := &p.call
	now, r := answeredInTime, result{outcome: Success}
	if took := c.elapsed(); c.tooSlow(took) || c.tooLate(took) {
		now, r = answeredLate, result{outcome: Failure, err: errSlow}
	}
	if p.settled.Load() || !p.progress.CompareAndSwap(int32(unanswered), int32(now)) || c.ticket.to == nil {
		return
	}
	if c.timeout != nil {
		c.timeout.progress.Store(int32(now))
	}
	c.ticket.to.answer(c.ticket, r)
}

// Classify returns how err would count if the call were in time, so that a caller can tell a slow "not found" from
// a failure. It settles nothing. To spare Settings.Classify a second question, give Done the error from [Mark].
func (p *Permit) Classify(err error) Outcome {
	outcome, _ := p.call.classify(err)
	return outcome
}

// Done settles the permit with the call's error, which is judged as [Do] judges it, and returns the outcome. On a
// permit that is already settled it returns Ignored.
func (p *Permit) Done(err error) Outcome {
	if p.settled.Swap(true) {
		return Ignored
	}
	return p.call.end(err, progress(p.progress.Load()))
}

// Fail settles the permit as a failure, whatever the context and Classify would say. It is for a call that
// panicked.
func (p *Permit) Fail(err error) {
	if !p.settled.Swap(true) {
		p.call.settle(result{outcome: Failure, err: cmp.Or(err, errPanicked), progress: progress(p.progress.Load())})
	}
}

// Cancel settles the permit as Ignored, for a call that was never made.
func (p *Permit) Cancel() {
	if !p.settled.Swap(true) {
		p.call.settle(result{outcome: Ignored})
	}
}

// A call is what the breaker keeps about one call, from its admission to its result.
type call struct {
	cb       *CircuitBreaker
	ctx      context.Context // for the caller's function; nil under Execute
	settings *Settings       // as they were at admission
	ticket   ticket
	began    time.Duration // on the breaker's clock; 0 if the call is not timed
	timeout  *callTimeout  // nil without CallTimeout
	shortcut *closedState  // set if the call was admitted by the fast path
	returned bool
}

// A callTimeout is the context of a call under CallTimeout. Its timer records the failure if the call is too late.
type callTimeout struct {
	timeout.Context
	progress atomic.Int32
}

// begin asks the current state to admit the call, and returns its refusal or the error of a context that is done.
//
// It and end hold the one fast path: a closed state that has nothing to check for a call would only count it, so
// the call counts itself. The counters of a state that has ended turn it away.
func (c *call) begin(ctx context.Context, cb *CircuitBreaker) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.cb, c.ctx, c.settings = cb, ctx, cb.settings.Load()
	if s := cb.lastClosed.Load(); c.settings.countsOnly() && !s.ramp.Rising() {
		if shard := s.tally.TryAdmit(); shard != nil {
			c.shortcut, c.ticket.to, c.ticket.shard = s, s, shard
			return nil
		}
	}

	t, refusal := cb.state().admit(ctx, c.settings)
	for refusal == stale {
		t, refusal = cb.successor().admit(ctx, c.settings)
	}
	if refusal != nil && !refusal.waived(c.settings) {
		return refusal
	}
	c.ticket = t
	c.startClock()
	return nil
}

// end judges a call that has returned err, and records the result.
func (c *call) end(err error, p progress) Outcome {
	c.returned = true
	if s := c.shortcut; err == nil && s != nil && !s.hang.Running() && s.tally.TrySucceed(c.ticket.shard) {
		return Success
	}
	return c.judgeAndSettle(err, p)
}

// failIfCrashed is deferred around a caller's function. It records a failure if that panics or ends its goroutine.
func (c *call) failIfCrashed() {
	if !c.returned {
		c.settle(result{outcome: Failure, err: errPanicked})
	}
}

// judgeAndSettle records a failure if Classify, or a method of err, ends the goroutine.
func (c *call) judgeAndSettle(err error, p progress) (outcome Outcome) {
	r := result{outcome: Failure, err: err, progress: p}
	defer func() { outcome = c.settle(r) }()
	c.judge(&r)
	return
}

// settle frees the call's slot before it records r, because recording may run subscribers that make calls.
func (c *call) settle(r result) Outcome {
	c.ticket.slots.Free()
	if c.timeout != nil && !c.timeout.Cancel() {
		return Failure // the timer has recorded it
	}
	if c.ticket.to == nil {
		return r.outcome
	}
	return c.ticket.to.record(c.ticket, r)
}

// startClock notes when the call began, if a setting needs to know, and starts the timer of CallTimeout.
func (c *call) startClock() {
	if !c.settings.timed() {
		return
	}
	c.began = c.cb.now()
	limit := c.settings.CallTimeout
	if limit == 0 || c.ticket.to == nil {
		return
	}
	to, t := new(callTimeout), c.ticket
	to.Start(cmp.Or(c.ctx, context.Background()), c.cb.timeAt(c.began).Add(limit), limit, func() {
		t.to.record(t, result{outcome: Failure, err: errTimedOut, progress: progress(to.progress.Load())})
	})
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
