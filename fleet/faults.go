package fleet

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
)

// maxWaitingFaults is how many faults may wait for a slow OnError. Further ones are dropped.
const maxWaitingFaults = 64

// faults carries errors to OnError on a goroutine of its own, so that it can stall nothing.
type faults struct {
	waiting chan error
	// Each is set while that use of the store is failing.
	loading, writing, listing, hinting atomic.Bool
	// justWrote is set from a write until the next read.
	justWrote atomic.Bool
}

// note takes the result of an operation, and reports an error unless the one before failed too. Cancelling is no fault.
func (f *faults) note(failing *atomic.Bool, err error) {
	if errors.Is(err, context.Canceled) || failing.Swap(err != nil) || err == nil {
		return
	}
	select {
	case f.waiting <- err:
	default:
	}
}

// noteLoad takes a failed read straight after a failed write for the same fault.
func (f *faults) noteLoad(err error) {
	if f.justWrote.Swap(false) && f.writing.Load() && err != nil {
		f.loading.Store(true)
	}
	f.note(&f.loading, err)
}

func (f *faults) hintsFailed(err error) {
	f.note(&f.hinting, fmt.Errorf("fleet: change hints are failing, so changes spread by polling: %w", err))
}

// deliver ends once ctx has, and nothing is waiting.
func (f *faults) deliver(ctx context.Context, onError func(error)) {
	if onError == nil {
		onError = func(err error) { slog.Warn("circuit breaker fleet has a fault", "error", err) }
	}
	for ctx.Err() == nil || len(f.waiting) > 0 {
		select {
		case err := <-f.waiting:
			tell(onError, err)
		case <-ctx.Done():
		}
	}
}

func tell(onError func(error), err error) {
	defer func() {
		if v := recover(); v != nil {
			slog.Error("circuit breaker fleet's OnError panicked", "panic", v, "error", err)
		}
	}()
	onError(err)
}
