package circuitbreaker

import (
	"context"
	"sync/atomic"
	"time"
)

// Do runs fn unless cb refuses, and returns what fn returned, untouched. A refusal is a [*RejectedError]. If ctx
// is already done, Do returns its error, and runs and counts nothing.
//
// A panic in fn counts as a failure and travels on. An error counts as a failure unless ctx was cancelled, the
// error is another breaker's refusal, or [Settings.Classify] says otherwise.
//
// With CallTimeout, fn's context ends when fn returns. For a result that is read later, such as rows or a
// response body, use [CircuitBreaker.Allow].
func Do[T any](ctx context.Context, cb *CircuitBreaker, fn func(context.Context) (T, error)) (value T, err error) {
	if err := ctx.Err(); err != nil {
		return value, err
	}
	var c call
	c.aim(ctx, cb, cb.state())
	if refusal := c.begin(c.state.admit(c.settings)); refusal != nil {
		return value, refusal
	}
	defer c.unwind()
	value, err = fn(c.ctx)
	if c.returned(err) {
		c.state.record(c.ticket, result{outcome: Success})
	}
	return value, err
}

// Run is [Do] for a function that returns only an error.
func (cb *CircuitBreaker) Run(ctx context.Context, fn func(context.Context) error) error {
	// Calling Do would take a second closure, and a seventh more time.
	if err := ctx.Err(); err != nil {
		return err
	}
	var c call
	c.aim(ctx, cb, cb.state())
	if refusal := c.begin(c.state.admit(c.settings)); refusal != nil {
		return refusal
	}
	defer c.unwind()
	err := fn(c.ctx)
	if c.returned(err) {
		c.state.record(c.ticket, result{outcome: Success})
	}
	return err
}

// Execute is [Do] for a function that takes no context. It counts as cancelled if its error is
// [context.Canceled].
func (cb *CircuitBreaker) Execute(req func() (any, error)) (any, error) {
	return cb.state().execute(req)
}

// execute joins a state's two halves, admit and record, around req. Do and Run join them themselves, because a
// function that is passed through the state interface has to be allocated.
func execute(s state, req func() (any, error)) (any, error) {
	var c call
	c.aim(noContext, s.base().cb, s)
	if refusal := c.begin(s.admit(c.settings)); refusal != nil {
		return nil, refusal
	}
	defer c.unwind()
	value, err := req()
	c.end(err, unanswered)
	return value, err
}

// noContext is the context of a call through Execute.
var noContext = context.WithoutCancel(context.Background())

// A call is on its way from a state's admit to the same state's record. Its short methods are kept small enough
// to be inlined, so that a plain call that succeeds pays for no feature.
type call struct {
	ctx      context.Context // for the caller's function
	settings *Settings       // as they were at admission
	state    state
	ticket   ticket
	began    time.Duration // on the state's clock; read only for SlowCall or CallTimeout
	timeout  *timeout      // nil without CallTimeout
	ended    bool
}

// A timeout races its call to record a result.
type timeout struct {
	cancel   context.CancelFunc
	timer    *time.Timer
	recorded atomic.Bool
	progress atomic.Int32
}

func (c *call) aim(ctx context.Context, cb *CircuitBreaker, s state) {
	c.ctx, c.settings, c.state = ctx, cb.settings.Load(), s
}

// begin takes the state's answer, and returns the refusal if that is final.
func (c *call) begin(t ticket, refusal *RejectedError) *RejectedError {
	c.ticket = t
	if t.plain {
		return nil
	}
	return c.beginSlowly(refusal)
}

func (c *call) beginSlowly(refusal *RejectedError) *RejectedError {
	for refusal == stale {
		c.freeSlot()
		c.state = c.breaker().successor()
		c.ticket, refusal = c.state.admit(c.settings)
	}
	if refusal == nil && c.settings.timed() {
		c.startClock()
	}
	return refusal
}

func (c *call) breaker() *CircuitBreaker { return c.state.base().cb }

// counted is false for a call that was counted as refused, and runs only because of DryRun.
func (c *call) counted() bool { return c.ticket.lane != nil }

func (c *call) elapsed() time.Duration { return time.Since(c.state.base().start) - c.began }

func (c *call) startClock() {
	c.began = c.elapsed()
	limit := c.settings.CallTimeout
	if limit == 0 || !c.counted() {
		return
	}
	to := &timeout{cancel: func() {}}
	if !c.settings.DryRun && c.ctx != noContext {
		c.ctx, to.cancel = context.WithTimeout(c.ctx, limit)
	}
	s, t := c.state, c.ticket
	to.timer = time.AfterFunc(limit, func() {
		if !to.recorded.Swap(true) {
			s.record(t, result{outcome: Failure, err: errTimedOut, progress: progress(to.progress.Load())})
		}
	})
	c.timeout = to
}

// unwind is deferred around the caller's function, in case that panics or ends its goroutine.
func (c *call) unwind() {
	if !c.ended {
		c.crash()
	}
}

func (c *call) crash() { c.settle(result{outcome: Failure, err: errPanicked}) }

// returned ends the call, unless it is a plain success: then it reports true, and leaves only the recording.
func (c *call) returned(err error) bool {
	if c.ended = err == nil && c.ticket.plain; !c.ended {
		c.end(err, unanswered)
		return false
	}
	return true
}

// end judges and settles a call that returned err. It is a failure if Classify, or a method of err, does not return.
func (c *call) end(err error, p progress) (outcome Outcome) {
	c.ended = true
	r := result{outcome: Failure, err: err, progress: p}
	defer func() { outcome = c.settle(r) }()
	if err != nil {
		defer c.breaker().survive(c.settings, "Classify")
	}
	c.judge(&r)
	return
}

// settle gives back what the call holds, and only then records r, since that may run subscribers.
func (c *call) settle(r result) Outcome {
	c.freeSlot()
	if to := c.timeout; to != nil {
		to.timer.Stop()
		to.cancel()
		if to.recorded.Swap(true) {
			return Failure
		}
	}
	if !c.counted() {
		return r.outcome
	}
	return c.state.record(c.ticket, r)
}

func (c *call) freeSlot() {
	if c.ticket.slot {
		c.breaker().slots.Free()
	}
}
