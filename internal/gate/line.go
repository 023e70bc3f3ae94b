package gate

import (
	"context"
	"math"
	"sync/atomic"
	"time"
)

const (
	// firstGap is the time between the first two goroutines that leave with no pace, and no Wake between them. The n-th
	// gap is an n-th of it, so a thousand leave within a second.
	firstGap = 100 * time.Millisecond
	// timerSlack is how much lateness of its timers a line with a pace makes up for.
	timerSlack = 10 * time.Millisecond

	// After a recovery the pace doubles in each paceDoubling, so the first five seconds stay under three times the usual
	// load. After paceLasts it holds nobody back.
	paceDoubling = 4 * time.Second
	paceLasts    = time.Minute
)

// Pace returns how many waiters may leave in a second, or 0 for no pace. It starts from the usual successes a second, and
// grows with the time since then, for as long as the successes since then keep up with that rate.
func Pace(usualRate float64, elapsed time.Duration, successes uint64) float64 {
	if usualRate == 0 {
		return 0
	}
	earned := min(max(elapsed, 0).Seconds(), float64(successes)/usualRate)
	if earned >= paceLasts.Seconds() {
		return 0
	}
	return max(usualRate, 1) * math.Exp2(earned/paceDoubling.Seconds())
}

// An Answer is what a waiter is told when it asks.
type Answer struct {
	Ready bool
	In    time.Duration // if not, how soon that may change without a Wake; or 0
	Pace  float64       // if so, see [Pace]
}

// Lines are the goroutines in Wait. Those of low priority have a line of their own, which moves only while the other
// is empty. Wake and Empty may be called on nil.
type Lines struct{ users, others line }

// NewLines returns lines that are empty.
func NewLines() *Lines {
	ls := new(Lines)
	for _, l := range []*line{&ls.users, &ls.others} {
		l.turn = make(chan struct{}, 1)
		l.woken = make(chan struct{}, 1)
	}
	return ls
}

// Empty reports whether no goroutine is waiting that one of this priority would have to follow.
func (ls *Lines) Empty(givesWay bool) bool {
	return ls == nil || ls.users.empty() && (!givesWay || ls.others.empty())
}

// Wake must be called after a change that may have made a waiter ready.
func (ls *Lines) Wake() {
	if ls != nil {
		ls.wake()
	}
}

func (ls *Lines) wake() {
	ls.users.wake()
	ls.others.wake()
}

// Wait returns nil once it is the caller's turn and ask says that it is ready, or ctx's error if that ends first.
func (ls *Lines) Wait(ctx context.Context, givesWay bool, ask func() Answer) error {
	if !givesWay {
		return ls.users.wait(ctx, ask)
	}
	return ls.others.wait(ctx, func() Answer {
		if !ls.users.empty() {
			return Answer{In: Recheck}
		}
		return ask()
	})
}

// A line lets goroutines wait in turn. Only the first asks, and they leave one by one, so a change wakes one goroutine
// however many are waiting.
type line struct {
	waiting atomic.Int64
	wakes   atomic.Int64  // each lets one goroutine leave with no gap, unless there is a pace
	turn    chan struct{} // held by the first in line
	woken   chan struct{}

	// These are guarded by turn.
	left  int       // goroutines that have left since one was last found not to be ready
	next  time.Time // when the gap ends
	paced bool      // the gap is that of a pace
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
		if in <= 0 || wakes > 0 && !l.paced {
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

// leave begins the gap before the next goroutine may.
func (l *line) leave(pace float64) {
	now := time.Now()
	l.left++
	l.paced = pace > 0
	if !l.paced {
		l.next = now.Add(firstGap / time.Duration(l.left))
		return
	}
	if now.Sub(l.next).Abs() > timerSlack {
		l.next = now
	}
	l.next = l.next.Add(time.Duration(float64(time.Second) / pace))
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
