package fleet

import (
	"cmp"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// streakIdle is how long a process must have had no success for its failures to add up with others'.
const streakIdle = 10 * time.Second

func isRecent(t, now time.Time) bool { return now.Sub(t) < recent }

// observe reads the breaker. Calls do not report their successes, so that sharing costs them nothing: it finds them in
// the totals.
func (l *link) observe(now time.Time) {
	l.eager.Store(true) // before the read, so that no failure falls between the two
	s := l.breaker.Read()
	if s.Successes > l.status.Successes {
		l.lastSuccess = now
	}
	if l.status = s; !s.Down || s.Forced {
		l.ownUntil, l.failingSince, l.rejected = time.Time{}, time.Time{}, s.Rejected
	}
}

// reportCommand returns r with a command of this breaker, unless r has a later one.
func (l *link) reportCommand(r record, given change, c clock) record {
	period := given.RetryAt.Sub(given.Since)
	if rest := r.left(c.toStore(given.Since)); r.Manual && rest > 0 && (period-rest).Abs() <= c.maxSpread() {
		period = rest // the breaker's period includes its spread, which must not add up from one Trip to the next
	}
	// With the lag, a command is never taken to be older than one that was stored before it was given.
	own := r.command(commands[given.Position], l.fleet.id, c.toStore(given.Since).Add(c.lag), period-c.lag)
	if l.commanded = own.Commanded; given.DryRun {
		return r
	}
	return r.merge(own, c.store)
}

// reportResult notes a change, and returns r with it if it is a trip by the breaker's own results.
func (l *link) reportResult(r record, t change, c clock) record {
	l.ownUntil, l.held = t.RetryAt, t.cause != hook.Results
	switch {
	case t.cause == hook.Command:
	case t.Down:
		l.failingSince, l.proof, l.rejected = cmp.Or(l.failingSince, t.Since), t.Successes+t.InFlight+1, t.Rejected
		r = l.reportTrip(r, t, c)
		if t.Outage.Periods > 1 || t.cause == hook.HealthCheck {
			l.lastTry = t.Since
		}
	default: // a stream may have answered and not yet ended, so the totals need not show this success
		l.failingSince, l.proof, l.lastSuccess = time.Time{}, 0, t.Since
	}
	return r
}

// reportTrip leaves out a trip that is long over or older than r, and one that is half covered: in a real outage every
// process has such a trip to tell.
func (l *link) reportTrip(r record, t change, c clock) record {
	since, left := t.Since, t.RetryAt.Sub(c.local)
	if r.Decision == recovered && r.By != l.fleet.id {
		since = l.failingSince // if another process has succeeded since then, the fault is probably this one's
	}
	repeat, covered := r.Repeat, false // a probe that was announced and its failure are one try
	if r.Lease.Holder != l.fleet.id {
		repeat, covered = l.repeats(r, c), l.covered(r, left/2, c)
	}
	if t.DryRun || covered || r.binds(c.store) || left < -storeTimeout || r.Since.After(c.toStore(since).Add(c.lag)) {
		return r
	}
	next := r.decide(tripped, l.fleet.id, c.toStore(t.Since), c.local.Sub(t.Since)+max(left, r.left(c.store)))
	next.Repeat = repeat
	next.Outage = outage{Began: c.toStore(t.Outage.Began), Periods: int32(min(t.Outage.Periods, maxCount)), Refused: t.Outage.Refused}
	return next
}

// repeats reports whether this process has tried recently, or was the last to.
func (l *link) repeats(r record, c clock) bool {
	return isRecent(l.lastTry, c.local) || r.Decision == tripped && r.lastSpeaker() == l.fleet.id
}

// covered reports whether r already has the others wait for more than d, so that there is no need to tell them again.
// That is not so if r is a repeat, which some of them ignore, and this process's news would not be.
func (l *link) covered(r record, d time.Duration, c clock) bool {
	return r.wait(c.store) > max(d, 0) && (!r.Repeat || l.repeats(r, c))
}

// reportCalls returns r with what the breaker's calls show: a recovery, a probe in flight, or failures in a row.
func (l *link) reportCalls(r record, c clock) record {
	s, idle := l.status, c.local.Sub(l.lastSuccess) >= streakIdle
	if !idle && r.Decision != tripped {
		l.eager.Store(false)
	}
	leaseEnd := c.toStore(time.Unix(0, l.probedAt.Load()).Add(s.ProbeLease))
	switch {
	case s.DryRun || r.binds(c.store):
		return r
	case r.Decision != tripped:
	case r.stamp == l.heard && s.Successes >= l.proof:
		next := r.decide(recovered, l.fleet.id, c.toStore(l.lastSuccess), 0)
		next.PeriodMS = r.PeriodMS // a trip within that time continues the outage
		return next
	case s.InFlight == 0 && r.Lease.Holder == l.fleet.id && r.Lease.left(c.store) > 0:
		r.Lease = lease{} // the probe has ended with no verdict
	case !isRecent(later(r.Until, r.Lease.Until), c.store):
		// Long after a trip the upstream is probably well, and nobody is made to wait for a probe.
	case s.InFlight > 0 && leaseEnd.After(c.store) && !l.covered(r, 0, c):
		r.Lease, r.Repeat = lease{Holder: l.fleet.id, Since: c.store, Until: leaseEnd, Probing: true}, l.repeats(r, c)
	}

	// Only an idle process adds to the streak. So runs of a job that each make one call still trip, and healthy traffic
	// writes nothing.
	if s.Successes > l.successes {
		r.Streak = streak{}
	}
	if added := min(s.Streak, s.Failures-l.failures); added > 0 && idle && s.Down == (r.Decision == tripped) {
		expiry := l.fleet.options.StreakExpiry
		r.Streak = streak{Failures: uint32(min(r.failures(c.store, expiry)+added, maxCount)), Last: c.store, ExpiryMS: expiry.Milliseconds()}
	}
	return r
}

// reported notes that reportCalls has changed the record from was to r. If that lengthened the streak, the breaker's own
// rules judge it, and reported returns whether they opened the breaker.
func (l *link) reported(was, r record, c clock) (opened bool) {
	// A write that failed may have landed, and counting its failures twice could trip a sound fleet.
	l.successes, l.failures = l.status.Successes, l.status.Failures
	if r.Lease != was.Lease {
		l.lastTry = c.local
	}
	total := uint64(r.Streak.Failures)
	return r.Streak != was.Streak && total > l.status.Streak && l.breaker.JudgeStreak(l.status.Generation, total)
}
