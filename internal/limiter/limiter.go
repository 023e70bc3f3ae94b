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
	limitShare      = 0.75
	memory          = 30 * time.Second
	memoryDeadlines = 10
	slowFactor      = 1.3
	riseSlope       = 0.15
	rises           = 2
	behindShare     = 0.5
	timeoutShare    = 0.5
	lateShare       = 0.75
	lateMargin      = 2.0
	shortShare      = 0.1
	longShare       = 0.5
	shareStep       = 1.3
	drainDeadlines  = 1.0
	drainShare      = 0.2
	mostMisses      = 6
	growthFactor    = 1.0
	slowFade        = 10
	farRatio        = 0.45
	stillFactor     = 1.02
	calmGrowth      = 2.0
	ownDecay        = 0.99
	newRounds       = 4
	bump            = 1.05
	mostGrowth      = 1.5
	mostCut         = 0.3
	leastBehind     = 4
	ownRounds       = 20
	ownDown         = 0.25
	capCut          = 0.5
	tripCut         = 0.5
	steadyFactor    = 1.5
	testDeadlines   = 0.0
	leastAdd        = 0.75
	loadFactor      = 1.0
	unknownFactor   = 20
	guessFactor     = 100
	guess           = 30 * time.Second
	lostCalls       = 4
	bindShare       = 0.5
	cutFactor       = 2.0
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
	adjustedAt time.Duration
	drainedAt  time.Duration

	// The round to compare with, to see whether fewer calls are quicker.
	misses    int
	testLoad  float64
	testLeast time.Duration
	proven    bool
}

// Limit returns how many calls may wait at once, or 0 if any number may.
func (l *Limiter) Limit() int {
	if l.limit == nil {
		return 0
	}
	return int(math.Round(l.limit.calls))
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
	if l.rising < rises || l.throughput == 0 || deadline == 0 {
		return
	}
	throughput := float64(l.throughput)
	inTime := throughput * lateShare * deadline.Seconds()
	growing := float64(waiting) > stillFactor*float64(l.lastWaiting)
	if float64(waiting) < inTime+lateMargin || !growing && float64(waiting) < inTime/lateShare {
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
func (l *Limiter) Full(waiting int) bool {
	return l.Limit() > 0 && waiting > 0 && waiting+int(l.lost) >= l.Limit()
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
	l.lost = min(l.lost+1, int32(max(l.Limit(), lostCalls)))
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
func (l *Limiter) CutShort(began, now, deadline time.Duration) {
	if l.Limit() > 0 && now-l.limit.adjustedAt >= deadline && l.limit.refusedAt >= began {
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
		if float64(c.Ahead+1) <= drainShare*l.limit.calls && c.Ended-c.Began < l.own+seconds(shortShare*deadline.Seconds())/2 {
			l.limit.drainedAt = c.Ended
		}
	}
	if r.calls < calls || calls > 1 && (r.end-r.start).Seconds() < share*r.least.Seconds() {
		return
	}

	slow := l.own > 0 && r.least.Seconds() > slowFactor*l.own.Seconds()
	rose := l.lastLeast > 0 && float64(waiting) > growthFactor*r.load() && (r.least-l.lastLeast).Seconds() > riseSlope*(r.start-l.lastStart).Seconds()
	late := float64(r.timeouts) > timeoutShare*float64(r.calls) && r.least > deadline/2
	inOrder := float64(r.behind) >= behindShare*float64(waiting) && waiting >= leastBehind
	if (rose || late) && inOrder && slow {
		l.rising = min(l.rising+1, rises)
	} else if rose && inOrder {
		l.rising = 1
	} else {
		l.rising = 0
	}
	if l.rising > 1 && r.throughput() > steadyFactor*float64(l.throughput) && l.throughput > 0 {
		l.rising = 1
	}
	l.throughput = float32(r.throughput())
	if l.Limit() == 0 && (l.rising == 0 || !slow) {
		l.rounds = min(l.rounds+1, ownRounds)
		weight := 1 / float64(l.rounds)
		if slow && l.rounds > newRounds {
			weight = min(weight, (r.start-l.lastStart).Seconds()/(slowFade*deadline.Seconds()))
		}
		l.own += seconds(weight * (r.least - l.own).Seconds())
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
	l.limit = &limit{evidence: evidence, share: longShare, longest: longShare, refusedAt: now, adjustedAt: now, drainedAt: now}
	l.limit.set(max(calls, 1))
}

func (t *limit) set(calls float64) { t.calls = min(max(calls, 1), maxCalls) }

// adjust sets the limit at the end of a round: to the calls that the upstream finishes in the time to aim for.
func (l *Limiter) adjust(c Call, waiting int, deadline time.Duration, dryRun bool) {
	t := l.limit
	r := &l.round
	refusing := t.refusedAt > t.adjustedAt
	drained := (c.Ended - t.drainedAt).Seconds() < drainDeadlines*deadline.Seconds()
	if dryRun || drained {
		t.share = min(t.share*shareStep, t.longest)
	} else if refusing {
		t.share = max(t.share/shareStep, shortShare)
	}
	t.adjustedAt = c.Ended
	ratio := l.target(deadline).Seconds() / r.least.Seconds()
	load := r.load()
	quicker := r.least.Seconds() < sameWait*t.testLeast.Seconds()
	t.proven = t.proven || quicker
	if ratio >= 1 {
		t.misses = 0
		calls := float64(r.leastLoad) * ratio
		if !refusing {
			t.set(max(t.calls, min(ratio, calmGrowth)*float64(r.peak)+2))
			return
		} else if drained {
			calls = float64(r.peak) * ratio
		}
		t.set(max(t.calls, min(calls, mostGrowth*float64(r.peak))+leastAdd))
		return
	}
	if !refusing {
		return
	}
	if t.misses == 0 || quicker || load > t.testLoad {
		t.misses = 0
		t.testLoad = load
		t.testLeast = r.least
	}
	t.misses++
	fewer := load <= t.testLoad/cutFactor || l.Limit() == 1
	sure := t.misses >= mostMisses || t.misses > 1 && (ratio < farRatio || !t.proven)
	if dryRun || !fewer || !sure {
		t.set(min(t.calls, max(max(float64(r.leastLoad), load)*ratio, t.calls*mostCut)))
		return
	}
	t.misses = 0
	if t.proven {
		l.own += seconds(r.least.Seconds() * (bump - ratio))
		if ratio < farRatio {
			l.own = r.least
		}
		t.set(t.testLoad)
		return
	}
	l.own = r.least
	l.Lift(fmt.Sprintf("calls take %s with %s in flight, and took %s with %s, so they are not queueing",
		figure.Duration(r.least), figure.Number(load), figure.Duration(t.testLeast), figure.Number(t.testLoad)))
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
	l.limit.drainedAt = 0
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
		l.limit.misses = 0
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
