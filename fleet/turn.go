package fleet

import "time"

const (
	// deference is how long a process holds back so that another can go first.
	deference = 50 * time.Millisecond
	// reservation is how long nobody else is given a turn after a process has asked for one and got it.
	reservation = 500 * time.Millisecond
)

// A turn is one process's standing in the choice of who probes.
//
// No call waits for the store, so the call that asks for a turn is refused, and the next one uses it. That may be
// a minute later. A turn therefore keeps, but it shuts others out only briefly: for reservation once given, and for
// ProbeLease once used.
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
	idle := v.breaker.Counts().InFlight == 0
	v.mu.Lock()
	before := v.turn
	next, granted := v.nextLease(idle)
	v.mu.Unlock()

	if next != v.record.Lease {
		r := v.record
		// Others must hear at once that a probe is over, or has begun while one of them may have a turn in hand.
		hint := r.Lease.Probing || next.Probing && next.Turns > 1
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
	take := func(term time.Duration, probing bool) lease {
		l := lease{Holder: v.fleet.id, Since: v.store, Until: v.store.Add(term), Probing: probing, Turns: was.Turns}
		if !mine {
			l.Turns++
		}
		return l
	}
	using := now.Before(t.ends)
	periodOver := halfOpen(v.position) || v.position.Down && v.record.left(v.store) == 0

	switch {
	case v.why&leaving != 0:
		if mine {
			return lease{}, false
		}
	case !periodOver || held && was.Probing && !mine:
	case using && idle && now.Sub(t.lastCall) >= reservation:
		return take(0, false), true // its probe settled nothing, and no other has followed
	case using:
		if !mine || !was.Probing {
			return take(t.ends.Sub(now), true), false
		}
	case held && !mine || t.granted:
	case v.why&joining != 0: // the process may live for just one call
		return take(reservation, false), true
	case !t.asked.IsZero():
		wait := t.holdBack(v.failed)
		if was.Holder != "" && !mine && !was.Probing {
			wait += deference // the same burst of calls may have set the holder probing
		}
		if wait -= now.Sub(t.asked); wait <= 0 {
			return take(reservation, false), true
		}
		v.visitIn(wait)
	case was.Holder == "" && halfOpen(v.position) && now.Sub(v.position.At) >= 2*deference:
		return take(0, false), true // nobody is busy, so be ready for a rare call
	}
	return was, false
}
