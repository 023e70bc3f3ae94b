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
	l.status = s
	if !s.Down || s.Forced {
		l.ownUntil, l.failingSince = time.Time{}, time.Time{}
		l.rejected = s.Rejected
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
	l.commanded = own.Commanded
	if given.DryRun {
		return r
	}
	return r.merge(own, c.store)
}

// note remembers what a change says about the breaker, and returns it with repeat and commanded set.
func (l *link) note(c change) change {
	c.repeat = isRecent(l.lastTry, c.Since)
	c.commanded = l.commanded
	l.ownUntil = c.RetryAt
	l.held = c.cause != hook.Results
	switch {
	case c.cause == hook.Command:
	case c.Down:
		l.failingSince = cmp.Or(l.failingSince, c.Since)
		l.proof = proofAfter(c.Status)
		l.rejected = c.Rejected
		if c.Outage.Periods > 1 || c.cause == hook.HealthCheck {
			l.lastTry = c.Since
		}
	default: // a stream may have answered and not yet ended, so the totals need not show this success
		l.failingSince, l.lastSuccess = time.Time{}, c.Since
	}
	return c
}

// proofAfter returns the total of successes that takes a call which began after s.
func proofAfter(s hook.Status) uint64 { return s.Successes + s.InFlight + 1 }

// reportResult returns r with a recovery or a trip, unless r is later or binds. It also leaves out a trip that is long
// over, and one that is half covered: in a real outage every process has such a trip to tell.
func (l *link) reportResult(r record, t change, c clock) record {
	since, left := t.Since, t.RetryAt.Sub(c.local)
	if r.Decision == recovered && r.By != l.fleet.id {
		since = cmp.Or(l.failingSince, since) // if another process has succeeded since then, the fault is probably this one's
	}
	probed := r.Lease.Holder == l.fleet.id
	repeat := t.repeat || l.spokeLast(r)
	if probed { // a probe and its failure are one try
		repeat = r.Repeat
	}
	overruled := r.Commanded > max(t.commanded, c.toStore(t.callsBegan).UnixMicro())
	switch {
	case overruled: // the calls began before a force or Reset that the breaker had yet to hear of
		return r
	case r.binds(c.store) || r.Since.After(c.toStore(since).Add(c.lag)):
		return r
	case !t.Down && r.Decision == tripped:
		return r.recover(l.fleet.id, c.toStore(t.Since))
	case !t.Down || left < -clockSlack || !probed && r.covers(left/2, repeat, c.store):
		return r
	}
	next := r.decide(tripped, l.fleet.id, c.toStore(t.Since), c.local.Sub(t.Since)+max(left, r.left(c.store)))
	next.Repeat = repeat
	next.Outage = outage{Began: c.toStore(t.Outage.Began), Periods: int32(min(t.Outage.Periods, maxCount)), Refused: t.Outage.Refused}
	return next
}

// spokeLast reports whether this process announced r's probe or, if there is none, its trip.
func (l *link) spokeLast(r record) bool {
	return r.Decision == tripped && cmp.Or(r.Lease.Holder, r.By) == l.fleet.id
}

// covers reports whether r already has the others wait for more than d, so that there is no need to tell them again.
// That is not so if r is a repeat, which some of them ignore, and the news is not.
func (r record) covers(d time.Duration, repeat bool, now time.Time) bool {
	return r.wait(now) > max(d, 0) && (repeat || !r.Repeat)
}

// reportCalls returns r with what the breaker's calls show: a recovery, a probe in flight, or failures in a row.
func (l *link) reportCalls(r record, c clock) record {
	s := l.status
	idle := c.local.Sub(l.lastSuccess) >= streakIdle
	if !idle && r.Decision != tripped {
		l.eager.Store(false)
	}
	repeat := isRecent(l.lastTry, c.local) || l.spokeLast(r)
	leaseEnd := c.toStore(time.Unix(0, l.probedAt.Load()).Add(s.ProbeLease))
	switch {
	case s.DryRun || r.binds(c.store):
		return r
	case r.Decision != tripped:
	case r.stamp == l.heard && s.Successes >= l.proof:
		return r.recover(l.fleet.id, c.toStore(l.lastSuccess))
	case s.InFlight == 0 && l.spokeLast(r) && r.Lease.Since.Equal(l.lastLease) && r.Lease.left(c.store) > 0:
		r.Lease = lease{} // the probe has ended with no verdict
	case !isRecent(later(r.Until, r.Lease.Until), c.store):
		// Long after a trip the upstream is probably well, and nobody is made to wait for a probe.
	case s.InFlight > 0 && leaseEnd.After(c.store) && !r.covers(0, repeat, c.store):
		r.Lease = lease{Holder: l.fleet.id, Since: c.store, Until: leaseEnd, Probing: true}
		r.Repeat = repeat
		l.lastLease = c.store
	}

	// Only an idle process adds to the streak. So runs of a job that each make one call still trip, and healthy traffic
	// writes nothing.
	if s.Successes > l.successes {
		r.Streak = streak{}
	}
	if added := min(s.Streak, s.Failures-l.failures); added > 0 && idle && s.Down == (r.Decision == tripped) {
		expiry := l.fleet.options.StreakExpiry
		total := min(r.failures(c.store, expiry)+added, maxCount)
		r.Streak = streak{Failures: uint32(total), Last: c.store, ExpiryMS: expiry.Milliseconds()}
	}
	return r
}

// reported notes that reportCalls, with the status s, has changed the record from was to r. If that lengthened the streak,
// the breaker's own rules judge it, and reported returns whether they opened the breaker.
func (l *link) reported(s hook.Status, was, r record, c clock) (opened bool) {
	// A write that failed may have landed, and counting its failures twice could trip a sound fleet.
	l.successes, l.failures = max(l.successes, s.Successes), max(l.failures, s.Failures)
	if r.Lease != was.Lease {
		l.lastTry = c.local
	}
	total := uint64(r.Streak.Failures)
	if r.Streak == was.Streak || total <= s.Streak {
		return false
	}
	return l.breaker.JudgeStreak(s.Generation, total)
}
