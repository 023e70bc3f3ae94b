package circuitbreaker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/tally"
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
	settings, s := cb.settings.Load(), cb.state()
	t, refusal := s.admit(settings)
	if !t.plain {
		if refusal.final() {
			return value, refusal
		}
		return run(ctx, settings, s, t, refusal, fn)
	}

	// The short way for a plain call. It does what run does, with all it needs in registers.
	lane, returned := t.lane, false
	defer func() {
		if !returned {
			s.record(ticket{lane: lane}, crashed())
		}
	}()
	value, err = fn(ctx)
	if returned = true; err == nil {
		s.record(ticket{lane: lane}, result{outcome: Success})
	} else {
		endPlain(ctx, settings, s, lane, err)
	}
	return value, err
}

// Run is [Do] for a function that returns only an error.
func (cb *CircuitBreaker) Run(ctx context.Context, fn func(context.Context) error) (err error) {
	// This is Do's body, because calling Do takes a second closure and a seventh more time.
	if err := ctx.Err(); err != nil {
		return err
	}
	settings, s := cb.settings.Load(), cb.state()
	t, refusal := s.admit(settings)
	if !t.plain {
		if refusal.final() {
			return refusal
		}
		_, err = run(ctx, settings, s, t, refusal, func(ctx context.Context) (struct{}, error) { return struct{}{}, fn(ctx) })
		return err
	}

	lane, returned := t.lane, false
	defer func() {
		if !returned {
			s.record(ticket{lane: lane}, crashed())
		}
	}()
	err = fn(ctx)
	if returned = true; err == nil {
		s.record(ticket{lane: lane}, result{outcome: Success})
	} else {
		endPlain(ctx, settings, s, lane, err)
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
	settings := s.base().cb.settings.Load()
	t, refusal := s.admit(settings)
	return run(noContext, settings, s, t, refusal, func(context.Context) (any, error) { return req() })
}

// run takes a call from the answer of s, which is t or refusal, to its end.
func run[T any](
	ctx context.Context, settings *Settings, s state, t ticket, refusal *RejectedError, fn func(context.Context) (T, error),
) (value T, err error) {
	var c call
	if c.set(ctx, settings, s, t); !t.plain {
		if refusal := c.begin(refusal); refusal != nil {
			return value, refusal
		}
	}
	returned := false
	defer func() {
		if !returned {
			c.settle(crashed())
		}
	}()
	value, err = fn(c.ctx)
	returned = true
	c.end(err, unanswered)
	return value, err
}

func endPlain(ctx context.Context, settings *Settings, s state, lane *tally.Lane, err error) {
	var c call
	c.set(ctx, settings, s, ticket{lane: lane})
	c.endSlowly(err, unanswered)
}

// noContext is the context of a call through Execute.
var noContext = context.WithoutCancel(context.Background())

// A call is on its way from a state's admit to the same state's record.
type call struct {
	ctx      context.Context // for the caller's function
	settings *Settings       // as they were at admission
	state    state
	ticket   ticket
	began    time.Duration // on the state's clock; read only for SlowCall or CallTimeout
	timeout  *timeout      // nil without CallTimeout
}

// A timeout races its call to record a result.
type timeout struct {
	cancel   context.CancelFunc
	timer    *time.Timer
	recorded atomic.Bool
	progress atomic.Int32
}

func (c *call) set(ctx context.Context, settings *Settings, s state, t ticket) {
	c.ctx, c.settings, c.state, c.ticket = ctx, settings, s, t
}

// begin asks the current state if the refusal is stale, and starts the clock of a call that is admitted.
func (c *call) begin(refusal *RejectedError) *RejectedError {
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

// end judges and settles a call that returned err.
func (c *call) end(err error, p progress) Outcome {
	if err == nil && c.ticket.plain {
		return c.state.record(c.ticket, result{outcome: Success})
	}
	return c.endSlowly(err, p)
}

// endSlowly settles the call as a failure if Classify, or a method of err, does not return.
func (c *call) endSlowly(err error, p progress) (outcome Outcome) {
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
