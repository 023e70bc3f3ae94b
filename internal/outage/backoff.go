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
	Periods        int           // open periods so far, the present one included
	LastPeriod     time.Duration // how long the latest one that has ended lasted
	ClosedAt       time.Time     // when the latest closed generation began
	Trips          uint64        // times the breaker went from closed to open, over all outages
}

// Trip notes that a closed breaker has opened.
func (o *Backoff) Trip(now time.Time, refused uint64) {
	o.Trips++
	if o.Periods == 0 || now.Sub(o.ClosedAt) >= o.LastPeriod {
		o.Began = now
		o.RefusedAtBegin = refused
		o.Periods = 0
	}
}

// Forget makes the next trip the first of a new run.
func (o *Backoff) Forget() { o.Periods = 0 }
