package outage

import (
	"slices"
	"time"
)

const (
	// settle is how long a breaker must stay well for its next trouble to be a new outage.
	settle = time.Minute
	// kept is how many outages that have ended are remembered.
	kept = 16
	// The log hears again of an outage when it is firstReminder old, then whenever its age has doubled, and at least
	// every maxReminderGap.
	firstReminder  = 5 * time.Minute
	maxReminderGap = time.Hour
)

// Totals are a breaker's lifetime counts of what an outage costs.
type Totals struct{ Refused, Probes, Trips uint64 }

func (t Totals) minus(u Totals) Totals {
	return Totals{t.Refused - u.Refused, t.Probes - u.Probes, t.Trips - u.Trips}
}

// A Finding is why a breaker refuses calls.
type Finding struct {
	Rule     string
	Cause    error
	Evidence string
}

// An Outage is a spell of trouble, with its relapses.
type Outage struct {
	Began, Ended  time.Time
	Recovered     time.Time // if it lasts although the breaker is well
	First, Latest Finding
	Totals
}

// A Record holds a breaker's outages. The zero value has none.
type Record struct {
	outages  []Outage // the last one may go on, or be taken up again
	before   Totals   // when the last one began
	remindAt time.Time
	limits   int // how many limits have begun in the last one
	troubled bool
	opened   bool // the breaker has been open in the last one
	relapsed bool
	final    bool // the last one cannot be taken up again
}

// A Change is what a step of the breaker means for its outage.
type Change int

// The changes.
const (
	Unchanged Change = iota
	Began
	Opened   // for the first time, in an outage that began with a limit
	Relapsed // for the first time in this outage
	Ended
)

func (r *Record) last() *Outage { return &r.outages[len(r.outages)-1] }

// A Trouble is a breaker that is open, half-open or limited.
type Trouble struct {
	Finding        // zero if it only follows from the one before
	Down      bool // it is more than a limit
	Commanded bool // by an operator, which is no relapse
}

// Trouble notes t. before are the totals without the trip, if this is one.
func (r *Record) Trouble(now time.Time, t Trouble, before Totals) Change {
	change := r.beginOrResume(now, t, before)
	if t.Rule != "" {
		r.Find(t.Finding)
	}
	if change == Unchanged && t.Down && !r.opened {
		change = Opened
	}
	r.opened = r.opened || t.Down
	return change
}

func (r *Record) beginOrResume(now time.Time, t Trouble, before Totals) Change {
	if r.troubled {
		return Unchanged
	}
	r.troubled = true
	if len(r.outages) > 0 && !r.final && !t.Commanded && now.Sub(r.last().Ended) < settle {
		if r.relapsed {
			return Unchanged
		}
		r.relapsed = true
		return Relapsed
	}
	earlier := slices.Delete(r.outages, 0, max(len(r.outages)-kept, 0))
	*r = Record{
		outages:  append(earlier, Outage{Began: now, First: t.Finding}),
		before:   before,
		remindAt: now.Add(firstReminder),
		troubled: true,
	}
	return Began
}

// Find notes the latest reason for the trouble that is going on.
func (r *Record) Find(f Finding) { r.last().Latest = f }

// Calm notes that the breaker is closed and has no limit. If final is set, the outage ends for good.
func (r *Record) Calm(now time.Time, totals Totals, final bool) Change {
	lasted := r.lasts(now)
	r.final = r.final || final
	if r.troubled {
		r.troubled = false
		r.last().Ended = now
		r.last().Totals = totals.minus(r.before)
	}
	if lasted && !r.lasts(now) {
		return Ended
	}
	return Unchanged
}

// Watching reports whether the breaker is well after a relapse, and the log has yet to hear that it has stayed so.
func (r *Record) Watching() bool { return !r.troubled && r.relapsed && !r.final }

// lasts reports whether the latest outage is going on. One that has relapsed goes on until it has settled.
func (r *Record) lasts(now time.Time) bool {
	return r.troubled || r.Watching() && now.Sub(r.last().Ended) < settle
}

// Present returns the latest outage, and whether it is going on.
func (r *Record) Present(now time.Time, totals Totals) (o Outage, lasts bool) {
	if len(r.outages) == 0 {
		return o, false
	}
	o = *r.last()
	if !r.lasts(now) {
		return o, false
	}
	if r.troubled {
		o.Totals = totals.minus(r.before)
	} else {
		o.Recovered = o.Ended
	}
	o.Ended = time.Time{}
	return o, true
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
