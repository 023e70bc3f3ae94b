package fleet

import "time"

const (
	// deference is how long a process holds back so that another can go first.
	deference = 50 * time.Millisecond
	// reservation is how long nobody else is given a turn after a process has asked for one and got it.
	reservation = 500 * time.Millisecond
	// notice is how long before the end of a period a process that seems to be alone takes the turn, so that any other
	// has time to object.
	notice = 150 * time.Millisecond
	// solitude is how long after another's write a process seems to be alone again.
	solitude = time.Minute
)

// A turn is one process's standing in the choice of who probes.
//
// No call waits for the store, so the call that asks for a turn is refused, and the next one uses it. That may be
// a minute later. A turn therefore keeps, but it shuts others out only briefly: for reservation once given, and for
// ProbeLease once used. A process that is alone takes its turn ahead of time, and so loses no call.
type turn struct {
	needed bool   // the fleet has the breaker open, and the store is answering
	round  uint64 // counts open periods, so that a slow visit gives no turn in a later one

	asked    time.Time // when a call found no turn; zero once the store has answered
	granted  bool      // the next call may probe
	ends     time.Time // of the lease on a turn that has been used
	lastCall time.Time

	reservedUntil, probedUntil time.Time // by another process
}

// MayProbe implements [hook.Observer].
func (l *link) MayProbe() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, now := &l.turn, time.Now()
	t.lastCall = now
	switch {
	case !t.needed || now.Before(t.ends):
		return true
	case now.Before(t.probedUntil):
		return false
	case t.granted:
		t.granted, t.ends = false, now.Add(l.breaker.Terms().ProbeLease)
		l.visitIn(0)
		return true
	case !t.asked.IsZero():
		return now.Sub(t.asked) > patience
	case !now.Before(t.reservedUntil):
		t.asked = now
		l.visitIn(t.holdBack(l.failed))
	}
	return false
}

// holdBack lets others go before a process that has failed, or whose probe has hung: the fault may be its own.
func (t *turn) holdBack(failed bool) time.Duration {
	if failed || !t.ends.IsZero() {
		return deference
	}
	return 0
}

func (l *link) needTurns(needed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turn.needed = needed
}

func (v *visit) tendTurn() error {
	if v.record.Decision != tripped {
		return nil
	}
	if p := v.read().position; v.why&leaving != 0 && halfOpen(p) && v.record.Lease.Holder == v.fleet.id {
		v.breaker.Conclude(p.Generation) // its votes end with it, so runs of one call would never decide a poll of two
	}
	idle := v.breaker.Counts().InFlight == 0
	v.mu.Lock()
	before := v.turn
	next, granted := v.nextLease(idle)
	v.mu.Unlock()

	if next != v.record.Lease {
		r := v.record
		// Others must hear at once that a probe is over, or has begun while one of them may have a turn in hand; and of
		// a turn taken ahead of time, or an objection to it.
		hint := r.Lease.Probing || next.Probing && next.Turns > 1 || next.standby() && r.left(v.store) > 0
		r.Lease = next
		if err := v.save(r, hint); err != nil {
			return err
		}
	}

	v.mu.Lock()
	defer v.mu.Unlock()
	t := &v.turn
	if t.round != before.round {
		return nil
	}
	t.reservedUntil, t.probedUntil = time.Time{}, time.Time{}
	if granted {
		t.granted, t.asked, t.ends = true, time.Time{}, time.Time{}
	} else if next.held(v.store) && next.Holder != v.fleet.id {
		t.asked, t.reservedUntil = time.Time{}, v.toLocal(next.Until)
		if next.Probing {
			t.probedUntil = t.reservedUntil
		}
	}
	return nil
}

// nextLease returns what the lease should be, and whether that gives this process a turn. The caller holds v.mu.
func (v *visit) nextLease(idle bool) (next lease, granted bool) {
	t, was, now := v.turn, v.record.Lease, v.local
	mine, held := was.Holder == v.fleet.id, was.held(v.store)
	using := now.Before(t.ends)
	periodOver := halfOpen(v.position) || v.position.Down && v.record.left(v.store) == 0

	switch {
	case v.why&leaving != 0:
		if mine {
			return lease{}, false
		}
	case !periodOver:
		return v.earlyLease()
	case held && was.Probing && !mine:
	case using && idle && now.Sub(t.lastCall) >= reservation:
		return v.take(0, false), true // its probe settled nothing, and no other has followed
	case using:
		if !mine || !was.Probing {
			return v.take(t.ends.Sub(now), true), false
		}
	case held && !mine || t.granted:
	case v.why&joining != 0: // the process may live for just one call
		return v.take(reservation, false), true
	case !t.asked.IsZero():
		wait := t.holdBack(v.failed)
		if was.Holder != "" && !mine && !was.Probing {
			wait += deference // the same burst of calls may have set the holder probing
		}
		if wait -= now.Sub(t.asked); wait <= 0 {
			return v.take(reservation, false), true
		}
		v.visitIn(wait)
	case was.Holder == "" && halfOpen(v.position) && now.Sub(v.position.At) >= 2*deference:
		return v.take(0, false), true // nobody is busy, so be ready for a rare call
	}
	return was, false
}

// earlyLease is nextLease while the period runs. A process that seems to be alone takes the turn; any other objects,
// by counting itself in; and the first hands the turn back, so that they choose as usual. The caller holds v.mu.
func (v *visit) earlyLease() (next lease, granted bool) {
	was, left := v.record.Lease, v.record.left(v.store)
	mine := was.Holder == v.fleet.id
	switch {
	case !v.position.Down:
	case was.standby() && !mine:
		was.Turns = max(was.Turns, 2)
	case was.standby() && was.Turns > 1:
		v.turn.granted = false
		return lease{}, false
	case was.standby():
		return was, true
	case was.Holder != "" || v.local.Before(v.accompanied):
	case left > notice:
		v.visitIn(left - notice)
	default:
		return v.take(0, false), true
	}
	return was, false
}

func (v *visit) take(term time.Duration, probing bool) lease {
	was := v.record.Lease
	next := lease{Holder: v.fleet.id, Since: v.store, Until: v.store.Add(term), Probing: probing, Turns: was.Turns}
	if was.Holder != next.Holder {
		next.Turns++
	}
	return next
}
