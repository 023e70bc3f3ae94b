package fleet

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// suspicion is how soon after the fleet's recovery a second trip points at the process, and not the upstream.
const suspicion = time.Minute

// A link joins one breaker to its record. The breaker's side of it, in this file and in MayProbe, only takes notes
// and asks for a visit; a visit does the talking.
//
// Locks are taken in this order: the group's, the breaker's, the link's, the agenda's.
type link struct {
	fleet   *Fleet
	name    string
	breaker hook.Breaker
	group   *sharedGroup // nil for a breaker that was shared on its own
	booking booking

	// eager is set while a failure is worth a visit of its own. A poll sets it if nothing has succeeded of late.
	eager atomic.Bool
	// evicted is set once the breaker has left its group, and the link lives on only to store its last decisions.
	evicted atomic.Bool

	mu sync.Mutex
	notes
	turn  turn
	timer *time.Timer

	// These belong to the visit under way.
	known     record // the decision that the breaker has taken up
	joined    bool   // known has been set
	data      []byte // the bytes last decoded, and what came of them
	decoded   record
	decodeErr error
	run       run

	lasting     purpose   // of every visit from now on, so that none takes a turn after Close has handed it back
	accompanied time.Time // until then another process has written of late
}

// notes are what the breaker has told its link.
type notes struct {
	position hook.Position
	// Of the decisions that are not yet stored, only the last command and the last one after it still matter.
	command, latest *proposal

	rejectedBefore uint64 // refusals before the breaker last opened

	// failed says that this process has opened the breaker by its own failures, and suspect that another has closed
	// it since. Both last until a success here.
	failed, suspect bool
	failedAt        time.Time
	successes       uint64 // at that time
}

func (n notes) pending() bool { return n.command != nil || n.latest != nil }

// Changed implements [hook.Observer].
func (l *link) Changed(p hook.Position, cause hook.Cause) {
	l.mu.Lock()
	defer l.mu.Unlock()
	was := l.position
	l.position = p
	if !was.Down {
		l.rejectedBefore = p.Rejected
	}
	succeeded := p.Successes != l.successes || !p.Down && cause == hook.Results // a stream may not have ended yet
	if succeeded || !was.Down && p.At.Sub(was.At) >= suspicion {
		l.failed, l.suspect = false, false
	}
	if !halfOpen(p) {
		l.turn = turn{needed: l.turn.needed, round: l.turn.round + 1}
	} else if l.turn.asked.IsZero() { // a call can reach the new state before this note does
		l.visitIn(2 * deference)
	}
	if cause != hook.Passive && !l.breaker.Terms().DryRun {
		l.propose(p, cause)
	}
}

func (l *link) propose(p hook.Position, cause hook.Cause) {
	next := &proposal{decision: decisionOf(p, cause), manual: cause == hook.Manual, at: p.At, until: p.RetryAt, outage: p.Outage}
	if p.Down && cause == hook.Results {
		if l.failed {
			next.failingSince, next.private = l.failedAt, l.suspect
		} else {
			l.failed, l.failedAt, l.successes = true, p.At, p.Successes
		}
	}
	if l.latest = next; rules[next.decision].command {
		l.command, l.latest = next, nil
	}
	l.fleet.agenda.add(l, 0)
}

// Failed implements [hook.Observer].
func (l *link) Failed() {
	if l.eager.Load() && l.eager.Swap(false) {
		l.fleet.agenda.add(l, 0)
	}
}

func (l *link) read() notes {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.notes
}

// visitIn replaces any visit that was put off before. The caller holds l.mu.
func (l *link) visitIn(d time.Duration) {
	l.stopTimer()
	if d <= 0 {
		l.fleet.agenda.add(l, 0)
		return
	}
	l.timer = time.AfterFunc(d, func() { l.fleet.agenda.add(l, 0) })
}

// stopTimer's caller holds l.mu.
func (l *link) stopTimer() {
	if l.timer != nil {
		l.timer.Stop()
	}
}

// detach lets go of the breaker.
func (l *link) detach() {
	l.breaker.Detach()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopTimer()
}

// counting is true of a breaker that is closed, and may trip.
func counting(p hook.Position) bool { return !p.Down && !p.Forced }

func halfOpen(p hook.Position) bool { return p.Down && !p.Forced && p.RetryAt.IsZero() }
