// Package outage keeps the record of a breaker's outages, and chooses the length of each open period from those before.
//
// Wherever a method takes refused, that is the breaker's total of refusals so far.
package outage

import "time"

// A Backoff is a run of open periods. It lasts across brief recoveries, and starts over once the breaker has stayed
// closed for as long as it was last open. The zero value is a breaker that has never opened.
type Backoff struct {
	Began          time.Time
	RefusedAtBegin uint64
	Periods        int    // open periods so far, the present one included
	Trips          uint64 // times the breaker went from closed to open, over all outages

	lastOpen time.Duration

	down    bool      // open or half-open
	changed time.Time // when down last changed
}

// Open notes the start of an open period.
func (o *Backoff) Open(now time.Time, refused uint64) {
	if !o.down {
		if o.Periods == 0 || now.Sub(o.changed) >= o.lastOpen {
			o.Began, o.RefusedAtBegin, o.Periods = now, refused, 0
		}
		o.down, o.changed = true, now
		o.Trips++
	}
	o.Periods++
}

// Down reports whether the breaker is open or half-open.
func (o *Backoff) Down() bool { return o.down }

// WasOpen notes how long the open period that has just ended lasted.
func (o *Backoff) WasOpen(d time.Duration) { o.lastOpen = d }

// Close notes the start of a closed generation.
func (o *Backoff) Close(now time.Time) {
	if o.down {
		o.down, o.changed = false, now
	}
}

// Forget makes the next trip the first of a new outage.
func (o *Backoff) Forget() { o.Periods = 0 }
