// Package limiter bounds the calls that wait for an overloaded upstream. It refuses only calls that would be late, and
// lifts a limit that makes no call quicker. Times are on the breaker's clock.
package limiter

import (
	"fmt"
	"math"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/figure"
)

const (
	roundCalls      = 4
	roundShare      = 0.25
	limitCalls      = 6
	limitShare      = 0.5
	memory          = 30 * time.Second
	memoryDeadlines = 10
	slowFactor      = 1.3
	riseSlope       = 0.1
	rises           = 2
	behindShare     = 0.5
	timeoutShare    = 0.5
	lateShare       = 0.75
	lateMargin      = 2.0
	shortShare      = 0.1
	longShare       = 0.5
	shareStep       = 1.3
	drainDeadlines  = 1.0
	drainShare      = 0.33
	leastStep       = 1.1
	mostGrowth      = 1.5
	mostCut         = 0.1
	leastBehind     = 4
	ownRounds       = 20
	ownDown         = 0.25
	capCut          = 0.5
	tripCut         = 0.5
	loadFactor      = 1.0
	unknownFactor   = 20
	guessFactor     = 100
	guess           = 30 * time.Second
	lostCalls       = 4
	bindShare       = 0.5
	cutFactor       = 2.5
	sameWait        = 0.8
	idle            = 10 * time.Second
	minCalls        = 0.05
	maxCalls        = 1 << 30
)

// A Limiter watches one upstream's latency, and holds the limit while calls queue there. The zero value has none.
// It is not safe for concurrent use.
type Limiter struct {
	own         time.Duration // the least latency of a round with no queue
	round       round
	lastStart   time.Duration
	lastLeast   time.Duration
	front       time.Duration // when the latest call began that has succeeded
	throughput  float32       // of the latest round
	lastWaiting int32
	rounds      int16
	rising      int16 // rounds in a row in which a queue has grown
	lostAt      time.Duration
	lost        int32  // calls in a row that have timed out, and that no later call has overtaken
	limit       *limit // nil until the first
}

type limit struct {
	calls    float64 // 0 once it has been lifted
	evidence string
	longest  float64
	share    float64 // of the deadline, to aim for

	refusedAt  time.Duration
	admittedAt time.Duration
	adjustedAt time.Duration
	drainedAt  time.Duration

	// The round to compare with, to see whether fewer calls are quicker.
	testLoad  float64
	testLeast time.Duration
	proven    bool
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

func (l *Limiter) Own() time.Duration { return l.own }

// Consider begins a limit if a queue is growing, and a call that joined it now would be late. The first timeout would
// tell too late: by then the upstream's queue is full of calls that nobody will wait for.
func (l *Limiter) Consider(now time.Duration, waiting int, deadline time.Duration) {
	if int32(2*waiting) < l.lastWaiting {
		l.throughput = 0
	}
	if l.rising < rises || l.throughput == 0 {
		return
	}
	if deadline == 0 {
		deadline = max(guess, guessFactor*l.own)
	}
	throughput := float64(l.throughput)
	inTime := throughput * lateShare * deadline.Seconds()
	if float64(waiting) < inTime+lateMargin {
		return
	}
	if l.Limit() > 0 {
		l.limit.set(min(l.limit.calls, max(inTime, 1)))
		return
	}
	l.begin(now, inTime, fmt.Sprintf(
		"%d calls are waiting and %s finish a second, so a new one would take %s; callers allow %s", waiting,
		figure.Number(throughput), figure.Duration(seconds(float64(waiting)/throughput)), figure.Duration(deadline)))
}

// Full reports whether a call that finds that many waiting is to be refused.
func (l *Limiter) Full(now time.Duration, waiting int) bool {
	if l.Limit() == 0 {
		return false
	}
	t := l.limit
	tooSoon := t.calls < 1 && now-t.admittedAt < seconds(l.lastLeast.Seconds()/t.calls)
	return waiting > 0 && float64(waiting+int(l.lost)) >= t.calls || tooSoon
}

// Admitted notes that a call has begun.
func (l *Limiter) Admitted(now time.Duration) {
	if l.limit != nil {
		l.limit.admittedAt = now
	}
}

// Refused notes that a call was refused because the limit is full.
func (l *Limiter) Refused(now time.Duration) { l.limit.refusedAt = now }

// TimedOut notes a call whose caller has waited in vain. Until a later call has overtaken it, it may still be in the
// upstream's queue, so its place is not given to another.
func (l *Limiter) TimedOut(began, now time.Duration, usualLoad float64) {
	l.round.timeouts++
	if began < l.front {
		return
	}
	l.lost = min(l.lost+1, maxCalls)
	l.lostAt = max(l.lostAt, began)
	if l.Limit() == 0 && l.lost >= lostCalls && l.slow() {
		l.begin(now, usualLoad*loadFactor, "calls have become slow, and now time out")
	}
}

func (l *Limiter) slow() bool {
	return l.own > 0 && max(l.lastLeast, l.round.least).Seconds() > slowFactor*l.own.Seconds()
}

// CutShort notes a call that was given up early. If too few succeed to make a round, such calls may have needed the
// ones that were refused, as those of an errgroup do, and each makes room for one more.
func (l *Limiter) CutShort(now, deadline time.Duration) {
	if l.Limit() > 0 && now-l.limit.adjustedAt >= deadline && now-l.limit.refusedAt < deadline {
		l.limit.set(l.limit.calls + 1)
	}
}

// Succeeded takes a success, and how many calls are waiting now. It may move the limit or lift it. In a dry run
// refusals drain no queue, so they cannot show what causes the latency.
func (l *Limiter) Succeeded(c Call, waiting int, deadline time.Duration, dryRun bool) {
	r := &l.round
	r.add(c)
	l.front = max(l.front, c.Began)
	if c.Began >= l.lostAt {
		l.lost = 0
	}
	if deadline == 0 {
		deadline = unknownFactor * l.own
	}
	calls, share := int32(roundCalls), roundShare
	if l.Limit() > 0 {
		calls, share = limitCalls, limitShare
		if r.least < l.target(deadline)/2 {
			calls = min(calls, int32(l.Limit()))
		}
		if float64(c.Ahead) < drainShare*l.limit.calls && c.Ended-c.Began < l.own+seconds(shortShare*deadline.Seconds())/2 {
			l.limit.drainedAt = c.Ended
		}
	}
	if r.calls < calls || calls > 1 && (r.end-r.start).Seconds() < share*r.least.Seconds() {
		return
	}

	slow := l.own > 0 && r.least.Seconds() > slowFactor*l.own.Seconds()
	rose := l.lastLeast > 0 && (r.least-l.lastLeast).Seconds() > riseSlope*(r.start-l.lastStart).Seconds()
	late := float64(r.timeouts) > timeoutShare*float64(r.calls) && r.least > deadline/2
	inOrder := float64(r.behind) >= behindShare*float64(waiting) && waiting >= leastBehind
	if (rose || late) && inOrder && slow {
		l.rising = min(l.rising+1, rises)
	} else if rose && inOrder {
		l.rising = 1
	} else {
		l.rising = 0
	}
	l.throughput = float32(r.throughput())
	if l.Limit() == 0 && (l.rising == 0 || !slow) {
		l.rounds = min(l.rounds+1, ownRounds)
		l.own += (r.least - l.own) / time.Duration(l.rounds)
	} else if r.least < l.own || l.own == 0 {
		l.own = max(l.own+seconds(ownDown*(r.least-l.own).Seconds()), r.least)
	}
	if l.Limit() > 0 {
		l.adjust(c, waiting, deadline, dryRun)
	}
	l.lastStart = r.start
	l.lastLeast = r.least
	l.lastWaiting = int32(waiting)
	l.round = round{}
}

func (l *Limiter) begin(now time.Duration, calls float64, evidence string) {
	l.limit = &limit{evidence: evidence, share: longShare, longest: longShare, refusedAt: now, adjustedAt: now}
	l.limit.set(max(calls, 1))
}

func (t *limit) set(calls float64) { t.calls = min(max(calls, minCalls), maxCalls) }

// adjust sets the limit at the end of a round: to the calls that the upstream finishes in the time to aim for.
func (l *Limiter) adjust(c Call, waiting int, deadline time.Duration, dryRun bool) {
	t := l.limit
	r := &l.round
	refusing := c.Began-t.refusedAt < deadline/2
	t.adjustedAt = c.Ended

	if dryRun || !refusing || t.drainedAt != 0 && (c.Ended-t.drainedAt).Seconds() < drainDeadlines*deadline.Seconds() {
		t.share = min(t.share*shareStep, t.longest)
	} else {
		t.share = max(t.share/shareStep, shortShare)
	}
	target := l.target(deadline)

	load := r.load() * min(t.calls, 1)
	calls := load + r.throughput()*(target-r.least).Seconds()
	quicker := r.least.Seconds() < sameWait*t.testLeast.Seconds()
	t.proven = t.proven || quicker
	if r.least <= target {
		t.testLoad = 0
		peak := min(float64(r.peak), t.calls)
		t.set(max(t.calls, peak*min(max(target.Seconds()/r.least.Seconds(), leastStep), mostGrowth)))
		return
	}
	if float64(waiting+1) < bindShare*t.calls {
		return
	}
	switch {
	case dryRun:
	case t.testLoad == 0 || quicker || load > t.testLoad:
		t.testLoad = load
		t.testLeast = r.least
	case load <= t.testLoad/cutFactor && t.proven:
		l.own = r.least
		t.set(t.testLoad)
		t.testLoad = 0
		return
	case load <= t.testLoad/cutFactor:
		l.own = r.least
		l.rising = 0
		l.Lift(fmt.Sprintf("calls take %s with %s in flight, and took %s with %s, so they are not queueing",
			figure.Duration(r.least), figure.Number(load), figure.Duration(t.testLeast), figure.Number(t.testLoad)))
		return
	}
	t.set(max(calls, mostCut*load))
}

// Tripped follows a trip. One by timeouts may be a mere hang, unless the last successes were slow or it is a relapse.
// usualRate is in successes a second.
func (l *Limiter) Tripped(now time.Duration, usualLoad float64, timeouts, again bool) {
	switch {
	case l.Limit() > 0:
		if l.slow() {
			l.limit.set(max(l.limit.calls*tripCut, min(l.limit.calls, 1)))
		}
	case l.slow() && (timeouts || again && l.rising > 0):
		l.begin(now, usualLoad*loadFactor, "calls had become slow before they failed")
	case timeouts && again:
		l.begin(now, usualLoad*loadFactor, "calls timed out again soon after a recovery")
	default:
		return
	}
	l.limit.share = shortShare
	l.limit.longest = max(l.limit.longest*capCut, shortShare)
	l.limit.proven = true
}

// Resume follows an open period, in which the queue has drained.
func (l *Limiter) Resume(now time.Duration) {
	l.round = round{}
	l.lastLeast = 0
	l.rising = 0
	l.lost = 0
	if l.Limit() > 0 {
		l.limit.refusedAt = now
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
	l.rising = 0
	if l.Limit() > 0 {
		*l.limit = limit{evidence: evidence}
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (l *Limiter) target(deadline time.Duration) time.Duration {
	return l.own + seconds(l.limit.share*max(deadline-l.own, l.own/2).Seconds())
}
