package fleet

import (
	"math/rand/v2"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

const (
	// baseSpread is the most by which a process outwaits an open period, if the store is quick.
	baseSpread = 500 * time.Millisecond
	// maxSpreadLag is the most lag that widens the spread, so that one read which was stuck does not add a minute to it.
	maxSpreadLag = time.Second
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

// obey moves the breaker to where r's command puts it, and reports whether there was nothing to do.
func (l *link) obey(r record, c clock) bool {
	s, moved := l.status, false
	// A Reset from before the link's first look at the record is old news, unless the breaker has been where it is for
	// longer.
	newReset := r.Commanded > l.commanded && (l.synced || c.toLocal(time.UnixMicro(r.Commanded)).After(s.Since))
	startOver := !r.forced() && (s.Forced || newReset)
	trip := r.Decision == tripped && r.binds(c.store)
	switch {
	case s.DryRun && r.Commanded < l.commanded && (s.Forced || r.Since.UnixMicro() <= l.commanded):
		return true // it has had a later command of its own
	case r.forced() && s.Position != positions[r.Decision]:
		moved = l.breaker.Move(s.Generation, hook.Target{Position: positions[r.Decision]})
	case trip && startOver: // it does not close in between, or calls would pass
		l.ownUntil = time.Time{}
		moved = l.open(r, c)
	case trip && r.stamp != l.obeyed: // as on one breaker, a Trip only lengthens the period
		moved = true
		if c.toStore(s.RetryAt).Add(c.lag).Before(r.Until) {
			moved = l.open(r, c)
		}
	case startOver:
		moved = l.breaker.Move(s.Generation, hook.Target{})
	default:
		l.commanded = r.Commanded
		return true
	}
	if moved {
		l.commanded, l.obeyed = r.Commanded, r.stamp
	}
	return false
}

// follow takes the advice in r as far as this process's own results allow. It reports false if the breaker has moved
// meanwhile.
func (l *link) follow(r record, c clock) bool {
	s, first := l.status, !l.synced
	l.synced = true
	if r.stamp != l.heard { // calls that were admitted before a trip say nothing against it
		l.heard, l.proof = r.stamp, proofAfter(s)
	}
	moved := true
	switch {
	case s.Forced || r.binds(c.store) || r.news() == l.followed:
	case r.Decision == recovered && s.Down:
		moved = l.resume(c)
	case r.Decision == recovered && first && r.Outage.Periods > 0:
		ended := r.Outage.local(c)
		ended.Ended, ended.LastPeriod = c.toLocal(r.Since), r.period()
		moved = l.breaker.Move(s.Generation, hook.Target{Outage: ended})
	case r.Decision != tripped:
	case s.Down && l.spokeLast(r) && (r.Lease.Probing || !isRecent(l.lastPeer, c.local)):
		// It does not wait for its own probe, nor for others if it has heard of none.
	case !s.Down && s.Streak == 0 && isRecent(l.lastSuccess, c.local):
		return true // its own calls succeed, but the next may not
	case s.Down && r.Repeat && s.Rejected > l.rejected && !isRecent(l.lastTry, c.local):
		// A process that keeps failing must not keep out one that has calls to make and has not tried.
	default:
		moved = l.open(r, c)
		if !first && !l.spokeLast(r) {
			l.lastPeer = c.local
		}
	}
	if moved {
		l.followed = r.news()
	}
	return moved
}

// wait returns how long the open period or a probe has to run.
func (r record) wait(now time.Time) time.Duration { return max(r.left(now), r.Lease.left(now)) }

// open keeps the breaker open for r's period or probe and a little longer, and at least for a period of its own.
func (l *link) open(r record, c clock) bool {
	wait := r.wait(c.store)
	if wait > 0 || !l.status.RetryAt.IsZero() {
		wait = max(wait, wait+c.spread()) // the sum may overflow
	}
	to := hook.Target{Position: positions[tripped], Until: later(c.local.Add(wait), l.ownUntil), Outage: r.Outage.local(c)}
	// Its own refusals count too, so that a larger fleet, whose probes cost each process less, has shorter periods.
	to.Outage.Refused += l.status.Rejected - min(l.rejected, l.status.Rejected)
	l.setLastLook(time.AfterFunc(to.Until.Sub(c.local)-lastLook-2*c.lag, func() { l.fleet.enqueue(advice, l.name) }))
	return l.breaker.Move(l.status.Generation, to)
}

func (o outage) local(c clock) hook.Outage {
	return hook.Outage{Began: c.toLocal(o.Began), Periods: int(o.Periods), Refused: o.Refused}
}

// maxSpread grows with the store's lag, as a slow store needs longer to tell the others of a probe.
func (c clock) maxSpread() time.Duration { return baseSpread + 10*min(c.lag, maxSpreadLag) }

// spread returns a random delay, so that processes do not probe together. Each tenth of the range is e times as likely
// as the one before, so the first process is well ahead of the second whether there are ten or a thousand.
func (c clock) spread() time.Duration {
	return time.Duration(float64(c.maxSpread()) * max(1-rand.ExpFloat64()/10, 0))
}

// resume takes another's recovery. That closes a breaker which was open only on advice, and lets any other probe.
// It does not cut short the hold of a health check.
func (l *link) resume(c clock) bool {
	if l.held && l.ownUntil.After(c.local) {
		return true
	}
	to := hook.Target{Position: positions[tripped]}
	if l.failingSince.IsZero() && l.probedAt.Load() == 0 {
		to = hook.Target{Recovered: true}
	}
	return l.breaker.Move(l.status.Generation, to)
}
