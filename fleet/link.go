package fleet

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A link joins one breaker to its entry. The breaker's side of it, in this file, only queues work. A sync does the rest.
type link struct {
	fleet   *Fleet
	name    string
	breaker hook.Breaker
	group   *circuitbreaker.Group // nil for a breaker that was shared on its own

	lastLook   atomic.Pointer[time.Timer] // queues the name just before the breaker's open period ends
	eager      atomic.Bool                // the next failure is worth a sync
	probedAt   atomic.Int64               // the latest probe of this generation, in Unix nanoseconds, or 0
	unreadable atomic.Bool                // the record could not be read, and OnError has heard

	generationBegan time.Time // guarded by the breaker's lock

	// The rest belongs to the sync under way.
	status              hook.Status // the breaker, as this sync has read it
	successes, failures uint64      // those that the stored streak has heard of

	synced    bool  // the breaker has taken up what was stored
	commanded int64 // the last force or Reset that it has obeyed
	obeyed    stamp // the last command that has been applied to it
	heard     stamp // the last decision that it has seen
	followed  news  // the last that it has acted on

	ownUntil     time.Time // the end of the last open period that it chose itself
	held         bool      // a health check or Trip chose that, so another's recovery does not cut it short
	failingSince time.Time // its first trip since it was closed
	proof        uint64    // with this many successes, one is of a call that began after the last trip
	rejected     uint64    // its refusals when it was last closed, or last failed

	lastSuccess time.Time
	lastTry     time.Time // its last failed probe or health check, or the last probe that it announced
	lastLease   time.Time // the start of the last lease that it wrote, on the store's clock
	lastPeer    time.Time // when it last followed another process that is running
}

// A change is a trip, a recovery or a command that began in a breaker of this process.
type change struct {
	hook.Status
	cause      hook.Cause
	from       *link
	callsBegan time.Time // the start of the generation that it ended

	repeat    bool  // the breaker had tried recently
	commanded int64 // the last force or Reset that the breaker had obeyed
}

// priority is above advice for a command that will be written.
func (c change) priority() priority {
	switch {
	case c.cause != hook.Command || c.DryRun:
		return advice
	case c.Position == positions[tripped]:
		return ownTrip
	}
	return ownForce
}

// replaces reports whether there is no need to keep an earlier change. A force or Reset replaces any, and the others
// replace their like unless that lasts longer.
func (c change) replaces(old change) bool {
	alike := c.cause == old.cause && c.Position == old.Position && !old.RetryAt.After(c.RetryAt)
	return c.DryRun == old.DryRun && (alike || c.cause == hook.Command && c.RetryAt.IsZero())
}

// Changed implements [hook.Observer].
func (l *link) Changed(s hook.Status, cause hook.Cause) {
	l.probedAt.Store(0)
	c := change{Status: s, cause: cause, from: l, callsBegan: cmp.Or(l.generationBegan, s.Since)}
	l.generationBegan = s.Since
	if cause == hook.Passive {
		return
	}
	l.fleet.edit(l.name, func(e *entry) {
		e.changes = append(slices.DeleteFunc(e.changes, c.replaces), c)
		e.pending = true
		e.priority = max(e.priority, c.priority())
	})
	l.fleet.enqueue(advice, l.name)
}

// Failed implements [hook.Observer].
func (l *link) Failed() {
	if l.eager.Load() && l.eager.Swap(false) {
		l.fleet.enqueue(advice, l.name)
	}
}

// Probing implements [hook.Observer]. Probes in quick succession are announced as one.
func (l *link) Probing() {
	if now := time.Now().UnixNano(); now-l.probedAt.Load() > int64(baseSpread) {
		l.probedAt.Store(now)
		l.fleet.enqueue(advice, l.name)
	}
}

// Detached implements [hook.Observer].
func (l *link) Detached() {
	f := l.fleet
	l.setLastLook(nil)
	f.edit(l.name, func(e *entry) {
		e.links = slices.DeleteFunc(slices.Clone(e.links), func(other *link) bool { return other == l })
		f.links--
		if f.keeps(e) {
			return
		}
		for p := range priorities { // its tasks go with it, so the limits on entries bound the queues too
			f.reads[p].waiting.drop(l.name)
			f.writes[p].waiting.drop(l.name)
		}
	})
}

// setLastLook replaces the timer, and stops the one before.
func (l *link) setLastLook(t *time.Timer) {
	if old := l.lastLook.Swap(t); old != nil {
		old.Stop()
	}
}
