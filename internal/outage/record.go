package outage

import (
	"slices"
	"time"
)

const (
	// Settle is how long a breaker must stay well for its next trouble to be a new outage.
	Settle = time.Minute
	// kept is how many outages that have ended are remembered.
	kept = 16
)

// Totals are a breaker's lifetime counts of what an outage costs.
type Totals struct{ Refused, Probes, Trips uint64 }

func (t Totals) minus(u Totals) Totals {
	return Totals{t.Refused - u.Refused, t.Probes - u.Probes, t.Trips - u.Trips}
}

// An Outage is a spell of trouble, with its relapses.
type Outage struct {
	Began, Ended time.Time
	Rule         string
	Cause        error
	Totals
}

// A Record holds a breaker's outages. The zero value has none.
type Record struct {
	Limits int // how many limits have begun in the latest outage

	timer    *time.Timer
	outages  []Outage // the last one may go on, or be taken up again
	before   Totals   // when the last one began
	troubled bool
	relapsed bool
	final    bool // the last one cannot be taken up again
}

// A Change is what a step of the breaker means for its outage.
type Change int

// The changes.
const (
	Unchanged Change = iota
	Began
	Relapsed // for the first time in this outage
	Ended
	Calmed // after a relapse: it ends if the calm lasts for Settle
)

// Trouble notes that the breaker is open, half-open or limited. before are the totals without the trip, if this is one.
func (r *Record) Trouble(now time.Time, rule string, cause error, before Totals) Change {
	if r.troubled {
		return Unchanged
	}
	r.troubled = true
	if n := len(r.outages); n > 0 && !r.final && now.Sub(r.outages[n-1].Ended) < Settle {
		if r.relapsed {
			return Unchanged
		}
		r.relapsed = true
		return Relapsed
	}
	r.outages = append(slices.Delete(r.outages, 0, max(len(r.outages)-kept, 0)), Outage{Began: now, Rule: rule, Cause: cause})
	r.before, r.relapsed, r.final, r.Limits = before, false, false, 0
	return Began
}

// Calm notes that the breaker is closed and has no limit. If final is set, the outage ends for good.
func (r *Record) Calm(now time.Time, totals Totals, final bool) Change {
	_, lasted := r.Present(now, totals)
	r.final = r.final || final
	if r.troubled {
		last := &r.outages[len(r.outages)-1]
		r.troubled, last.Ended, last.Totals = false, now, totals.minus(r.before)
		if r.relapsed && !r.final {
			return Calmed
		}
	}
	if _, lasts := r.Present(now, totals); lasted && !lasts {
		return Ended
	}
	return Unchanged
}

// WhenSettled arranges for fn to run when the calm that has just begun has lasted for Settle. fn asks Settled.
func (r *Record) WhenSettled(fn func()) {
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timer = time.AfterFunc(Settle, fn)
}

// Settled reports, once, that an outage which had relapsed is over.
func (r *Record) Settled(now time.Time) bool {
	if _, lasts := r.Present(now, Totals{}); lasts || !r.relapsed || r.final {
		return false
	}
	r.final = true
	return true
}

// Present returns the latest outage, and whether it is going on. One that has relapsed goes on until it has settled.
func (r *Record) Present(now time.Time, totals Totals) (o Outage, lasts bool) {
	if len(r.outages) == 0 {
		return o, false
	}
	o = r.outages[len(r.outages)-1]
	if r.troubled {
		o.Totals = totals.minus(r.before)
	}
	if lasts = r.troubled || r.relapsed && !r.final && now.Sub(o.Ended) < Settle; lasts {
		o.Ended = time.Time{}
	}
	return o, lasts
}

// All returns the last 16 outages that have ended and the present one, oldest first.
func (r *Record) All(now time.Time, totals Totals) []Outage {
	if len(r.outages) == 0 {
		return nil
	}
	latest, lasts := r.Present(now, totals)
	all := append(slices.Clone(r.outages[:len(r.outages)-1]), latest)
	if !lasts {
		all = all[max(len(all)-kept, 0):]
	}
	return all
}
