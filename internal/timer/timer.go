package timer

import (
	"sync/atomic"
	"time"
)

// A Timer is the timer of [time.AfterFunc], except that it lets go of its function when it is stopped. The runtime may
// keep a stopped timer until it would have fired, and with it all that the function refers to.
type Timer struct {
	*time.Timer
	fn atomic.Pointer[func()]
}

// After runs fn on its own goroutine after d.
func After(d time.Duration, fn func()) *Timer {
	t := new(Timer)
	t.fn.Store(&fn)
	t.Timer = time.AfterFunc(d, func() {
		if fn := t.fn.Load(); fn != nil {
			(*fn)()
		}
	})
	return t
}

// Stop stops the timer for good. A function that has begun still runs.
func (t *Timer) Stop() {
	t.fn.Store(nil)
	t.Timer.Stop()
}
