// Package waitlist lets goroutines wait for a condition in turn. Only the first in line looks at the condition, and
// they leave one by one, so a change wakes one goroutine however many are waiting.
package waitlist

import (
	"context"
	"sync/atomic"
	"time"
)

// firstGap is the time between the first two goroutines that leave after a Restart. The n-th gap is an n-th of it, so
// a thousand leave within a second.
const firstGap = 100 * time.Millisecond

// A Condition reports whether it holds. If not, it says in how long it may come to hold without a Wake, or 0.
type Condition func() (holds bool, in time.Duration)

// A List is a line of goroutines. Wake and Restart do nothing on a nil List.
type List struct {
	waiting atomic.Int64
	left    atomic.Int64  // goroutines, since the last Restart
	turn    chan struct{} // held by the first in line
	woken   chan struct{}
	next    time.Time // when the next may leave; guarded by turn
}

// New returns an empty list.
func New() *List { return &List{turn: make(chan struct{}, 1), woken: make(chan struct{}, 1)} }

// Empty reports whether no goroutine is waiting.
func (l *List) Empty() bool { return l == nil || l.waiting.Load() == 0 }

// Wake must be called after a change that may have made the condition hold.
func (l *List) Wake() {
	if !l.Empty() {
		l.signal()
	}
}

func (l *List) signal() {
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

// Restart is Wake, and makes goroutines leave slowly again.
func (l *List) Restart() {
	if l != nil {
		l.left.Store(0)
		l.Wake()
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
		if in <= 0 {
			var holds bool
			if holds, in = condition(); holds {
				l.next = time.Now().Add(firstGap / time.Duration(l.left.Add(1)))
				return nil
			}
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
