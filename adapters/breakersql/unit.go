package breakersql

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// handoffLimit is how long the breaker's answer waits for the next step, which database/sql takes within microseconds.
// A driver cannot tell whether one will come: a [database/sql.Conn] may lie idle once it has been dialled. Its permit
// must then not hold a slot, or look like a call that hangs.
const handoffLimit = 10 * time.Millisecond

// A unit is one checkout of a connection: a statement on the pool, a Tx or a Conn. The breaker may refuse its start,
// and nothing after that.
type unit struct {
	admitted bool
	counted  bool // a call of it has ended
	// spoiled is set once the caller has done something for which a driver may give up the connection: let a statement's
	// context end, or run one while the rows of another were open.
	spoiled bool

	handoff atomic.Pointer[handoff] // taken by the next step, or else by the timer
	timer   *time.Timer
}

// A handoff carries the breaker's answer from a step that leads up to a statement, such as a dial, to the next step. So
// a statement is asked about once, and counted once.
type handoff struct {
	permit *circuitbreaker.Permit
	err    error           // if it is not nil, the next step must return it
	done   <-chan struct{} // of the step's context
}

// ask returns the permit for the unit's next step.
func (u *unit) ask(ctx context.Context, cb *circuitbreaker.CircuitBreaker) (*circuitbreaker.Permit, error) {
	h := u.handoff.Swap(nil)
	// A wrapper such as otelsql gives each step a context of its own, but they all end together.
	if h != nil && h.done == ctx.Done() {
		return h.permit, h.err
	}
	h.cancel()
	justDialled := h != nil && h.err == nil
	if !u.admitted && !justDialled {
		return allow(ctx, cb)
	}
	// An essential call casts no vote. If the unit's probe has been cancelled, its first statement takes another, or a
	// program that has only transactions would never close the breaker.
	if !u.counted && cb.State() == circuitbreaker.StateHalfOpen {
		if permit, err := allow(ctx, cb); err == nil {
			return permit, nil
		}
	}
	return allow(circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityEssential), cb)
}

// allow is cb.Allow, but leaves a context that has ended to the driver. Drivers answer it in their own ways: pgx has
// the connection discarded, which frees the lock that the statement was to release.
func allow(ctx context.Context, cb *circuitbreaker.CircuitBreaker) (*circuitbreaker.Permit, error) {
	permit, err := cb.Allow(ctx)
	if err == nil || errors.Is(err, circuitbreaker.ErrRejected) {
		return permit, err
	}
	permit, err = cb.Allow(context.WithoutCancel(ctx))
	if err == nil {
		permit.Cancel() // whatever the driver says will be about the context
	}
	return permit, err
}

// handOn leaves a permit, or else an error, for the next step.
func (u *unit) handOn(ctx context.Context, permit *circuitbreaker.Permit, err error) {
	u.handoff.Store(&handoff{permit, err, ctx.Done()})
	if u.timer == nil {
		u.timer = time.AfterFunc(handoffLimit, func() { u.handoff.Swap(nil).cancel() })
	} else {
		u.timer.Reset(handoffLimit)
	}
}

// end makes way for the connection's next checkout.
func (u *unit) end() {
	u.handoff.Swap(nil).cancel()
	u.admitted, u.counted, u.spoiled = false, false, false
}

func (h *handoff) cancel() {
	if h != nil && h.permit != nil {
		h.permit.Cancel()
	}
}
