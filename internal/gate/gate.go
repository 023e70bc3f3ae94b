// Package gate holds the small lock-free devices that a closed breaker consults on each call. All zero values are
// ready to use, and idle.
package gate

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// Slots counts calls in flight against a limit.
type Slots struct{ held atomic.Int64 }

// Take takes a slot if fewer than limit are held.
func (s *Slots) Take(limit int) bool {
	for {
		held := s.held.Load()
		if held >= int64(limit) {
			return false
		}
		if s.held.CompareAndSwap(held, held+1) {
			return true
		}
	}
}

// Held returns the number of slots that are taken.
func (s *Slots) Held() int { return int(s.held.Load()) }

// Free gives a slot back.
func (s *Slots) Free() { s.held.Add(-1) }

// firstShare lets some calls through from the start, so that a relapse shows early.
const firstShare = 0.1

// A Ramp admits a share of calls that grows in a straight line to all of them.
type Ramp struct{ length atomic.Int64 } // zero once it is over

// Start begins a ramp of length d.
func (r *Ramp) Start(d time.Duration) { r.length.Store(int64(d)) }

// Rising reports whether Admits needs asking.
func (r *Ramp) Rising() bool { return r.length.Load() != 0 }

// Admits draws lots for one call, on a ramp that began at start.
func (r *Ramp) Admits(start time.Time) bool {
	length, elapsed := r.length.Load(), int64(time.Since(start))
	if elapsed >= length {
		r.length.Store(0)
		return true
	}
	return rand.Float64() < firstShare+(1-firstShare)*float64(elapsed)/float64(length)
}
