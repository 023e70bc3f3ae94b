// Package timer has a breaker's timers: its tick, the end of an open period, and the context of CallTimeout.
package timer

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// near is how long before the deadline every check reads the clock. It covers a timer that fires late.
	near = time.Second
	// carefulChecks is how many checks read the clock however far off the deadline is. A quiet process, which
	// may be suspended between calls and wake before its timers do, never relies on the timer.
	carefulChecks = 1024
	// over stands in for the length once the deadline was seen to pass.
	over = math.MinInt64
)

// Never is a deadline that does not come.
type Never struct{}

// Set does nothing.
func (Never) Set(time.Time, func()) {}

// At returns the zero time.
func (Never) At() time.Time { return time.Time{} }

// Left returns 0, as there is nothing to wait for.
func (Never) Left() time.Duration { return 0 }

// Passed reports false.
func (Never) Passed() bool { return false }

// Check reports false.
func (Never) Check() bool { return false }

// PutOff reports true, as the deadline is later than any time.
func (Never) PutOff(time.Time) bool { return true }

// Stop does nothing.
func (Never) Stop() {}

// An Alarm is a deadline that rings by itself, can be put off, and is cheap to ask about.
type Alarm struct {
	start   time.Time
	length  atomic.Int64 // from start to the deadline
	near    atomic.Bool  // every Check reads the clock
	careful atomic.Int32

	mu    sync.Mutex
	at    time.Time
	timer *Timer // nil once stopped
}

// Set arranges for ring to run on its own goroutine at the deadline. It is called once, before a is shared.
func (a *Alarm) Set(at time.Time, ring func()) {
	a.start = time.Now()
	a.length.Store(int64(at.Sub(a.start)))
	a.careful.Store(carefulChecks)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.at = at
	a.timer = After(a.nextWake(), func() {
		if a.wake() {
			ring()
		}
	})
}

// At returns the deadline.
func (a *Alarm) At() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.at
}

// Left returns the time until the deadline. It is positive, even if that has just passed.
func (a *Alarm) Left() time.Duration { return max(time.Until(a.At()), 1) }

// Passed reports whether the deadline has come. Once it has said so, the deadline cannot be put off.
func (a *Alarm) Passed() bool {
	for {
		length := a.length.Load()
		if length != over && int64(time.Since(a.start)) < length {
			return false
		}
		if a.length.CompareAndSwap(length, over) {
			return true
		}
	}
}

// Check is Passed for a hot path: a busy alarm skips the clock until its timer says that the deadline is near.
func (a *Alarm) Check() bool {
	return (a.near.Load() || a.careful.Load() > 0) && a.checkClock()
}

func (a *Alarm) checkClock() bool {
	if a.careful.Load() > 0 {
		a.careful.Add(-1)
	}
	return a.Passed()
}

// PutOff moves the deadline to t, if that is later. It reports false if the deadline was already seen to pass.
func (a *Alarm) PutOff(t time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	length := a.length.Load()
	if length == over || !a.length.CompareAndSwap(length, max(length, int64(t.Sub(a.start)))) {
		return false
	}
	if t.After(a.at) {
		a.at = t
	}
	a.rearm()
	return true
}

// Stop gives the timer back, and from then on every Check reads the clock. A ring that has begun still runs.
func (a *Alarm) Stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
		a.near.Store(true)
	}
}

func (a *Alarm) wake() (passed bool) {
	if a.Passed() {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.rearm()
	return false
}

func (a *Alarm) rearm() {
	if a.timer != nil {
		a.timer.Reset(a.nextWake())
	}
}

// nextWake notes whether the deadline is near, and returns the time until it will be, or else until the deadline.
func (a *Alarm) nextWake() time.Duration {
	left := time.Duration(max(a.length.Load(), 0)) - time.Since(a.start)
	a.near.Store(left <= near)
	if left > near {
		return left - near
	}
	return left
}
