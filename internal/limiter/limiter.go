// Package limiter bounds the calls that wait for an overloaded upstream. It refuses only calls that would be late
// (limiter.go), and lifts a limit that makes no call quicker (limit.go).
//
// Times are on the breaker's clock. A deadline is how long callers allow, or 0 if that is not known.
package limiter

import (
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/figure"
)

const (
	// A round that watches for a queue is short, as each moment's delay puts more doomed calls into it. It has
	// watchCalls successes, and lasts for watchShare of their latency.
	watchCalls = 3
	watchShare = 0.2

	// Latency is up when it is slowFactor times the upstream's own.
	slowFactor = 1.3
	// A queue is growing when latency has risen by riseSlope of the time that has passed, in growingRounds in a row.
	// A step in latency shows in one round alone, and a slow climb is less steep.
	riseSlope     = 0.15
	growingRounds = 3
	// A call that joins a growing queue would be late if it had to wait for lateShare of the deadline.
	lateShare = 0.75
	// lostCalls is how many slow calls in a row must time out to begin a limit, where there was no time for rounds.
	lostCalls = 3
	// Calls have piled up when there are crowdFactor times as many as usual.
	crowdFactor = 2

	// The upstream's own latency is the mean of the last ownRounds. After the first newRounds, a slow one may be a queue
	// that grows slowly, and needs ownDeadlines to count in full.
	ownRounds    = 20
	newRounds    = 4
	ownDeadlines = 10
	// ownsInDeadline stands in for a deadline that is not known.
	ownsInDeadline = 20

	// idle is how long a limit lasts without refusing a call, or one deadline if that is longer.
	idle = 10 * time.Second
)

// A Limiter watches one upstream's latency, and holds a limit while calls queue there. The zero value has none. It is
// not safe for concurrent use.
type Limiter struct {
	own    time.Duration // the least latency of a round with no queue
	rounds int8          // how many that rests on
	rising int8          // rounds in a row in which a queue has grown
	round  round
	last   struct { // the round before
		start, least time.Duration
		waiting      int32
		throughput   float32 // 0 once its queue has drained
	}

	// A call that times out may still be in the upstream's queue, until one that began later has succeeded.
	lost          int32
	lostAt, front time.Duration // when the latest of them began, and the latest success

	limit *limit // nil until the first
}

// Limit returns how many calls may wait at once, or 0 if any number may.
func (l *Limiter) Limit() int {
	if l.limit == nil {
		return 0
	}
	return l.limit.whole()
}

// Evidence says why the latest limit began or, if it has been lifted, why that was.
func (l *Limiter) Evidence() string {
	if l.limit == nil {
		return ""
	}
	return l.limit.evidence
}

// Slow reports whether a call that has waited so long has taken more than the upstream needs by itself.
func (l *Limiter) Slow(took time.Duration) bool {
	return l.own > 0 && took > scale(l.own, slowFactor)
}

// latelySlow reports whether the latest successes were slow, by so much that it matters to their callers.
func (l *Limiter) latelySlow(deadline time.Duration) bool {
	least := max(l.last.least, l.round.least)
	return l.Slow(least) && least > scale(deadline, shortShare)
}

// Full reports whether a call that finds that many waiting is to be refused. One call at a time always goes.
func (l *Limiter) Full(waiting int) bool {
	return l.Limit() > 0 && waiting > 0 && waiting+int(l.lost) >= l.Limit()
}

// Refused notes that a call was refused because the limit is full.
func (l *Limiter) Refused(now time.Duration) {
	l.limit.refusedAt = now
	l.limit.refusals++
}

// Arrived takes a call that finds that many waiting. If it would be late, that begins a limit or lowers it. The first
// timeout would tell too late: by then the upstream's queue is full of calls that nobody will wait for.
func (l *Limiter) Arrived(now time.Duration, waiting int, deadline time.Duration) {
	if 2*waiting < int(l.last.waiting) {
		l.last.throughput = 0
	}
	throughput := float64(l.last.throughput)
	if l.rising < growingRounds || throughput == 0 || deadline == 0 {
		return
	}
	wait := scale(time.Second, float64(waiting)/throughput)
	// A fixed number of workers can keep a long queue without ever running out of time.
	stillGrowing := waiting > int(l.last.waiting)+1
	if wait < scale(deadline, lateShare) || wait < deadline && !stillGrowing {
		return
	}
	inTime := throughput * lateShare * deadline.Seconds()
	if l.Limit() > 0 {
		l.limit.set(min(l.limit.calls, inTime))
		return
	}
	l.limit = newLimit(now, inTime, fmt.Sprintf(
		"%d calls are waiting and %s finish a second, so a new one would take %s; callers allow %s",
		waiting, figure.Number(throughput), figure.Duration(wait), figure.Duration(deadline)))
}

// Succeeded takes a success, and how many calls are waiting now. It may move the limit or lift it. In a dry run
// refusals drain no queue, so they cannot show what causes the latency.
func (l *Limiter) Succeeded(c Call, waiting int, deadline time.Duration, dryRun bool) {
	// An instant call says nothing about a queue. But under a limit, all calls seem instant once the queue is gone.
	if c.Instant && (l.Limit() == 0 || waiting > 0) {
		return
	}
	l.front = max(l.front, c.Began)
	if c.Began >= l.lostAt {
		l.lost = 0
	}
	if deadline == 0 {
		deadline = ownsInDeadline * max(l.own, c.Ended-c.Began)
	}
	r := &l.round
	r.add(c)
	complete := r.complete(watchCalls, watchShare)
	if l.Limit() > 0 {
		l.limit.noteDrain(c, l.own, deadline)
		l.growIfCostly(c, deadline)
		complete = r.complete(adjustCalls, adjustShare) || r.end-l.limit.adjustedAt > longRound*r.least
	}
	if !complete {
		return
	}

	l.watch(waiting)
	if l.Limit() == 0 {
		l.learn(deadline)
	} else {
		l.adjust(deadline, dryRun)
	}
	l.last.start = r.start
	l.last.least = r.least
	l.last.waiting = int32(waiting)
	l.last.throughput = float32(r.throughput())
	l.round = round{}
}

// watch judges whether a queue has grown in the round that has just ended.
func (l *Limiter) watch(waiting int) {
	r := &l.round
	rose := l.last.least > 0 && r.least-l.last.least > scale(r.start-l.last.start, riseSlope)
	switch {
	case !rose || float64(waiting) <= r.meanLoad():
		l.rising = 0
	case l.Slow(r.least) && r.inOrder():
		l.rising = min(l.rising+1, growingRounds)
	default:
		l.rising = 1
	}
}

// learn takes the round's latency for the upstream's own, unless a queue is growing.
func (l *Limiter) learn(deadline time.Duration) {
	r := &l.round
	slow := l.Slow(r.least)
	if slow && l.rising > 0 {
		return
	}
	l.rounds = min(l.rounds+1, ownRounds)
	weight := 1 / float64(l.rounds)
	if slow && l.rounds > newRounds {
		weight = min(weight, (r.start-l.last.start).Seconds()/deadline.Seconds()/ownDeadlines)
	}
	l.own += scale(r.least-l.own, weight)
}

// TimedOut takes a call whose caller has waited in vain. usualLoad is how many calls are usually in flight.
func (l *Limiter) TimedOut(began, now time.Duration, usualLoad float64) {
	if began < l.front {
		return // it was overtaken, so no queue held it up
	}
	l.lost = min(l.lost+1, int32(max(l.Limit(), lostCalls)))
	l.lostAt = max(l.lostAt, began)
	if l.Limit() == 0 && l.lost >= lostCalls && l.latelySlow(now-began) {
		l.limit = newLimit(now, usualLoad, fmt.Sprintf("%d calls in a row have timed out after %s, and %s",
			l.lost, figure.Duration(now-began), l.slowness()))
		l.limit.helped = true // whatever succeeds from now on is quicker than they were
	}
}

func (l *Limiter) slowness() string {
	return fmt.Sprintf("even the quickest successes had taken %s; usually they take %s",
		figure.Duration(max(l.last.least, l.round.least)), figure.Duration(l.own))
}

// CutShort takes a call that was given up early, while another was refused. If too few succeed to make a round, such
// calls may have needed the refused ones, as those of an errgroup do, and each makes room for one more.
func (l *Limiter) CutShort(began, now, deadline time.Duration) {
	if l.Limit() > 0 && l.limit.refusedAt >= began && now-l.limit.adjustedAt >= deadline {
		l.limit.set(l.limit.calls + 1)
	}
}

// Tripped follows a trip that may have been due to an overload: calls had become slow, and then waited in vain. Or crowd
// calls had piled up again soon after a recovery, which an upstream that crashes under a queue leaves no time to measure.
func (l *Limiter) Tripped(now, deadline time.Duration, usualLoad float64, waited bool, crowd int) {
	switch {
	case l.Limit() > 0:
	case waited && l.latelySlow(deadline):
		l.limit = newLimit(now, usualLoad, "calls failed, and "+l.slowness())
	case float64(crowd) > crowdFactor*usualLoad:
		l.limit = newLimit(now, usualLoad, fmt.Sprintf(
			"calls failed again, with %d in flight; there are rarely more than %s", crowd, figure.Number(usualLoad)))
	}
	if l.Limit() > 0 {
		l.limit.holdShort()
	}
}

// Resume follows an open period, in which the queue has drained.
func (l *Limiter) Resume(now time.Duration) {
	l.round = round{}
	l.last.least = 0
	l.rising = 0
	l.lost = 0
	if l.Limit() > 0 {
		l.limit.refusedAt = now
		l.limit.test = test{}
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
		l.limit = &limit{evidence: evidence}
		l.rising = 0
	}
}
