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
	waiting     chan error
	hintsKnown  atomic.Bool // a fault of the hints has been reported
	writesKnown atomic.Bool // a failed write has been reported, and none has succeeded since
}

func (f *faults) report(err error) {
	select {
	case f.waiting <- err:
	default:
	}
}

// storeFailed takes a fault of the store. Reads that succeed do not end a fault of the writes.
func (f *faults) storeFailed(err error) {
	if !errors.Is(err, errWriting) || !f.writesKnown.Swap(true) {
		f.report(err)
	}
}

func (f *faults) hintsFailed(err error) {
	if !f.hintsKnown.Swap(true) {
		f.report(fmt.Errorf("fleet: change hints are failing, so changes spread by polling: %w", err))
	}
}

// deliver ends once ctx has, and nothing is waiting.
func (f *faults) deliver(ctx context.Context, onError func(error)) {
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

func logFault(err error) { slog.Warn("circuit breaker fleet has a fault", "error", err) }
