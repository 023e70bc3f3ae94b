package health

import (
	"math"
	"time"
)

const (
	// roundCalls is the fewest successes in a round, or under a limit half as many.
	roundCalls = 8
	// idleLimit is how long a limit lasts without refusing a call.
	idleLimit = 10 * time.Second
	maxLimit  = 1 << 30
)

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
func (r *round) load() float64       { return float64(r.ahead)/float64(r.calls) + 1 }

// A limiter keeps an overloaded upstream's queue short. By Little's law, the calls in flight that make a given wait
// are the throughput times that wait.
type limiter struct {
	limit     float64       // 0 if there is none
	deadline  time.Duration // how long calls are allowed
	least     time.Duration // the latency with no queue
	refusedAt time.Duration

	round    round
	lastMean time.Duration
	rises    int // rounds in a row whose quickest call was slower than the mean of the round before

	// The round that began the present series of cuts, if one is under way.
	cutLoad    float64
	cutLatency time.Duration
}

func (l *limiter) whole() int32 { return int32(math.Ceil(min(l.limit, maxLimit))) }

// target returns the latency to aim for: well within the deadline, but with enough of a queue to keep the upstream busy.
func (l *limiter) target() time.Duration { return max(l.deadline/6, l.least*3/2) }

func (l *limiter) resume(now time.Duration) {
	l.refusedAt, l.round, l.lastMean, l.rises, l.cutLoad = now, round{}, 0, 0, 0
}

// refuses reports whether waiting calls fill the limit. It lifts one that has not been needed for a while.
func (l *limiter) refuses(now time.Duration, waiting int) bool {
	if l.limit == 0 {
		return false
	}
	if float64(waiting) >= l.limit {
		l.refusedAt = now
		return true
	}
	if now-l.refusedAt >= max(idleLimit, l.deadline) {
		l.limit = 0
	}
	return false
}

// tighten follows a trip by timeouts. A first limit leaves room for the usual load, and for chance.
func (l *limiter) tighten(now, deadline time.Duration, u *usual) {
	if l.deadline = deadline; l.limit == 0 {
		usual := u.rate() * max(l.target(), u.latency).Seconds()
		l.limit = usual + 3*math.Sqrt(usual) + 1
	} else if now-l.refusedAt < deadline {
		l.limit = max(l.limit*0.7, 1)
	}
}

// observe takes a success, and the number of calls that are waiting now.
func (l *limiter) observe(c Call, waiting int) {
	if c.Allowed > c.took() {
		// The longest recent deadline: a caller who allows less is no reason to refuse the others.
		l.deadline = max(c.Allowed, l.deadline-l.deadline/64)
	}
	r := &l.round
	r.add(c)
	if l.least == 0 || r.least < l.least {
		l.least = r.least
	}
	if l.limit == 0 && l.queueing(waiting) {
		l.limit, l.refusedAt, l.cutLoad = max(r.throughput*l.target().Seconds(), 1), c.Ended, 0
	}
	if needed := int32(roundCalls) >> min(l.whole(), 1); r.calls < needed || c.Ended-r.start < r.mean() {
		return
	}

	if l.rises++; l.lastMean == 0 || r.least <= l.lastMean {
		l.rises = 0
	}
	if l.limit > 0 {
		l.adjust()
	} else if l.rises == 0 { // an upstream may simply become slower
		l.least += time.Duration(float64(r.least-l.least) * min(float64(c.Ended-r.start)/float64(sparseMemory), 1))
	}
	l.lastMean, l.round = r.mean(), round{}
}

// queueing reports whether latency keeps rising for every call, and a call that began now would wait for half of its
// deadline. Waiting for the first timeout would be too late: by then the upstream's queue is full of calls that
// nobody will wait for.
func (l *limiter) queueing(waiting int) bool {
	r := &l.round
	return l.deadline > 0 && l.rises > 0 && r.calls >= roundCalls/2 && r.least > max(l.lastMean, l.deadline/10, 2*l.least) &&
		float64(waiting)/r.load()*float64(r.mean()) > float64(l.deadline)/2
}

// adjust moves the limit at the end of a round, by a factor of two at most.
func (l *limiter) adjust() {
	r := &l.round
	if r.least > l.target() && r.load() <= max(l.cutLoad/4, 1) && l.cutLoad > 0 && r.least > l.cutLatency*4/5 {
		l.least = r.least // far fewer calls were no quicker, so they are not queueing: the upstream is slower
	}
	aim := r.throughput * l.target().Seconds()
	if r.least <= l.target() {
		l.limit, l.cutLoad = min(max(l.limit, aim), 2*l.limit), 0
		return
	}
	if l.cutLoad == 0 {
		l.cutLoad, l.cutLatency = r.load(), r.least
	}
	l.limit = max(min(aim, l.limit), l.limit/2, 1)
}
