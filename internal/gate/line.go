package gate

import (
	"context"
	"sync/atomic"
	"time"
)

// firstGap is the time between the first two goroutines that leave with no pace, and no Wake between them. The n-th gap is
// an n-th of it, so a thousand leave within a second.
const firstGap = 100 * time.Millisecond

// An Answer is what a waiter is told when it asks.
type Answer struct {
	Ready bool
	In    time.Duration // if not, how soon that may change without a Wake; or 0
	Pace  float64       // if so, see [Pace]
}

// AtOnce reports whether a caller that has nobody to follow need not join a line.
func (a Answer) AtOnce() bool { return a.Ready && a.Pace == 0 }

// Lines are the goroutines in Wait. Each priority has a line, so that a retry with no budget holds up no other work. Line
// 0 is the users', and the others move only while it is empty. Wake and Empty may be called on nil.
type Lines struct {
	lines [3]line
	pacer pacer // for all of them together
}

// NewLines returns lines that are empty.
func NewLines() *Lines {
	ls := new(Lines)
	for i := range ls.lines {
		ls.lines[i].turn = make(chan struct{}, 1)
		ls.lines[i].woken = make(chan struct{}, 1)
	}
	return ls
}

// Empty reports whether no goroutine is waiting that one of this priority would have to follow.
func (ls *Lines) Empty(priority Priority) bool {
	return ls == nil || ls.lines[0].empty() && ls.lines[priority].empty()
}

// Wake must be called after a change that may have made a waiter ready.
func (ls *Lines) Wake() {
	if ls != nil {
		ls.wake()
	}
}

func (ls *Lines) wake() {
	for i := range ls.lines {
		ls.lines[i].wake()
	}
}

// Wait returns nil once it is the caller's turn, ask says that it is ready and the pace allows it, or ctx's error if that
// ends first.
func (ls *Lines) Wait(ctx context.Context, priority Priority, ask func() Answer) error {
	return ls.lines[priority].wait(ctx, func() Answer {
		if priority != 0 && !ls.lines[0].empty() {
			return Answer{In: Recheck}
		}
		answer := ask()
		if !answer.Ready || answer.Pace == 0 {
			return answer
		}
		answer.In = ls.pacer.take(answer.Pace)
		answer.Ready = answer.In == 0
		return answer
	})
}

// A line lets goroutines wait in turn. Only the first asks, and they leave one by one, so a change wakes one goroutine
// however many are waiting.
type line struct {
	waiting atomic.Int64
	wakes   atomic.Int64  // each lets one goroutine leave with no gap
	turn    chan struct{} // held by the first in line
	woken   chan struct{}

	// These are guarded by turn.
	left int       // goroutines that have left since one was last found not to be ready
	next time.Time // when the gap ends
}

func (l *line) empty() bool { return l.waiting.Load() == 0 }

func (l *line) wake() {
	if l.empty() {
		return
	}
	l.wakes.Add(1)
	select {
	case l.woken <- struct{}{}:
	default:
	}
}

func (l *line) wait(ctx context.Context, ask func() Answer) error {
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
		wakes := l.wakes.Load()
		if in <= 0 || wakes > 0 {
			answer := ask()
			if answer.Ready {
				l.wakes.Add(-min(wakes, 1))
				l.leave(answer.Pace)
				return nil
			}
			l.wakes.Add(-wakes)
			l.left = 0
			in = answer.In
		}
		l.sleep(ctx, in)
	}
	return ctx.Err()
}

// leave begins the gap before the next goroutine may, unless a pace keeps them apart.
func (l *line) leave(pace float64) {
	if pace == 0 {
		l.left++
		l.next = time.Now().Add(firstGap / time.Duration(l.left))
	}
}

// sleep returns after d, unless that is 0, or at a wake.
func (l *line) sleep(ctx context.Context, d time.Duration) {
	var due <-chan time.Time
	if d > 0 {
		due = time.After(d)
	}
	select {
	case <-due:
	case <-l.woken:
	case <-ctx.Done():
	}
}
