package fleet

import "github.com/circuitbreaker/circuitbreaker/internal/hook"

// followers move a breaker to a decision that is new to it. They report false if it is no longer where n says.
var followers = map[decision]func(v *visit, n notes) bool{
	undecided:    (*visit).followRecovery,
	recovered:    (*visit).followRecovery,
	tripped:      (*visit).followTrip,
	reset:        (*visit).followReset,
	forcedOpen:   (*visit).followForceOpen,
	forcedClosed: (*visit).followForceClosed,
}

func (v *visit) follow(n notes) bool {
	r := v.record
	if !followers[r.Decision](v, n) {
		return false
	}
	if r.Outage.Periods > 0 {
		o := hook.Outage{Began: v.toLocal(r.Outage.Began), Periods: int(r.Outage.Periods), Refused: r.Outage.Refused}
		v.breaker.JoinOutage(o, v.toLocal(r.Since).Add(r.period()))
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if r.rule().command {
		v.failed, v.suspect = false, false
	} else if !r.rule().down {
		v.suspect = v.failed
	}
	return true
}

func (v *visit) followTrip(n notes) bool {
	p, until := n.position, v.deadline()
	if !p.Down || p.Forced {
		return v.breaker.Open(p.Generation, until)
	}
	// A process that keeps failing must not keep out one that has calls to make and has not had its try.
	if v.record.Repeat && !n.failed && v.breaker.Counts().Rejected > n.rejectedBefore {
		return true
	}
	if halfOpen(p) {
		return !until.After(v.local) || v.breaker.Open(p.Generation, until)
	}
	// Processes that trip together differ a little in their periods, which is not worth a new generation.
	if p.RetryAt.Sub(until) < patience && v.breaker.Lengthen(p.Generation, until) {
		return true
	}
	return v.breaker.Open(p.Generation, until)
}

func (v *visit) followRecovery(n notes) bool {
	p := n.position
	return counting(p) || v.breaker.Recover(p.Generation)
}

func (v *visit) followReset(n notes) bool {
	p := n.position
	news := v.joined && v.record.By != v.fleet.id && v.record.Version > v.known.Version
	return counting(p) && !news || v.breaker.Reset(p.Generation)
}

func (v *visit) followForceOpen(n notes) bool {
	p := n.position
	return p.Forced && p.Down || v.breaker.ForceOpen(p.Generation)
}

func (v *visit) followForceClosed(n notes) bool {
	p := n.position
	return p.Forced && !p.Down || v.breaker.ForceClosed(p.Generation)
}
