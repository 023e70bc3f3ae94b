package health

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/tally"
)

// roundCalls is the fewest successes in a round. Half as many are enough to act on under a limit, or to begin one.
const roundCalls = 8

// A round is the timed successes of about one latency.
type round struct {
	start      time.Duration
	calls      int32
	ahead      float32 // summed over the calls
	total      time.Duration
	least      time.Duration // in a queue even the quickest call waits; with mixed latencies it does not
	throughput float64       // the best that a call saw: the calls that it waited behind, over the time that took
}

func (r *round) add(c Call) {
	took := max(c.took(), time.Microsecond)
	if r.calls == 0 {
		r.start, r.least = c.Ended, took
	}
	r.calls, r.ahead, r.total, r.least = r.calls+1, r.ahead+float32(c.Ahead), r.total+took, min(r.least, took)
	r.throughput = max(r.throughput, float64(c.Ahead+1)/took.Seconds())
}

func (r *round) mean() time.Duration { return r.total / time.Duration(r.calls) }

// load returns the mean number of calls in flight.
func (r *round) load() float64 { return float64(r.ahead)/float64(r.calls) + 1 }

// A queue watches latency for signs that calls are queueing at the upstream, and holds the limit while they do.
type queue struct {
	deadline time.Duration // how long calls are allowed
	least    time.Duration // the latency with no queue
	round    round
	lastMean time.Duration
	waiting  int32 // calls, at the end of the last round
	// rising says that the last round's quickest call was slower than the mean of the round before, and that more calls
	// were waiting. A fixed number of workers can queue without ever running out of time.
	rising bool
	limit  *limit // nil if there is none
}

// target returns the latency to aim for: well within the deadline, but with enough of a queue to keep the upstream busy.
func (q *queue) target() time.Duration { return max(q.deadline/8, q.least*3/2) }

// restart follows an open period, in which the queue has drained.
func (q *queue) restart(now time.Duration) {
	q.round, q.lastMean, q.rising = round{}, 0, false
	if l := q.limit; l != nil {
		l.refusedAt, l.ignored, l.cuts = now, 0, cuts{}
	}
}

// liftIfIdle lifts a limit that has refused nothing for a while.
func (q *queue) liftIfIdle(now time.Duration, waiting int) {
	if l := q.limit; l != nil && now-l.refusedAt >= max(idleLimit, q.deadline) && !l.full(waiting) {
		q.limit = nil
	}
}

// refuses reports whether waiting calls fill the limit.
func (q *queue) refuses(now time.Duration, p tally.Progress) bool {
	if q.liftIfIdle(now, p.Waiting); q.limit == nil {
		return false
	}
	q.limit.loosen(now, q.deadline, p.Ignored, &q.round)
	return q.limit.refuses(now, p.Waiting)
}

// succeeded takes a success, and the counts as they are now.
func (q *queue) succeeded(c Call, p tally.Progress) {
	if c.Allowed > c.took() {
		// The longest recent deadline: a caller who allows less is no reason to refuse the others.
		q.deadline = max(c.Allowed, q.deadline-q.deadline/64)
	}
	r := &q.round
	if r.add(c); q.least == 0 || r.least < q.least {
		q.least = r.least
	}
	needed := int32(roundCalls)
	if q.limit != nil {
		needed /= 2
	} else if q.growing(p.Waiting) {
		q.limit = newLimit(c.Ended, r.throughput*q.target().Seconds())
	}
	if r.calls < needed || c.Ended-r.start < r.mean() {
		return
	}

	if q.limit != nil {
		q.limit.adjustedAt, q.limit.ignored = c.Ended, p.Ignored
	}
	waiting := int32(p.Waiting)
	q.rising, q.waiting = q.lastMean > 0 && r.least > q.lastMean && waiting > q.waiting+q.waiting/16, waiting
	if q.limit != nil && !q.limit.adjust(r, q.target(), q.deadline) {
		q.limit, q.least, q.rising = nil, r.least, false
	} else if q.limit == nil && !q.rising { // an upstream may simply become slower
		q.least += time.Duration(float64(r.least-q.least) * min(float64(c.Ended-r.start)/float64(sparseMemory), 1))
	}
	q.lastMean, q.round = r.mean(), round{}
}

// growing reports whether latency keeps rising for every call, and a call that began now would wait for half of its
// deadline. The first timeout would come too late: by then the upstream's queue is full of calls that nobody will
// wait for.
func (q *queue) growing(waiting int) bool {
	r := &q.round
	if q.deadline == 0 || !q.rising || waiting <= int(q.waiting) {
		return false
	}
	growth := float64(waiting) / r.load()
	return (r.calls >= roundCalls || r.calls >= roundCalls/2 && growth >= 1.75) &&
		r.least > max(q.lastMean, q.deadline/10, 2*q.least) && growth*float64(r.mean()) > float64(q.deadline)/2
}

// timedOut takes a call that ran out of time. It begins a limit if the latest successes were all slow too, as they are
// not when the upstream, or a part of it, simply hangs.
func (q *queue) timedOut(now, deadline time.Duration) {
	if r := &q.round; q.limit == nil && r.calls >= roundCalls/4 && r.least > max(deadline/3, 2*q.least) {
		q.deadline = deadline
		q.limit = newLimit(now, r.throughput*q.target().Seconds())
	}
	if q.limit != nil {
		q.limit.timedOut = true
	}
}

// tripped follows a trip by timeouts. One such trip may be a mere hang, unless the last successes were slow.
func (q *queue) tripped(now, deadline time.Duration, relapse bool, u *usual) {
	q.deadline = deadline
	slow := max(q.lastMean, q.round.total/time.Duration(max(q.round.calls, 1))) > max(deadline/5, 4*q.least)
	if q.limit == nil && (relapse || slow) {
		q.limit = newLimit(now, withHeadroom(u.rate()*max(q.target(), u.latency).Seconds()))
		q.limit.timedOut = true
	} else if q.limit != nil && now-q.limit.refusedAt < deadline {
		q.limit.set(q.limit.calls * 0.7)
	}
}
