package gate

import (
	"math"
	"sync"
	"time"
)

const (
	// After a recovery the pace doubles in each paceDoubling, so the first five seconds stay under three times the usual
	// load. After paceLasts it holds nobody back, whatever has happened.
	paceDoubling = 4 * time.Second
	paceLasts    = time.Minute
	// slowestPace is for an upstream that usually has hardly any calls.
	slowestPace = 1
	// timerSlack is how much lateness of its timers a pacer makes up for.
	timerSlack = 10 * time.Millisecond
)

// Pace returns how many waiters may leave in a second, or 0 for no pace. It starts from the usual successes a second, and
// grows with the time since the recovery. Successes must pay for that, as in TCP's slow start, so it grows slowly against
// an upstream that has no more to give.
func Pace(usualRate float64, elapsed time.Duration, successes uint64) float64 {
	if usualRate == 0 || elapsed >= paceLasts {
		return 0
	}
	first := max(usualRate, slowestPace)
	byTime := first * math.Exp2(max(elapsed, 0).Seconds()/paceDoubling.Seconds())
	bySuccesses := first + float64(successes)/paceDoubling.Seconds()
	return min(byTime, bySuccesses)
}

// A pacer spaces out the goroutines that leave.
type pacer struct {
	mu   sync.Mutex
	next time.Time
}

// take lets one leave and returns 0, or returns how long it is until one may.
func (p *pacer) take(pace float64) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Before(p.next) {
		return p.next.Sub(now)
	}
	if now.Sub(p.next) > timerSlack {
		p.next = now
	}
	p.next = p.next.Add(time.Duration(float64(time.Second) / pace))
	return 0
}
