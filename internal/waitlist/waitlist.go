// Package waitlist lets goroutines wait for a condition in turn. Only the first in line looks at the condition, and
// they leave one by one, so a change wakes one goroutine however many are waiting.
package waitlist

import (
	"context"
	"sync/atomic"
	"time"
)

// firstGap is the time between the first two goroutines that leave with no Wake between them. The n-th gap is an n-th
// of it, so a thousand leave within a second.
const firstGap = 100 * time.Millisecond

// A Condition reports whether it holds. If not, it says in how long it may come to hold without a Wake, or 0.
type Condition func() (holds bool, in time.Duration)

// A List is a line of goroutines. Wake does nothing on a nil List.
type List struct {
	waiting atomic.Int64
	wakes   atomic.Int64  // each lets one goroutine leave with no gap
	turn    chan struct{} // held by the first in line
	woken   chan struct{}

	// These are guarded by turn.
	left int       // goroutines that have left since the condition last failed to hold
	next time.Time // when the gap ends
}

// New returns an empty list.
func New() *List { return &List{turn: make(chan struct{}, 1), woken: make(chan struct{}, 1)} }

// Empty reports whether no goroutine is waiting.
func (l *List) Empty() bool { return l == nil || l.waiting.Load() == 0 }

// Wake must be called after a change that may have made the condition hold.
func (l *List) Wake() {
	if l.Empty() {
		return
	}
	l.wakes.Add(1)
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// Wait returns nil once it is the caller's turn and the condition holds, or ctx's error if that ends first.
func (l *List) Wait(ctx context.Context, condition Condition) error {
	l.waiting.Add(1)
	defer l.waiting.Add(-1)
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for ctx.Err() == nil {
		in := time.Until(l.next)
		if wakes := l.wakes.Load(); in <= 0 || wakes > 0 {
			var holds bool
			if holds, in = condition(); holds {
				l.wakes.Add(-min(wakes, 1))
				l.left++
				l.next = time.Now().Add(firstGap / time.Duration(l.left))
				return nil
			}
			l.wakes.Add(-wakes)
			l.left = 0
		}
		var due <-chan time.Time
		if in > 0 {
			due = time.After(in)
		}
		select {
		case <-due:
		case <-l.woken:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
