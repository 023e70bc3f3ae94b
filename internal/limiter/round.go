package limiter

import "time"

// A Call is a timed call that has succeeded.
type Call struct {
	Began, Ended time.Duration
	Load         int     // how many calls were waiting once it had begun
	StandsFor    float64 // how many calls, if only a sample is timed
	Instant      bool    // it was far quicker than most, as a cache's hit is
}

// A round is some successes in a row. Its quickest shows the queue: in one, even that has to wait, whereas among mixed
// latencies it does not.
type round struct {
	start, end time.Duration // when its first and its latest call ended
	least      time.Duration
	calls      int32
	instant    bool // its quickest call was
	// The loads that its calls saw: the quickest one's, the greatest, and their sum.
	leastLoad, peakLoad, loadSum float32
	finished                     float32 // how many calls have succeeded since the first
}

func (r *round) add(c Call) {
	if r.calls == 0 {
		r.start = c.Ended
	} else {
		r.finished += float32(c.StandsFor)
	}
	took := max(c.Ended-c.Began, time.Microsecond)
	if r.calls == 0 || took <= r.least {
		r.least = took
		r.instant = c.Instant
		r.leastLoad = float32(c.Load)
	}
	r.end = c.Ended
	r.calls++
	r.peakLoad = max(r.peakLoad, float32(c.Load))
	r.loadSum += float32(c.Load)
}

// complete reports whether the round has that many calls, and has lasted for that share of its least latency.
func (r *round) complete(calls int, share float64) bool {
	return int(r.calls) >= calls && r.end-r.start >= scale(r.least, share)
}

func (r *round) meanLoad() float64 { return float64(r.loadSum) / float64(r.calls) }

// throughput returns how many calls have succeeded in a second.
func (r *round) throughput() float64 {
	return float64(r.finished) / max(r.end-r.start, time.Microsecond).Seconds()
}

// inOrder reports whether the quickest call waited for those ahead of it, as it would in a queue. After a burst on an
// upstream with none, the calls that end are ever slower too, but they have overtaken most of the others.
func (r *round) inOrder() bool {
	const slack = 3 // for the calls that are served beside it
	finishedMeanwhile := r.throughput() * r.least.Seconds()
	return float64(r.leastLoad) <= slack*finishedMeanwhile
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
