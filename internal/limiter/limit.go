package limiter

import (
	"fmt"
	"math"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/figure"
)

const (
	// A round that moves the limit has adjustCalls successes, and lasts for adjustShare of their latency. Where
	// calls have become few, it ends after longRound times their latency.
	adjustCalls = 6
	adjustShare = 0.5
	longRound   = 10

	// A queue that stands only makes calls late, so it is held to shortShare of the time that the deadline leaves. One that
	// has drained lately is absorbing bursts, and may take up to longShare. Each round moves it by shareStep.
	shortShare = 0.08
	longShare  = 0.45
	shareStep  = 1.3
	// The queue has drained when a quick call finds under drainedShare of the limit in use. Lately is within
	// drainedDeadlines.
	drainedShare     = 0.2
	drainedDeadlines = 0.5

	// A round raises the limit by a factor of mostGrowth and extraCalls at most, as its effect shows only a latency later.
	// The extra calls matter most to a process with few, so processes with one upstream come to equal shares.
	// Between bursts there are no rounds, so one whose queue has drained lately may grow by burstGrowth.
	mostGrowth  = 1.4
	extraCalls  = 0.5
	burstGrowth = 3
	// Once it has met its target and refused nothing for calmLatencies, it has room for calmRoom times the calls
	// in flight and one more.
	calmLatencies = 2
	calmRoom      = 2

	// Cuts have been of no use if the load has fallen by cutFactor, and calls still take sameLatency of what they did.
	cutFactor   = 2
	sameLatency = 0.8
	// A near miss of the target, by less than farMiss, may be due to other processes, and has to last for nearMisses.
	farMiss    = 2.2
	nearMisses = 24

	// A limit is costly while it refuses costlyRatio calls for each that succeeds. It may then be far too low.
	costlyRatio = 5
	// Under a limit below smallLimit, a round adds ownStep of its latency to the upstream's own for each call
	// refused per call served, and mostOwnStep at most. So the more a mistake costs, the sooner it ends.
	smallLimit  = 4
	ownStep     = 0.001
	mostOwnStep = 0.03

	maxCalls = 1 << 30
)

// A limit bounds the calls that wait. In a queue, latency is in proportion to their number (Little's law).
type limit struct {
	calls    float64 // 0 once it has been lifted
	share    float64 // of the time that the deadline leaves, for the queue
	evidence string
	test     test
	refusals int  // in this round
	helped   bool // fewer calls have been quicker, so there is a queue

	refusedAt, adjustedAt, drainedAt time.Duration
}

// A test is the rounds in a row that have missed the target, with none much quicker than the first.
type test struct {
	misses int
	load   float64
	least  time.Duration
}

func newLimit(now time.Duration, calls float64, evidence string) *limit {
	t := &limit{share: longShare, evidence: evidence, refusedAt: now, adjustedAt: now, drainedAt: now}
	t.set(calls)
	return t
}

func (t *limit) set(calls float64) { t.calls = min(max(calls, 1), maxCalls) }
func (t *limit) whole() int        { return int(math.Round(t.calls)) }

// holdShort is for an overload that has been bad enough to open the breaker.
func (t *limit) holdShort() {
	t.share = shortShare
	t.drainedAt = 0
	t.helped = true
}

// target returns the latency to aim for. It is never one that only noise sets apart from the upstream's own.
func (t *limit) target(own, deadline time.Duration) time.Duration {
	return max(own+scale(deadline-own, t.share), scale(own, slowFactor))
}

func (t *limit) noteDrain(c Call, own, deadline time.Duration) {
	quick := c.Ended-c.Began < own+scale(deadline, shortShare/2)
	if quick && float64(c.Load) <= drainedShare*t.calls {
		t.drainedAt = c.Ended
	}
}

// refusedForEach returns how many calls have been refused in this round, for each that has succeeded.
func (l *Limiter) refusedForEach() float64 { return float64(l.limit.refusals) / float64(l.round.calls) }

// growIfCostly makes room for one more call after a success that met the target, without waiting for the round's end.
func (l *Limiter) growIfCostly(c Call, deadline time.Duration) {
	t := l.limit
	inTime := !c.Instant && c.Ended-c.Began < t.target(l.own, deadline)
	if inTime && t.refusedAt >= c.Began && l.refusedForEach() > costlyRatio {
		t.set(t.calls + 1)
	}
}

// adjust moves the limit at the end of a round.
func (l *Limiter) adjust(deadline time.Duration, dryRun bool) {
	t := l.limit
	r := &l.round
	l.reviseOwn()
	refusing := t.refusals > 0
	t.refusals = 0
	calm := !refusing && r.end-t.refusedAt > calmLatencies*r.least
	drained := t.drainedAt != 0 && r.end-t.drainedAt < scale(deadline, drainedDeadlines)
	t.adjustedAt = r.end
	if drained || dryRun {
		t.share = min(t.share*shareStep, longShare)
	} else if refusing {
		t.share = max(t.share/shareStep, shortShare)
	}
	if r.least < scale(t.test.least, sameLatency) {
		t.helped = true
		t.test = test{}
	}

	room := float64(t.target(l.own, deadline)) / float64(r.least)
	peak := float64(r.peakLoad)
	growth := mostGrowth
	if drained {
		growth = burstGrowth
	}
	switch {
	case room < 1 && refusing:
		l.cut(room, dryRun)
		return
	case room < 1:
		return
	case calm:
		t.set(max(t.calls, calmRoom*(peak+1)))
	default:
		t.set(max(t.calls, min(float64(r.leastLoad)*room, peak*growth)+extraCalls))
	}
	t.test = test{}
}

// reviseOwn lowers the upstream's own latency after a round that was clearly quicker. It raises it a little under a small
// limit, whose few calls cannot show whether a queue or the upstream is slow: else that limit could stay for ever.
func (l *Limiter) reviseOwn() {
	r := &l.round
	if !r.instant {
		l.own = min(l.own, (l.own+scale(r.least, slowFactor))/2)
	}
	if l.limit.calls < smallLimit {
		l.own += scale(r.least, min(ownStep*l.refusedForEach(), mostOwnStep))
	}
}

// cut lowers the limit by the factor room, unless cuts have made no call quicker. Then the latency is the upstream's own.
func (l *Limiter) cut(room float64, dryRun bool) {
	t := l.limit
	r := &l.round
	load := r.meanLoad()
	if load > t.test.load {
		t.test = test{load: load, least: r.least}
	}
	t.test.misses++
	fewer := load <= t.test.load/cutFactor || t.whole() == 1
	far := room < 1/farMiss
	sure := t.test.misses >= nearMisses || t.test.misses > 1 && (far || !t.helped)

	switch {
	case dryRun || !fewer || !sure:
		t.set(min(t.calls, max(float64(r.leastLoad), load)*room))
	case !t.helped:
		l.own = r.least
		l.Lift(fmt.Sprintf("calls take %s with %s in flight, and took %s with %s, so they are not queueing",
			figure.Duration(r.least), figure.Number(load), figure.Duration(t.test.least), figure.Number(t.test.load)))
	default:
		// The queue is gone, and the upstream is slower than it was.
		l.own = r.least
		t.set(t.test.load)
		t.test = test{}
	}
}
