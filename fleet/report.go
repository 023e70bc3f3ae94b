package fleet

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// streakIdle is how long a process must have had no success for its failures to add up with others'.
const streakIdle = 10 * time.Second

// report returns r with this process's results: a trip, a recovery, a probe or failures in a row.
func (l *link) report(r record, s hook.Status, n notes, c clock) record {
	switch {
	case r.binds(c.store) || r.refutes(n.failingSince, c):
		return r
	case n.trip != nil:
		return l.reportTrip(r, n.trip, c)
	case r.Decision == tripped && n.succeeded:
		next := r.decide(recovered, l.fleet.id, c.toStore(n.lastSuccess), 0)
		next.PeriodMS = r.PeriodMS // a trip within that time continues the outage
		return next
	case r.Decision == tripped:
		r = l.reportProbe(r, s, n, c)
	}
	return l.reportStreak(r, s, n, c)
}

// refutes reports whether some process has succeeded since one began to fail.
func (r record) refutes(failingSince time.Time, c clock) bool {
	return r.Decision == recovered && !failingSince.IsZero() && r.Since.After(c.toStore(failingSince))
}

// covers reports whether r already has the others wait for more than d, so that there is no need to tell them again.
// That is not so if r is a repeat, which some of them ignore, and the news is not.
func (r record) covers(d time.Duration, repeat bool, now time.Time) bool {
	return r.wait(now) > max(d, 0) && (repeat || !r.Repeat)
}

// reportTrip leaves out a trip that is long over, and one that is half covered: in a real outage every process has
// such a trip to tell.
func (l *link) reportTrip(r record, t *ownTrip, c clock) record {
	left, repeat := t.RetryAt.Sub(c.local), t.repeat || r.Decision == tripped && r.By == l.fleet.id
	if left < -storeTimeout || r.Lease.Holder != l.fleet.id && r.covers(left/2, repeat, c.store) {
		return r
	}
	next := r.decide(tripped, l.fleet.id, c.toStore(t.Since), c.local.Sub(t.Since)+max(left, r.left(c.store)))
	next.Repeat = repeat
	next.Outage = outage{Began: c.toStore(t.Outage.Began), Periods: int32(min(t.Outage.Periods, maxCount)), Refused: t.Outage.Refused}
	return next
}

// reportProbe announces a probe that is in flight, and takes that back if it has ended with no verdict. Long after a
// trip the upstream is probably well, and nobody is made to wait.
func (l *link) reportProbe(r record, s hook.Status, n notes, c clock) record {
	mine, until := r.Lease.Holder == l.fleet.id, n.probedAt.Add(s.ProbeLease)
	repeat := isRecent(n.triedAt, c.local) || r.lastSpeaker() == l.fleet.id
	switch {
	case s.InFlight == 0 || !until.After(c.local):
		if mine && r.Lease.left(c.store) > 0 {
			r.Lease = lease{}
		}
	case !r.covers(0, repeat, c.store) && isRecent(later(r.Until, r.Lease.Until), c.store):
		r.Repeat = repeat
		r.Lease = lease{Holder: l.fleet.id, Since: c.store, Until: c.toStore(until), Probing: true}
	}
	return r
}

// reportStreak ends the stored streak after a success, and adds an idle process's failures to it. So runs of a job
// that each make one call still trip, and healthy traffic writes nothing.
func (l *link) reportStreak(r record, s hook.Status, n notes, c clock) record {
	if s.Successes > l.counted.Successes {
		r.Streak = streak{}
	}
	if s.Streak > 0 && s.Failures > l.counted.Failures && c.local.Sub(n.lastSuccess) >= streakIdle && s.Down == (r.Decision == tripped) {
		expiry := l.fleet.options.StreakExpiry
		total := r.failures(c.store, expiry) + min(s.Streak, s.Failures-l.counted.Failures)
		r.Streak = streak{Failures: uint32(min(total, maxCount)), Last: c.store, ExpiryMS: expiry.Milliseconds()}
	}
	return r
}
