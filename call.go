package circuitbreaker

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/timer"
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
	var p Permit
	if _, err := cb.begin(ctx, &p); err != nil {
		return value, err
	}
	c := &p.call
	returned := false
	defer func() {
		if !returned { // fn has panicked, or ended its goroutine
			c.settle(result{outcome: Failure, err: errPanicked})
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
	return Do(noContext, cb, func(context.Context) (any, error) { return fn() })
}

// noContext stands in for the context that Execute does not have.
var noContext context.Context = &struct{ context.Context }{context.Background()}

// Allow is the first of two steps, for a call that does not fit in one function: a stream, or a result that is
// read later. It returns a permit, or a [*RejectedError], or the error of a ctx that is already done.
func (cb *CircuitBreaker) Allow(ctx context.Context) (*Permit, error) {
	// Allow is small enough to be inlined, so a permit that stays in its caller's function is not allocated.
	return cb.begin(ctx, &Permit{})
}

// A call is what the breaker keeps about one call, from its admission to its result.
type call struct {
	cb       *CircuitBreaker
	ctx      context.Context // for the caller's function
	settings *Settings       // as they were at admission
	to       recorder        // the state that admitted it
	ticket   ticket
	began    time.Duration // on the breaker's clock; 0 if the call is not timed
	timeout  *callTimeout  // nil without CallTimeout
}

// begin is the one way in: it hands the call to the current state, and returns p for it, or the refusal.
func (cb *CircuitBreaker) begin(ctx context.Context, p *Permit) (*Permit, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	settings := cb.settings.Load()
	to, t, refusal := cb.state().execute(ctx, settings)
	for refusal == stale {
		to, t, refusal = cb.successor().execute(ctx, settings)
	}
	if refusal != nil {
		if !refusal.waived(settings) {
			return nil, refusal
		}
		to = unheard{}
	}
	c := &p.call
	c.cb = cb
	c.ctx = ctx
	c.settings = settings
	c.to = to
	c.ticket = t
	if t.mark.Timed() || settings.timed() {
		c.watch()
	}
	return p, nil
}

// watch sets up a call that is timed, and starts the timer of CallTimeout.
func (c *call) watch() {
	c.began = c.ticket.mark.Began
	if c.began == 0 {
		c.began = c.cb.now()
	}
	if c.ticket.slot == probeSlot {
		c.deriveContext(context.WithValue(c.ctx, probeKey{c.cb}, c.to)) // so that the state knows the probe's own calls
	}
	limit := c.settings.CallTimeout
	if limit == 0 {
		return
	}
	c.timeout = &callTimeout{cb: c.cb, to: c.to, ticket: c.ticket}
	c.timeout.Start(c.ctx, c.cb.epoch.Add(c.began).Add(limit), limit, c.timeout)
	if !c.settings.DryRun {
		c.deriveContext(&c.timeout.Context)
	}
}

// deriveContext gives the caller's function ctx, unless it takes none.
func (c *call) deriveContext(ctx context.Context) {
	if c.ctx != noContext {
		c.ctx = ctx
	}
}

// end judges a call that has returned err at a stage, and records the result.
func (c *call) end(err error, at stage) Outcome {
	if err == nil && c.began == 0 { // there is nothing to judge
		return c.settle(result{outcome: Success, how: how{stage: at}})
	}
	return c.judgeAndSettle(err, at)
}

// judgeAndSettle records a failure if Classify, or a method of err, ends the goroutine.
func (c *call) judgeAndSettle(err error, at stage) (outcome Outcome) {
	r := result{err: err, allowed: c.allowed(), how: how{stage: at}}
	defer func() { outcome = c.settle(r) }()
	c.judge(&r)
	return
}

// settle frees the call's slot before it records r, because recording may run subscribers that make calls.
func (c *call) settle(r result) (outcome Outcome) {
	c.cb.free(c.ticket.slot)
	if c.timeout == nil || c.timeout.Cancel() {
		outcome = c.to.record(c.ticket, r)
	} else {
		outcome = Failure // the timer has recorded it
	}
	c.cb.waiters.Load().Wake()
	return outcome
}

// elapsed returns how long the call has run, or 0 if it is not timed.
func (c *call) elapsed() time.Duration {
	if c.began == 0 {
		return 0
	}
	return c.cb.now() - c.began
}

// allowed returns the nanoseconds that the call's deadline gave it, or 0 if it has none or its state has not timed it.
func (c *call) allowed() float32 {
	if !c.ticket.mark.Timed() {
		return 0
	}
	deadline, ok := c.ctx.Deadline()
	if !ok {
		return 0
	}
	return float32(deadline.Sub(c.cb.epoch) - c.began)
}

// unheard is the recorder of a refused call that runs because of DryRun. It has been counted as a refusal already.
type unheard struct{}

func (unheard) progress(ticket, result)           {}
func (unheard) record(_ ticket, r result) Outcome { return r.outcome }

// A callTimeout is the context of a call under CallTimeout, with what its timer needs to record a failure.
type callTimeout struct {
	timer.Context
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

// A Permit is an admitted call whose end is reported later. Settle it, on every path, with [Permit.Done],
// [Permit.Fail] or [Permit.Cancel]. Only the first of those counts, and all methods may be called concurrently.
type Permit struct {
	call     call
	ownStage atomic.Uint32 // see stage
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
	c := &p.call
	took := c.elapsed()
	isPoll := stage(p.stage().Load())&polling != 0
	if !isPoll && (c.tooSlow(took) || c.tooLate(took)) {
		p.advance(answered, answered|late, result{outcome: Failure, err: errSlow, allowed: c.allowed()})
		return
	}
	p.advance(answered, answered, result{outcome: Success, allowed: c.allowed()})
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
	stored := p.stage()
	for {
		r.stage = stage(stored.Load())
		if r.stage&(step|over) != 0 {
			return
		}
		if stored.CompareAndSwap(uint32(r.stage), uint32(r.stage|now)) {
			break
		}
	}
	p.call.to.progress(p.call.ticket, r)
	p.call.cb.waiters.Load().Wake()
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
	outcome, _ := p.call.classify(err)
	return outcome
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
		p.call.settle(result{outcome: Failure, err: cmp.Or(err, errPanicked), how: how{stage: s}})
	}
}

// Cancel settles the permit as Ignored, for a call that was never made.
func (p *Permit) Cancel() {
	if s, first := p.finish(); first {
		p.call.settle(result{outcome: Ignored, how: how{stage: s}})
	}
}
