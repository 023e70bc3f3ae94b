package fleet

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/notify"
)

// faults tells OnError of each fault once, on a goroutine of its own, so that it can stall nothing.
type faults struct {
	onError func(error)
	waiting notify.Queue[error] // beyond notify.MaxWaiting, the oldest are dropped

	down         atomic.Bool   // a read has failed or is very late, and none has been answered since it was sent
	answers      atomic.Uint64 // to reads
	lastNoAnswer atomic.Pointer[time.Time]

	// Each is set once a fault of that kind has been reported.
	reading, writing, listing, hinting, sharing atomic.Bool
}

// noteAnswer takes word that a read has succeeded.
func (f *faults) noteAnswer() {
	f.answers.Add(1)
	f.down.Store(false)
	f.reading.Store(false)
}

// noteNoAnswer takes the error of a read, and the count of answers when it was sent. If others were answered meanwhile,
// the trouble is one name's or one connection's, and is reported unless it follows closely on other failed reads.
func (f *faults) noteNoAnswer(answers uint64, err error) {
	now := time.Now()
	before := f.lastNoAnswer.Swap(&now)
	if f.answers.Load() == answers {
		f.down.Store(true)
		f.noteStore(&f.reading, err)
	} else if before == nil || !isRecent(*before, now) {
		f.deliver(err, f.tell)
	}
}

// note takes the result of an operation, and reports an error unless the one before failed too.
func (f *faults) note(failing *atomic.Bool, err error) {
	wasFailing := failing.Swap(err != nil)
	if err != nil && !wasFailing {
		f.deliver(err, f.tell)
	}
}

// noteStore is note for one use of the store. Whatever else fails before the store is next read is taken for the same
// fault. Cancelling is no fault, also to make room.
func (f *faults) noteStore(failing *atomic.Bool, err error) {
	if err == nil {
		failing.Store(false)
		return
	}
	if errors.Is(err, context.Canceled) || errors.Is(err, errCrowdedOut) || failing.Load() {
		return
	}
	sameFault := f.reading.Swap(true)
	if !sameFault {
		failing.Store(true)
		f.deliver(err, f.tell)
	}
}

// deliver calls hear with err, after all that is waiting.
func (f *faults) deliver(err error, hear func(error)) {
	f.waiting.Push(err, []*notify.Listener[error]{{Hear: hear}})
	f.waiting.DeliverAside()
}

func (f *faults) tell(err error) {
	defer func() {
		if v := recover(); v != nil {
			slog.Error("circuit breaker fleet's OnError panicked", "panic", v, "error", err)
		}
	}()
	if f.onError != nil {
		f.onError(err)
	} else {
		slog.Warn("circuit breaker fleet has a fault", "error", err)
	}
}
