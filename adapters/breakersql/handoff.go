package breakersql

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// handoffTick bounds the wait for the next step, which database/sql takes within microseconds. A permit waits for
// two ticks at most.
const handoffTick = 5 * time.Millisecond

// A handoff carries the breaker's answer from one step of a statement to the next, so that the statement is admitted
// once and counted once.
//
// A driver cannot tell whether a next step will come: [database/sql.DB.Conn] dials a connection that may then lie
// idle. A permit that nobody takes is cancelled, so that it holds no slot and does not look like a hung call.
type handoff struct {
	ctx    context.Context // of the step that put it; nil if the handoff is empty
	permit atomic.Pointer[circuitbreaker.Permit]
	err    error
	errAt  time.Time

	// One timer serves many statements, since setting and stopping one for each would double the breaker's cost.
	ticking atomic.Bool
	seen    atomic.Bool // the permit was there at the last tick
}

// put leaves a permit for the next step.
func (h *handoff) put(ctx context.Context, permit *circuitbreaker.Permit) {
	h.ctx = ctx
	h.permit.Store(permit)
	h.startTimer()
}

// putError leaves the error that the next step must return.
func (h *handoff) putError(ctx context.Context, err error) {
	h.ctx, h.err, h.errAt = ctx, err, time.Now()
}

// take empties the handoff. It returns what was recently put for ctx, and otherwise nils.
func (h *handoff) take(ctx context.Context) (*circuitbreaker.Permit, error) {
	if h.ctx == nil || !same(h.ctx, ctx) || h.err != nil && time.Since(h.errAt) > handoffTick {
		h.drop()
		return nil, nil
	}
	return h.empty()
}

// drop empties the handoff when the step that it was meant for will not come.
func (h *handoff) drop() {
	if h.ctx == nil {
		return
	}
	if permit, _ := h.empty(); permit != nil {
		permit.Cancel()
	}
}

func (h *handoff) empty() (*circuitbreaker.Permit, error) {
	err := h.err
	h.ctx, h.err = nil, nil
	if h.seen.Load() {
		h.seen.Store(false)
	}
	return h.permit.Swap(nil), err
}

func (h *handoff) startTimer() {
	if !h.ticking.Load() && !h.ticking.Swap(true) {
		time.AfterFunc(handoffTick, h.tick)
	}
}

// tick cancels a permit that was there at the last tick too.
func (h *handoff) tick() {
	if h.seen.Swap(false) {
		if permit := h.permit.Swap(nil); permit != nil {
			permit.Cancel()
		}
	} else {
		h.seen.Store(h.permit.Load() != nil)
	}
	if h.ticking.Store(false); h.permit.Load() != nil {
		h.startTimer()
	}
}

// same is a == b, but false for contexts of a type that cannot be compared.
func same(a, b context.Context) bool {
	defer func() { _ = recover() }()
	return a == b
}
