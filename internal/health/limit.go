package health

import (
	"math"
	"time"
)

const (
	// idleLimit is how long a limit lasts without refusing a call.
	idleLimit = 10 * time.Second
	maxLimit  = 1 << 30
	// step is the factor by which the target is relaxed. It is fixed so that processes with one upstream settle on the
	// same target. If each went by the latency that it saw, they would bid each other up.
	step = 1.5
)

// A limit bounds the calls that wait for an overloaded upstream. By Little's law, the number that makes a given
// latency is the throughput times that latency.
type limit struct {
	calls      float64
	relaxed    float64 // what the target is multiplied by, as the upstream has become slower even without a queue
	refusedAt  time.Duration
	adjustedAt time.Duration
	ignored    uint64 // the generation's count at that time
	refusals   int32  // in this round
	timedOut   bool   // calls have timed out, so the trouble is real
	cuts       cuts
}

// cuts are the rounds in a row that have missed the target.
type cuts struct {
	atOne   time.Duration // how long those at a limit of one call have taken
	load    float64       // of the round to compare with; 0 if there are no cuts
	latency time.Duration // of that round
}

func newLimit(now time.Duration, calls float64) *limit {
	l := &limit{relaxed: 1, refusedAt: now, adjustedAt: now}
	l.set(calls)
	return l
}

// withHeadroom returns a limit that a mean load of calls, arriving at random, rarely reaches.
func withHeadroom(calls float64) float64 { return calls + 3*math.Sqrt(calls) + 1 }

func (l *limit) set(calls float64)     { l.calls = min(max(calls, 1), maxLimit) }
func (l *limit) full(waiting int) bool { return float64(waiting) >= l.calls }

// whole returns the limit as callers see it, or 0 if l is nil.
func (l *limit) whole() int32 {
	if l == nil {
		return 0
	}
	return int32(math.Ceil(l.calls))
}

func (l *limit) refuses(now time.Duration, waiting int) bool {
	if !l.full(waiting) {
		return false
	}
	l.refusedAt, l.refusals = now, min(l.refusals+1, maxLimit)
	return true
}

// loosen doubles a limit under which calls are cut short and too few succeed to make a round. Those calls may have
// needed the ones that it refused, as those of an errgroup do.
func (l *limit) loosen(now, patience time.Duration, ignored uint64, r *round) {
	if now-l.adjustedAt >= patience && l.refusals > 0 && ignored-l.ignored > uint64(r.calls) {
		l.set(2 * math.Ceil(l.calls))
		l.adjustedAt, l.ignored, l.refusals = now, ignored, 0
	}
}

// adjust moves the limit at the end of a round, by a factor of two at most. It reports false if the limit was a false
// alarm: nothing has timed out, and cutting it has made no call quicker.
func (l *limit) adjust(r *round, target, deadline time.Duration) (needed bool) {
	defer func() { l.refusals = 0 }()
	steps := l.stepsOver(target, r.least)
	if c := &l.cuts; steps >= 0 && r.least >= c.latency*4/5 {
		// The cuts so far have made no call quicker. With a third of the calls, or one at a time, they are not queueing.
		// A near miss may be due to other processes, and has to last.
		farOff := steps >= 1 && c.atOne > 0
		if !l.timedOut && (farOff || steps >= 2 && r.load() <= c.load/2) {
			return false
		}
		if farOff || c.load >= 8 && r.load() <= c.load/3 || c.atOne >= 8*deadline {
			l.relaxed *= math.Pow(step, max(l.stepsOver(target, r.mean()), 1))
		}
	} else if l.relaxed > 1 && steps < -2 {
		l.relaxed /= step
	}
	seconds := l.relaxed * target.Seconds()
	aim := r.throughput * seconds * l.calls / math.Ceil(l.calls) // or rounding up would keep a small limit from falling
	if r.least.Seconds() > seconds {
		l.cut(r, aim)
		return true
	}
	if l.refusals <= r.calls/16 { // the overload may be over
		aim = max(aim, min(l.calls+1, withHeadroom(2*r.load())))
	}
	l.set(min(max(l.calls, aim), 2*l.calls))
	l.cuts = cuts{}
	return true
}

// stepsOver returns by how many whole steps latency is over the relaxed target. It is negative for one that is under.
func (l *limit) stepsOver(target, latency time.Duration) float64 {
	return math.Floor(math.Log(float64(latency)/float64(target)/l.relaxed) / math.Log(step))
}

func (l *limit) cut(r *round, aim float64) {
	if c := &l.cuts; c.load == 0 || r.least < c.latency*4/5 {
		c.load, c.latency = r.load(), r.least
	}
	if l.calls == 1 {
		l.cuts.atOne += r.total
	}
	l.set(max(min(aim, l.calls), l.calls/2))
}
