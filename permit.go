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
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	settings := cb.settings.Load()
	if s, shard := cb.tryShortcut(settings); s != nil {
		p.call.startShortcut(ctx, settings, s, shard)
		return p, nil
	}
	to, t, refusal := cb.admit(ctx, settings)
	if refusal != nil {
		return nil, refusal
	}
	p.call.start(ctx, cb, settings, to, t)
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
	r, now := result{outcome: Success, allowed: c.allowed()}, answered
	if took := c.elapsed(); was&polling == 0 && (c.tooSlow(took) || c.tooLate(took)) {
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
	if c := &p.call; c.to != nil {
		c.to.progress(c.ticket, r)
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
