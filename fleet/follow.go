package fleet

import (
	"math/rand/v2"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

const (
	// baseSpread is the most by which a process outwaits an open period, if the store is quick.
	baseSpread = 500 * time.Millisecond
	// lastLook is how long before its own period ends a process reads the record again, in case a hint was lost. Twice
	// the time that a read takes is added.
	lastLook = 5 * time.Millisecond
)

// news is the part of a record that asks something of a breaker.
type news struct {
	stamp
	commanded int64
	lease     lease
}

func (r record) news() news { return news{r.stamp, r.Commanded, r.Lease} }

// obey moves the breaker to where commands put it. It reports false if the breaker has moved meanwhile.
func (l *link) obey(r record, c clock) bool {
	s, n := l.look()
	// A Reset from before the link's first look at the record is old news, unless the breaker has been where it
	// is for longer, or was put there by the fleet.
	wasReset := r.Commanded > l.commanded && (l.synced || n.waited || c.toLocal(time.UnixMicro(r.Commanded)).After(s.Since))
	moved := true
	switch {
	case l.detached.Load():
	case len(n.commands) > 0:
		return false
	case r.forced():
		moved = s.Position == positions[r.Decision] || l.breaker.Move(s.Generation, hook.Target{Position: positions[r.Decision]})
	case r.binds(c.store):
		moved = s.Down && r.news() == l.followed || l.open(r, s, n, n.held, c)
	case s.Forced || wasReset:
		moved = l.breaker.Move(s.Generation, hook.Target{})
	}
	if moved {
		l.commanded = r.Commanded
	}
	return moved
}

// follow takes the advice in r as far as this process's own results allow. It reports false if the breaker has moved
// meanwhile.
func (l *link) follow(r record, c clock) bool {
	s, n := l.look()
	if l.detached.Load() || s.Forced || r.binds(c.store) || r.news() == l.followed {
		return true
	}
	moved := true
	switch {
	case r.Decision == recovered && s.Down:
		moved = l.resume(s, n, c)
	case r.Decision == recovered && !l.synced && r.Outage.Periods > 0:
		ended := r.Outage.local(c)
		ended.Ended, ended.LastPeriod = c.toLocal(r.Since), r.period()
		moved = l.breaker.Move(s.Generation, hook.Target{Outage: ended})
	case r.Decision != tripped:
	case s.Down && r.lastSpeaker() == l.fleet.id && (r.Lease.Probing || !n.accompanied):
		// It does not wait for its own probe, nor for others if it has heard of none.
	case !s.Down && s.Streak == 0 && isRecent(n.lastSuccess, c.local):
		return true // its own calls succeed, but the next may not
	case r.Repeat && n.waited && s.Rejected > n.rejected && !isRecent(later(n.triedAt, n.probedAt), c.local):
		// A process that keeps failing must not keep out one that has calls to make and has not tried.
	default:
		moved = l.open(r, s, n, n.ownUntil, c)
	}
	if moved {
		l.followed = r.news()
	}
	return moved
}

// wait returns how long the open period or a probe has to run.
func (r record) wait(now time.Time) time.Duration { return max(r.left(now), r.Lease.left(now)) }

// lastSpeaker returns the process that announced the probe, or else the trip.
func (r record) lastSpeaker() string {
	if r.Lease.Probing {
		return r.Lease.Holder
	}
	return r.By
}

// open keeps the breaker open for r's period or probe and a little longer, and at least until floor.
func (l *link) open(r record, s hook.Status, n notes, floor time.Time, c clock) bool {
	wait := r.wait(c.store)
	if wait > 0 || !s.RetryAt.IsZero() {
		wait = max(wait, wait+c.spread()) // the sum may overflow
	}
	to := hook.Target{Position: positions[tripped], Until: later(c.local.Add(wait), floor), Outage: r.Outage.local(c)}
	if !s.Down {
		n.rejected = s.Rejected
	}
	// Its own refusals count too, so that a larger fleet, whose probes cost each process less, has shorter periods.
	to.Outage.Refused += s.Rejected - n.rejected
	if !l.breaker.Move(s.Generation, to) {
		return false
	}
	l.followed = r.news()
	l.edit(func(now *notes) { now.waited, now.accompanied, now.rejected = true, l.synced, n.rejected })
	l.syncIn(to.Until.Sub(c.local) - lastLook - 2*c.lag)
	return true
}

func (o outage) local(c clock) hook.Outage {
	return hook.Outage{Began: c.toLocal(o.Began), Periods: int(o.Periods), Refused: o.Refused}
}

// maxSpread grows with the store's lag, as a slow store needs longer to tell the others of a probe.
func (c clock) maxSpread() time.Duration { return baseSpread + 10*c.lag }

// spread returns a random delay, so that processes do not probe together. Each tenth of the range is e times as likely
// as the one before, so the first process is well ahead of the second whether there are ten or a thousand.
func (c clock) spread() time.Duration {
	return time.Duration(float64(c.maxSpread()) * max(1-rand.ExpFloat64()/10, 0))
}

// resume takes another's recovery. That closes a breaker which was open only on advice, and lets any other probe.
func (l *link) resume(s hook.Status, n notes, c clock) bool {
	switch {
	case n.held.After(c.local):
		return true
	case n.failingSince.IsZero() && n.probedAt.IsZero():
		return l.breaker.Move(s.Generation, hook.Target{Recovered: true})
	}
	return l.breaker.Move(s.Generation, hook.Target{Position: positions[tripped]})
}
