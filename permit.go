package circuitbreaker

import (
	"cmp"
	"context"
	"sync/atomic"
)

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
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	settings, s := cb.settings.Load(), cb.state()
	t, refusal := s.admit(settings)
	if p.call.set(ctx, settings, s, t); !t.plain {
		if refusal := p.call.begin(refusal); refusal != nil {
			return nil, refusal
		}
	}
	return p, nil
}

// Context returns the context for the call: the one given to Allow or, with CallTimeout, a child of it that ends
// at the timeout or when the permit is settled.
func (p *Permit) Context() context.Context { return p.call.ctx }

// Answered reports that a stream has begun well. It stops the SlowCall clock, and casts a probe's only vote; Done
// still counts the outcome. It also ends a streak of failures, unless the last of them came after an answer: so
// healthy streams outweigh a few failed connects, and streams that always break off still trip the breaker.
func (p *Permit) Answered() {
	c := &p.call
	now, r := answeredInTime, result{outcome: Success}
	if c.settings.timed() {
		if took := c.elapsed(); c.tooSlow(took) || c.tooLate(took) {
			now, r = answeredLate, result{outcome: Failure, err: errSlow}
		}
	}
	if p.settled.Load() || !p.progress.CompareAndSwap(int32(unanswered), int32(now)) || !c.counted() {
		return
	}
	if c.timeout != nil {
		c.timeout.progress.Store(int32(now))
	}
	c.state.answer(c.ticket, r)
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
