// Package limiter bounds the calls that wait for an overloaded upstream. It refuses only calls that would be late, and
// lifts a limit that makes no call quicker.
//
// Times are on the breaker's clock. Latencies are in seconds, as the arithmetic is easier to read that way.
package limiter

import (
	"fmt"
	"math"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/figure"
)

const (
	// A round has roundCalls successes at least. Half as many are enough to begin a limit.
	roundCalls = 8
	// memory is how long it takes the usual latency to fade to about a third, or memoryDeadlines if that is longer.
	memory          = 30 * time.Second
	memoryDeadlines = 10

	// Latency is up when it is slowFactor times the usual, and deviations standard errors more.
	slowFactor = 1.3
	deviations = 3.0
	// A queue is growing when it is growthFactor times as long as the calls that are ending found it.
	growthFactor = 1.15
	timeoutShare = 0.25

	// A call would be late if it had to wait for lateShare of the deadline.
	lateShare = 0.75
	// A queue that stands is held to shortShare of the deadline, and any other to longShare.
	shortShare = 0.2
	longShare  = 0.6
	// Either leaves room for headroom times the usual latency, or the upstream would be idle at times.
	headroom = 1.5
	// A queue stands once calls have been refused for standDeadlines, with no pause of pauseDeadlines.
	standDeadlines = 1.0
	pauseDeadlines = 0.75

	// A limit is of no use if the load has fallen by cutFactor, and the wait is still sameWait of what it was.
	cutFactor = 2.5
	sameWait  = 0.8

	// idle is how long a limit lasts without refusing a call, or one deadline if that is longer.
	idle = 10 * time.Second
	// The bounds of a limit. Below one call, it leaves pauses between calls.
	minCalls, maxCalls = 0.05, 1 << 30
)

// A Limiter watches one upstream's latency, and holds the limit while calls queue there. The zero value has none.
// It is not safe for concurrent use.
type Limiter struct {
	usual latencies // of the rounds with no queue
	round round
	// throughput is that of the latest round if its latency was up, and else 0.
	throughput float64
	limit      *limit // nil until the first
}

type limit struct {
	calls    float64 // 0 once it has been lifted
	evidence string

	refusedAt     time.Duration
	refusingSince time.Duration
	refusedBefore time.Duration
	admittedAt    time.Duration
	adjustedAt    time.Duration
	wait          float64 // of the latest round

	// The round to compare with, to see whether fewer calls are quicker.
	testLoad, testWait float64
	proven             bool
}

// Limit returns how many calls may wait at once, or 0 if any number may.
func (l *Limiter) Limit() int {
	if l.limit == nil {
		return 0
	}
	return int(math.Ceil(l.limit.calls))
}

// Evidence says why the latest limit began or, if it has been lifted, why that was.
func (l *Limiter) Evidence() string {
	if l.limit == nil {
		return ""
	}
	return l.limit.evidence
}

// UsualLatency returns the mean latency with no queue, or 0 if that is not known.
func (l *Limiter) UsualLatency() time.Duration {
	if l.usual.calls == 0 {
		return 0
	}
	return seconds(l.usual.mean())
}

// Full reports whether a call that finds that many waiting is to be refused.
func (l *Limiter) Full(now time.Duration, waiting int) bool {
	if l.Limit() == 0 {
		return false
	}
	t := l.limit
	tooSoon := t.calls < 1 && now-t.admittedAt < seconds(t.wait/t.calls)
	return float64(waiting) >= t.calls || tooSoon
}

// Admitted notes that a call has begun.
func (l *Limiter) Admitted(now time.Duration) {
	if l.limit != nil {
		l.limit.admittedAt = now
	}
}

// Refused notes that a call was refused because the limit is full.
func (l *Limiter) Refused(now time.Duration, deadline time.Duration) {
	t := l.limit
	if (now - t.refusedAt).Seconds() > pauseDeadlines*deadline.Seconds() {
		t.refusingSince = now
	}
	t.refusedAt = now
}

// TimedOut notes a call whose caller has waited in vain.
func (l *Limiter) TimedOut() { l.round.timeouts++ }

// CutShort notes a call that was given up early. If too few succeed to make a round, such calls may have needed the
// ones that were refused, as those of an errgroup do, and each makes room for one more.
func (l *Limiter) CutShort(now, deadline time.Duration) {
	if l.Limit() > 0 && now-l.limit.adjustedAt >= deadline && now-l.limit.refusedAt < deadline {
		l.limit.set(l.limit.calls + 1)
	}
}

// Succeeded takes a success, and how many calls are waiting now. It may begin the limit, move it or lift it. In a dry
// run refusals drain no queue, so they cannot show what causes the latency.
func (l *Limiter) Succeeded(c Call, waiting int, deadline time.Duration, dryRun bool) {
	r := &l.round
	r.add(c)
	if l.Limit() == 0 && deadline > 0 && l.overloaded(c, waiting, deadline) {
		throughput := r.throughput(c)
		l.begin(c.Ended, float64(waiting), fmt.Sprintf(
			"%d calls are waiting and %s finish a second, so a new one would take %s; callers allow %s", waiting,
			figure.Number(throughput), figure.Duration(seconds(float64(waiting)/throughput)), figure.Duration(deadline)))
		l.throughput = throughput
		l.round = round{}
		return
	}
	length := c.Ended - r.start
	if r.calls < roundCalls || length.Seconds() < r.wait()/2 {
		return
	}

	slow := l.slow()
	l.throughput = 0
	if slow {
		l.throughput = r.throughput(c)
	}
	if l.Limit() > 0 {
		l.adjust(c, deadline, dryRun)
	} else if !slow || !r.growing(waiting) {
		fade := length.Seconds() / max(memory, memoryDeadlines*deadline).Seconds()
		l.usual = l.usual.blend(math.Exp(-fade), r.latencies)
	}
	l.round = round{}
}

// slow reports whether the round's latency is up, by more than chance would explain.
func (l *Limiter) slow() bool {
	r := &l.round
	if l.usual.calls == 0 || r.calls < roundCalls/2 {
		return false
	}
	standardError := l.usual.deviation() * math.Sqrt(1/r.calls+1/l.usual.calls)
	return r.mean() > slowFactor*l.usual.mean()+deviations*standardError
}

func (r *round) growing(waiting int) bool {
	return float64(waiting) > growthFactor*r.load() || r.timeouts > timeoutShare*r.calls
}

// overloaded reports whether a queue is growing, and a call that joined it now would be late. The first timeout would
// tell too late: by then the upstream's queue is full of calls that nobody will wait for.
func (l *Limiter) overloaded(c Call, waiting int, deadline time.Duration) bool {
	r := &l.round
	return l.slow() && r.growing(waiting) && float64(waiting) > r.throughput(c)*lateShare*deadline.Seconds()
}

func (l *Limiter) begin(now time.Duration, calls float64, evidence string) {
	l.limit = &limit{evidence: evidence, refusedAt: now, refusingSince: now, adjustedAt: now}
	l.limit.set(calls)
}

func (t *limit) set(calls float64) { t.calls = min(max(calls, minCalls), maxCalls) }

// adjust sets the limit at the end of a round: to the calls that the upstream finishes in the time to aim for.
func (l *Limiter) adjust(c Call, deadline time.Duration, dryRun bool) {
	t := l.limit
	r := &l.round
	t.adjustedAt = c.Ended
	t.wait = r.wait()

	refusing := (c.Ended - t.refusedAt).Seconds() < pauseDeadlines*deadline.Seconds()
	standing := refusing && (t.refusedAt-t.refusingSince).Seconds() >= standDeadlines*deadline.Seconds()
	share := longShare
	if standing {
		share = shortShare
	}
	target := share * deadline.Seconds()
	if l.usual.calls > 0 {
		own := l.usual.wait()
		target = max(target, min(headroom*own, (own+deadline.Seconds())/2))
	}

	load := r.load() * min(t.calls, 1)
	switch {
	case dryRun || !refusing:
		t.testLoad = 0
	case t.testLoad == 0 || t.wait < sameWait*t.testWait || load > t.testLoad:
		if t.testLoad != 0 && t.wait < sameWait*t.testWait {
			t.proven = true
		}
		t.testLoad = load
		t.testWait = t.wait
	case load <= t.testLoad/cutFactor:
		l.usual = r.latencies
		l.Lift(fmt.Sprintf("calls take %s with %s in flight, and took %s with %s, so they are not queueing",
			figure.Duration(seconds(t.wait)), figure.Number(load), figure.Duration(seconds(t.testWait)), figure.Number(t.testLoad)))
		return
	}
	if standing && !t.proven && !dryRun {
		target = min(target, t.wait/2)
	}
	calls := r.throughput(c) * target * min(t.calls, 1)
	if !refusing {
		calls = max(calls, t.calls)
	}
	t.set(calls)
}

// Tripped follows a trip by calls that waited in vain. One such trip may be a mere hang, unless the last successes were
// slow. usualRate is in successes a second.
func (l *Limiter) Tripped(now, deadline time.Duration, usualRate float64, relapse bool) {
	switch {
	case deadline == 0:
	case l.Limit() > 0:
		if l.throughput > 0 {
			l.limit.set(min(l.limit.calls, l.throughput*longShare*deadline.Seconds()))
		}
	case l.slow() || l.throughput > 0 || relapse:
		rate := usualRate
		if l.slow() {
			rate = l.round.load() / l.round.wait()
		} else if l.throughput > 0 {
			rate = l.throughput
		}
		l.begin(now, math.Ceil(rate*longShare*deadline.Seconds())+1, fmt.Sprintf(
			"calls timed out after %s, and the upstream has lately finished %s a second", figure.Duration(deadline), figure.Number(rate)))
	}
}

// Resume follows an open period, in which the queue has drained.
func (l *Limiter) Resume(now time.Duration) {
	l.round = round{}
	l.throughput = 0
	if l.Limit() > 0 {
		l.limit.refusedAt = now
		l.limit.refusingSince = now
		l.limit.testLoad = 0
	}
}

// LiftIfIdle lifts a limit that has refused nothing for a while.
func (l *Limiter) LiftIfIdle(now, deadline time.Duration) {
	if l.Limit() > 0 && now-l.limit.refusedAt >= max(idle, deadline) {
		l.Lift("no call has been refused for " + figure.Duration(now-l.limit.refusedAt))
	}
}

// Lift lifts the limit, if there is one.
func (l *Limiter) Lift(evidence string) {
	if l.Limit() > 0 {
		*l.limit = limit{evidence: evidence}
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
