package fleet

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A link joins one breaker to its record. The breaker's side of it, in this file, only takes notes and queues the
// link. A sync does the rest.
//
// A spare link has no breaker. It keeps track of a record for a group's future member, or has yet to write the last
// decisions of one that was evicted.
//
// Locks are taken in this order: the group's, the breaker's, the link's, the queue's.
type link struct {
	fleet   *Fleet
	name    string
	breaker hook.Breaker
	group   *group // nil for a breaker that was shared on its own
	spare   bool   // guarded by the queue's lock

	known      atomic.Pointer[knowledge] // nil until the record has been read
	detached   atomic.Bool               // breaker must not be used
	eager      atomic.Bool               // the next failure is worth a sync
	unlisted   atomic.Bool               // the store's list of names lacked this one
	unreadable atomic.Bool               // the record could not be read, and OnError has heard

	mu    sync.Mutex
	notes notes
	timer *time.Timer

	// These belong to the sync under way.
	synced    bool        // the breaker has taken up what was stored
	unwritten bool        // known has a decision that the store lacks
	commanded int64       // the last force or Reset that the breaker has obeyed
	followed  news        // the last that the breaker has acted on
	counted   hook.Status // the results that the stored streak has heard of
}

// A link's knowledge is the record as this process believes it should be, and the clock to read it by.
type knowledge struct {
	record
	clock
}

// notes are what the breaker has told its link.
type notes struct {
	commands []hook.Status // not yet merged: a force or Reset, a Trip, or a Reset and then a Trip
	down     bool

	successes   uint64
	lastSuccess time.Time
	doubtful    uint64 // successes up to this count may be of calls that began before the last trip
	succeeded   bool   // there has been one beyond them

	outageNotes
}

// outageNotes last until the breaker closes or is forced.
type outageNotes struct {
	trip     *ownTrip  // not yet written
	ownUntil time.Time // the end of the last open period that the breaker chose itself
	held     time.Time // the end of a failed health check's hold, which only a force or Reset cuts short

	probedAt     time.Time // the latest probe of this generation
	triedAt      time.Time // the latest probe or failed health check before it
	failingSince time.Time // zero after a success
	private      bool      // another process has succeeded since then, so the fault is probably this one's
	waited       bool      // the breaker has been opened on the record's word
	accompanied  bool      // and not only by what was stored before it was shared, so another process is running
	rejected     uint64    // its refusals when it first waited, or last failed
}

// An ownTrip is an open period that the breaker's own results began.
type ownTrip struct {
	hook.Status
	repeat bool // the process had tried recently
}

func (n notes) pending() bool { return len(n.commands) > 0 || n.trip != nil }

func isRecent(t, now time.Time) bool { return now.Sub(t) < recent }

// count finds successes in the breaker's totals. They are not reported, so that sharing costs a passing call nothing.
func (n *notes) count(s hook.Status, now time.Time) {
	if s.Successes > n.successes {
		n.successes, n.lastSuccess = s.Successes, now
	}
	if s.Successes > n.doubtful {
		n.doubtful, n.succeeded = s.Successes, true
		n.trip, n.failingSince, n.private = nil, time.Time{}, false
	}
}

// doubt marks a trip. Calls that were admitted before it say nothing against it, unless they are probes.
func (n *notes) doubt(s hook.Status) {
	if n.succeeded = false; !n.down {
		n.doubtful = s.Successes + s.InFlight
	}
}

// Changed implements [hook.Observer].
func (l *link) Changed(s hook.Status, cause hook.Cause) {
	l.edit(func(n *notes) {
		n.count(s, s.Since)
		if s.Down && (!n.down || cause != hook.Passive) {
			n.doubt(s)
		}
		switch {
		case cause == hook.Passive:
		case cause == hook.Command && s.Position == positions[tripped] && len(n.commands) > 0 && !n.commands[0].Down:
			n.commands = []hook.Status{n.commands[0], s}
		case cause == hook.Command:
			n.commands = []hook.Status{s}
		case s.Down:
			n.trip = &ownTrip{s, isRecent(n.triedAt, s.Since)}
			n.ownUntil, n.rejected, n.failingSince = s.RetryAt, s.Rejected, cmp.Or(n.failingSince, s.Since)
		default: // a stream may have answered and not yet ended, so the totals need not show this success
			n.succeeded, n.lastSuccess = true, s.Since
		}
		if cause == hook.HealthCheck {
			n.held, n.triedAt = s.RetryAt, s.Since
		}
		n.down, n.triedAt, n.probedAt = s.Down, later(n.triedAt, n.probedAt), time.Time{}
		if !s.Down || s.Forced {
			n.outageNotes = outageNotes{}
		}
		if cause == hook.Command || cause != hook.Passive && !n.private {
			l.fleet.queue.add(l)
		}
	})
}

// Failed implements [hook.Observer].
func (l *link) Failed() {
	if l.eager.Load() && l.eager.Swap(false) {
		l.fleet.queue.add(l)
	}
}

// Probing implements [hook.Observer]. Probes in quick succession are announced as one.
func (l *link) Probing() {
	l.edit(func(n *notes) {
		if time.Since(n.probedAt) > baseSpread && !n.private {
			n.probedAt = time.Now()
			l.fleet.queue.add(l)
		}
	})
}

// edit changes the notes, and returns them.
func (l *link) edit(change func(*notes)) notes {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.notes)
	return l.notes
}

func (l *link) read() notes { return l.edit(func(*notes) {}) }

// syncIn queues the link after d, in place of any earlier such wish.
func (l *link) syncIn(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.timer != nil {
		l.timer.Stop()
	}
	if d > 0 {
		l.timer = time.AfterFunc(d, func() { l.fleet.queue.add(l) })
	}
}

// detach lets go of the breaker.
func (l *link) detach() {
	if !l.detached.Swap(true) {
		l.breaker.Detach()
	}
	l.syncIn(0)
}
