package circuitbreaker

import (
	"cmp"
	"context"
	"errors"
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
	var c call
	if err := c.begin(ctx, cb, cb.state()); err != nil {
		return value, err
	}
	defer c.unwind()
	value, err = fn(c.context())
	c.end(err, unanswered)
	return value, err
}

// Run is [Do] for a function that returns only an error.
func (cb *CircuitBreaker) Run(ctx context.Context, fn func(context.Context) error) error {
	var c call
	if err := c.begin(ctx, cb, cb.state()); err != nil {
		return err
	}
	defer c.unwind()
	err := fn(c.context())
	c.end(err, unanswered)
	return err
}

// Execute is [Do] for a function that takes no context. It counts as cancelled if its error is
// [context.Canceled].
func (cb *CircuitBreaker) Execute(req func() (any, error)) (any, error) {
	return cb.state().execute(req)
}

// execute joins a state's two halves, admit and record, around req. Do and Run join them themselves, because a
// function that is passed through the state interface has to be allocated.
func execute(cb *CircuitBreaker, s state, req func() (any, error)) (any, error) {
	var c call
	if err := c.begin(noContext, cb, s); err != nil {
		return nil, err
	}
	defer c.unwind()
	value, err := req()
	c.end(err, unanswered)
	return value, err
}

// noContext is the context of a call through Execute.
var noContext = context.WithoutCancel(context.Background())

// A call is an admitted call, on its way from a state's admit to the same state's record.
type call struct {
	ctx      context.Context // the caller's
	cb       *CircuitBreaker
	settings *Settings // as they were at admission
	state    state
	ticket   ticket
	began    time.Duration // on the state's clock; read only for SlowCall or CallTimeout
	timeout  *timeout      // nil without CallTimeout
	plain    bool          // it holds nothing and is not timed, so a success only needs recording
	ended    bool
}

// A timeout races its call to record a result.
type timeout struct {
	ctx      context.Context
	cancel   context.CancelFunc
	timer    *time.Timer
	recorded atomic.Bool
	progress atomic.Int32
}

// begin asks s, and then any state that has replaced it, to admit the call.
func (c *call) begin(ctx context.Context, cb *CircuitBreaker, s state) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	settings := cb.settings.Load()
	t, err := s.admit(settings)
	for err == errStale { //nolint:errorlint // never wrapped
		if t.slot {
			cb.slots.Free()
		}
		s = cb.successor()
		t, err = s.admit(settings)
	}
	if err != nil {
		return err
	}
	c.ctx, c.cb, c.settings, c.state, c.ticket = ctx, cb, settings, s, t
	c.plain = !c.timed() && !t.slot && c.counted()
	if c.timed() {
		c.startClock()
	}
	return nil
}

func (c *call) timed() bool { return c.settings.SlowCall|c.settings.CallTimeout != 0 }

// counted is false for a call that was counted as refused, and runs only because of DryRun.
func (c *call) counted() bool { return c.ticket.lane != nil }

func (c *call) elapsed() time.Duration { return time.Since(c.state.base().start) - c.began }

func (c *call) startClock() {
	c.began = c.elapsed()
	limit := c.settings.CallTimeout
	if limit == 0 || !c.counted() {
		return
	}
	to := &timeout{ctx: c.ctx, cancel: func() {}}
	if !c.settings.DryRun && c.ctx != noContext {
		to.ctx, to.cancel = context.WithTimeout(c.ctx, limit)
	}
	s, t := c.state, c.ticket
	to.timer = time.AfterFunc(limit, func() {
		if !to.recorded.Swap(true) {
			s.record(t, result{outcome: Failure, err: errTimedOut, progress: progress(to.progress.Load())})
		}
	})
	c.timeout = to
}

func (c *call) context() context.Context {
	if c.timeout != nil {
		return c.timeout.ctx
	}
	return c.ctx
}

// unwind is deferred around the caller's function, in case that panics or ends its goroutine.
func (c *call) unwind() {
	if !c.ended {
		c.crash()
	}
}

func (c *call) crash() { c.settle(result{outcome: Failure, err: errPanicked}) }

// end judges and settles a call that returned err.
func (c *call) end(err error, p progress) Outcome {
	c.ended = true
	if err == nil && c.plain {
		return c.state.record(c.ticket, result{outcome: Success})
	}
	return c.endSlowly(err, p)
}

// endSlowly settles the call as a failure if Classify, or a method of err, does not return.
func (c *call) endSlowly(err error, p progress) (outcome Outcome) {
	r := result{outcome: Failure, err: err, progress: p}
	defer func() { outcome = c.settle(r) }()
	defer c.cb.survive(c.settings, "Classify")
	c.judge(&r)
	return
}

// judge applies the table of outcomes: the first line that fits decides.
func (c *call) judge(r *result) {
	var took time.Duration
	if c.timed() {
		took = c.elapsed()
	}
	switch {
	case c.tooLate(took):
		r.err = errTimedOut
	case r.progress == answeredLate || r.progress == unanswered && c.tooSlow(took):
		r.err = cmp.Or(r.err, errSlow)
	case r.err == nil:
		r.outcome = Success
	case c.cancelled(r.err):
		r.outcome, r.progress = Ignored, max(r.progress, abandoned)
	case errors.Is(r.err, errRefused):
		r.outcome = Ignored
	case c.settings.Classify != nil:
		if o := c.settings.Classify(r.err); o == Success || o == Ignored {
			r.outcome = o
		}
	}
}

func (c *call) tooLate(took time.Duration) bool {
	return c.settings.CallTimeout > 0 && took >= c.settings.CallTimeout
}

func (c *call) tooSlow(took time.Duration) bool {
	return c.settings.SlowCall > 0 && took > c.settings.SlowCall
}

// cancelled goes by the context where there is one, because drivers report a cancellation in words of their own.
func (c *call) cancelled(err error) bool {
	if c.ctx == noContext {
		return errors.Is(err, context.Canceled)
	}
	return c.ctx.Err() == context.Canceled
}

// settle gives back what the call holds, and only then records r, since that may run subscribers.
func (c *call) settle(r result) Outcome {
	if c.ticket.slot {
		c.cb.slots.Free()
	}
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
