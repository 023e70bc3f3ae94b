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

// run makes the call and reports its result to the state that gave the ticket, unless that state has just ended.
func (req request) run(t ticket, refusal *RejectedError) (r reply, _ *RejectedError) {
	if refusal != nil {
		return r, refusal
	}
	c := call{cb: req.cb, settings: req.settings, ticket: t}
	c.startClock()
	defer c.failIfCrashed()
	r.value, r.err = req.fn()
	c.end(r.err, 0)
	return r, nil
}

// A Permit is an admitted call whose end is reported later. Settle it, on every path, with [Permit.Done],
// [Permit.Fail] or [Permit.Cancel]. Only the first of those counts, and all methods may be called concurrently.
type Permit struct {
	call     call
	ownStage atomic.Uint32 // see stage
}

// Allow is the first of two steps, for a call that does not fit in one function: a stream, or a result that is
// read later. It returns a permit, or a [*RejectedError], or the error of a ctx that is already done.
func (cb *CircuitBreaker) Allow(ctx context.Context) (*Permit, error) {
	// Allow is small enough to be inlined, so a permit that stays in its caller's function is not allocated.
	return cb.allow(ctx, &Permit{})
}

//go:noinline // or Allow would be too large to be inlined
func (cb *CircuitBreaker) allow(ctx context.Context, p *Permit) (*Permit, error) {
	if err := p.call.begin(ctx, cb); err != nil {
		return nil, err
	}
	return p, nil
}

// Context returns the context for the call: the one given to Allow, or a child of it. With CallTimeout it ends at
// the timeout or when the permit is settled.
func (p *Permit) Context() context.Context {
	if to := p.call.timeout; to != nil && stage(to.stage.Load())&polling != 0 {
		return to.Parent()
	}
	return p.call.ctx
}

// Answered reports that a stream has begun well. It stops the SlowCall clock, and casts a probe's only vote; Done
// still counts the outcome. It also ends a streak of failures, unless the last of them came after an answer: so
// healthy streams outweigh a few failed connects, and streams that always break off still trip the breaker.
func (p *Permit) Answered() {
	c, was := &p.call, stage(p.stage().Load())
	r, now := result{outcome: Success}, answered
	c.measure(&r)
	if took := r.Ended - r.Began; was&polling == 0 && (c.tooSlow(took) || c.tooLate(took)) {
		r.outcome, r.err, now = Failure, errSlow, answered|late
	}
	p.advance(answered, now, r)
}

// LongPoll reports that the call waits by design, as a blocking command or a watch does. Its silence is then no sign
// of a hang, it takes no place under the adaptive limit, and SlowCall and CallTimeout no longer apply to it. Call it
// before [Permit.Context].
func (p *Permit) LongPoll() {
	if to := p.call.timeout; to != nil {
		to.Suspend()
	}
	p.advance(polling, polling|quiet, result{outcome: Ignored})
}

// AllowSilence is [Permit.LongPoll] for a call to which SlowCall and CallTimeout should still apply. It may be called
// at any time.
func (p *Permit) AllowSilence() { p.advance(quiet, quiet, result{outcome: Ignored}) }

// advance adds now to the call's stage and tells its state, unless the call is over or has reached step before.
func (p *Permit) advance(step, now stage, r result) {
	for stored := p.stage(); ; {
		if r.stage = stage(stored.Load()); r.stage&(step|over) != 0 {
			return
		}
		if stored.CompareAndSwap(uint32(r.stage), uint32(r.stage|now)) {
			break
		}
	}
	if c := &p.call; c.ticket.to != nil {
		c.ticket.to.progress(c.ticket, r)
		c.cb.waiters.Load().Wake()
	}
}

// stage returns where the call's stage is kept. The timer of CallTimeout needs it too, but must not point to the
// permit, which would then always be allocated.
func (p *Permit) stage() *atomic.Uint32 {
	if to := p.call.timeout; to != nil {
		return &to.stage
	}
	return &p.ownStage
}

// finish reports whether this is the first settling of the permit, and the stage that the call had reached.
func (p *Permit) finish() (s stage, first bool) {
	s = stage(p.stage().Or(uint32(over | settled)))
	return s, s&settled == 0
}

// Classify returns how err would count if the call were in time, so that a caller can tell a slow "not found" from
// a failure. It settles nothing. To spare Settings.Classify a second question, give Done the error from [Mark].
func (p *Permit) Classify(err error) Outcome {
	var r result
	p.call.classify(err, &r)
	return r.outcome
}

// Done settles the permit with the call's error, which is judged as [Do] judges it, and returns the outcome. On a
// permit that is already settled it returns Ignored.
func (p *Permit) Done(err error) Outcome {
	if s, first := p.finish(); first {
		return p.call.end(err, s)
	}
	return Ignored
}

// Fail settles the permit as a failure, whatever the context and Classify would say. It is for a call that
// panicked.
func (p *Permit) Fail(err error) {
	if s, first := p.finish(); first {
		p.call.settleAs(Failure, cmp.Or(err, errPanicked), s)
	}
}

// Cancel settles the permit as Ignored, for a call that was never made.
func (p *Permit) Cancel() {
	if s, first := p.finish(); first {
		p.call.settleAs(Ignored, nil, s)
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
	call  call // a copy, as the original is on its caller's stack
	stage atomic.Uint32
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
		if shard := s.tally.Shard(); shard.TryAdmit(cb.health.Mask()) {
			c.shortcut, c.ticket.to, c.ticket.shard = s, s, shard
			return nil
		}
	}
	return c.admit()
}

func (c *call) admit() error {
	cb, ctx := c.cb, c.ctx
	t, refusal := cb.state().admit(ctx, c.settings)
	for refusal == stale {
		t, refusal = cb.successor().admit(ctx, c.settings)
	}
	if refusal != nil && !refusal.waived(c.settings) {
		return refusal
	}
	if c.ticket = t; t.probe != nil && !t.joined {
		c.ctx = context.WithValue(ctx, t.to, t.probe) // so that the state knows the calls that the probe makes
	}
	c.startClock()
	return nil
}

// end judges a call that has returned err, and records the result.
func (c *call) end(err error, at stage) Outcome {
	c.returned = true
	if s := c.shortcut; err == nil && at == 0 && s != nil && s.tally.TrySucceed(c.ticket.shard) {
		return Success
	}
	return c.judgeAndSettle(err, at)
}

// failIfCrashed is deferred around a caller's function. It records a failure if that panics or ends its goroutine.
func (c *call) failIfCrashed() {
	if !c.returned {
		c.settleAs(Failure, errPanicked, 0)
	}
}

// judgeAndSettle records a failure if Classify, or a method of err, ends the goroutine.
func (c *call) judgeAndSettle(err error, at stage) (outcome Outcome) {
	r := result{outcome: Failure, err: err, stage: at}
	c.measure(&r)
	defer func() { outcome = c.settle(&r) }()
	c.judge(&r)
	return
}

func (c *call) settleAs(outcome Outcome, err error, at stage) {
	r := result{outcome: outcome, err: err, stage: at}
	c.measure(&r)
	c.settle(&r)
}

// measure fills in what the monitor wants to know.
func (c *call) measure(r *result) {
	if r.BrokeOff = r.stage&(answered|late) == answered; c.began != 0 {
		c.readClock(r)
	}
}

func (c *call) readClock(r *result) {
	r.Began, r.Ended, r.Ahead = c.began, c.cb.now(), int(c.ticket.ahead)
	if c.ctx != nil && c.ticket.began != 0 {
		if deadline, ok := c.ctx.Deadline(); ok {
			r.Allowed = deadline.Sub(c.cb.epoch) - c.began
		}
	}
}

// settle frees the call's slot before it records r, because recording may run subscribers that make calls.
func (c *call) settle(r *result) (outcome Outcome) {
	c.ticket.slots.Free()
	switch {
	case c.timeout != nil && !c.timeout.Cancel():
		outcome = Failure // the timer has recorded it
	case c.ticket.to == nil:
		outcome = r.outcome
	default:
		outcome = c.ticket.to.record(c.ticket, *r)
	}
	c.cb.waiters.Load().Wake()
	return outcome
}

// startClock notes when the call began, if its state or a setting needs to know, and starts the timer of CallTimeout.
func (c *call) startClock() {
	if c.began = c.ticket.began; c.began == 0 && c.settings.timed() {
		c.began = c.cb.now()
	}
	limit := c.settings.CallTimeout
	if limit == 0 || c.ticket.to == nil {
		return
	}
	to := &callTimeout{call: *c}
	to.Start(cmp.Or(c.ctx, context.Background()), c.cb.epoch.Add(c.began).Add(limit), limit, to)
	if c.timeout = to; c.ctx != nil && !c.settings.DryRun {
		c.ctx = &to.Context
	}
}

// Expired records the failure of a call that has reached CallTimeout. The call keeps its slot until it returns.
func (to *callTimeout) Expired() {
	c := &to.call
	r := result{outcome: Failure, err: errTimedOut, stage: stage(to.stage.Or(uint32(over)))}
	c.measure(&r)
	r.TimedOut = !r.stage.parked()
	c.ticket.to.record(c.ticket, r)
	c.cb.waiters.Load().Wake()
}
