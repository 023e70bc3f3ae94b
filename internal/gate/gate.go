// Package gate holds the small devices that decide which calls have to wait or give way. Times are
// counted from the start of a generation.
package gate

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/tally"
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

// crowded reports whether the slots that are left of limit should be kept for users' calls. Calls that arrive at random
// need about its square root to spare. One slot is never kept, or a single user could stop all other work.
func (s *Slots) crowded(limit int) bool {
	held := s.Held()
	return limit > 0 && held > 0 && float64(limit-held) <= math.Sqrt(float64(limit))
}

// firstShare lets some calls through from the start, so that a relapse shows early.
const firstShare = 0.1

// Recheck is how long a waiter leaves a budget or a full limit before it asks again.
const Recheck = 100 * time.Millisecond

// rampAdmits draws the lot of the n-th call on a ramp, whose share of calls grows in a straight line to all of them.
// A caller that only asks, and so adds nothing to n, gets a new lot after each lotLasts.
func rampAdmits(n uint64, elapsed, length time.Duration, usualRate float64) bool {
	share := firstShare + (1-firstShare)*float64(elapsed)/float64(length)
	return float64(tally.Lot(n+uint64(elapsed/lotLasts(usualRate)))) < share*(1<<32)
}

// lotLasts is the usual time between successes, up to Recheck. So waiters draw lots as often as callers would have, and
// their load grows along the ramp, not all at its end.
func lotLasts(usualRate float64) time.Duration {
	if usualRate*Recheck.Seconds() <= 1 {
		return Recheck
	}
	return max(time.Duration(float64(time.Second)/usualRate), 1)
}

// demandLasts is for how long calls of low priority give way after a user's call has found little room.
const demandLasts = 10 * time.Second

// demand remembers that a user's call has found little room, or none.
type demand struct{ at atomic.Int64 }

// note notes one that has come now.
func (d *demand) note(now time.Duration) { d.at.Store(int64(now)) }

// isRecent reports whether there has been one lately.
func (d *demand) isRecent(now time.Duration) bool {
	at := time.Duration(d.at.Load())
	return at != 0 && now-at < demandLasts
}

const (
	// Retries may add retryShare to the load, which covers the usual errors and cannot turn a bad spell into an outage.
	// retriesPerSecond are for a breaker with few calls.
	retryShare       = 0.2
	retriesPerSecond = 3
	// budgetMemory is how long it takes an unspent budget to fade to about a third.
	budgetMemory = 5 * time.Second
)

// A budget is the retries that other calls have earned. calls is how many have been admitted in all, retries too.
type budget struct {
	mu      sync.Mutex
	at      time.Duration
	calls   uint64
	balance float64
}

// newBudget returns the budget of a breaker that has been idle until now.
func newBudget() budget {
	return budget{balance: retriesPerSecond * budgetMemory.Seconds()}
}

// allows reports whether there is enough for one retry.
func (b *budget) allows(now time.Duration, calls uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.balanceAt(now, calls) >= 1
}

// spend pays for a retry that is about to be admitted.
func (b *budget) spend(now time.Duration, calls uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.balance = b.balanceAt(now, calls) - 1
	b.at = max(b.at, now)
	b.calls = max(b.calls, calls) + 1
}

// balanceAt takes the calls since the last retry to have been spread evenly over the time since then.
func (b *budget) balanceAt(now time.Duration, calls uint64) float64 {
	elapsed := max(now-b.at, 1).Seconds()
	earned := retryShare*float64(calls-min(calls, b.calls)) + retriesPerSecond*elapsed
	age := elapsed / budgetMemory.Seconds()
	faded := -math.Expm1(-age)
	return b.balance*(1-faded) + earned*faded/age
}
