package outage

import (
	"sync/atomic"
	"time"
)

// Tick is how often a breaker that has calls looks at them. It is a hair short of five seconds, so that in virtual time
// it does not fall on the same instant as a test's calls, and race with them.
const Tick = 5*time.Second - 1

// Calls counts the calls that have ended or been refused.
type Calls struct{ Successes, Failures, Rejected uint64 }

func (c Calls) results() uint64 { return c.Successes + c.Failures }

func (c Calls) minus(d Calls) Calls {
	return Calls{c.Successes - d.Successes, c.Failures - d.Failures, c.Rejected - d.Rejected}
}

// Recent finds the calls of the last one to two ticks, by remembering a breaker's lifetime totals at each. Once a tick
// is due, Advance must come before the next call is counted. Times are on the breaker's clock.
type Recent struct {
	due          atomic.Int64
	older, newer Calls
}

// Due returns when the next tick is. It may be called at any time; the caller serialises the rest.
func (r *Recent) Due() time.Duration { return time.Duration(r.due.Load()) }

// Advance takes the ticks that are due.
func (r *Recent) Advance(now time.Duration, totals Calls) {
	due := r.Due()
	if now < due {
		return
	}
	r.older = r.before(now, totals)
	r.newer = totals
	if due == 0 || now >= due+Tick {
		due = now
	}
	r.due.Store(int64(due + Tick))
}

// Latest returns the calls since the last tick.
func (r *Recent) Latest(totals Calls) Calls { return totals.minus(r.newer) }

// Of returns the recent part of the totals.
func (r *Recent) Of(now time.Duration, totals Calls) Calls {
	return totals.minus(r.before(now, totals))
}

// before returns the totals before the calls that are recent now.
func (r *Recent) before(now time.Duration, totals Calls) Calls {
	switch due := r.Due(); {
	case now < due:
		return r.older
	case now < due+Tick:
		return r.newer
	}
	return totals
}
