package limiter

import "time"

// A Call is a timed call that has succeeded.
type Call struct {
	Began, Ended time.Duration
	Ahead        int     // how many calls were waiting when it began
	Behind       int     // how many have begun since
	StandsFor    float64 // how many calls, if only a sample is timed
}

// A round is some successes in a row. Its quickest shows the queue: in one, even that has to wait, whereas among mixed
// latencies it does not.
type round struct {
	start, end time.Duration // when its first and its latest call ended
	least      time.Duration
	calls      int32
	leastLoad  int32
	timeouts   int32
	peak       int32
	behind     int32   // the fewest that any call had
	loadSum    float32 // of the calls in flight that each call saw
	ended      float32 // the calls after its first that the round stands for
}

func (r *round) add(c Call) {
	took := max(c.Ended-c.Began, time.Microsecond)
	if r.calls == 0 {
		r.start = c.Ended
		r.least = took
		r.behind = int32(c.Behind)
	} else {
		r.ended += float32(c.StandsFor)
	}
	r.end = c.Ended
	if took <= r.least {
		r.least = took
		r.leastLoad = int32(c.Ahead + 1)
	}
	r.behind = min(r.behind, int32(c.Behind))
	r.calls++
	r.peak = max(r.peak, int32(c.Ahead+1))
	r.loadSum += float32(c.Ahead + 1)
}

// load returns the mean number of calls in flight.
func (r *round) load() float64 { return float64(r.loadSum) / float64(r.calls) }

// throughput returns how many calls have succeeded in a second.
func (r *round) throughput() float64 {
	return float64(r.ended) / max(r.end-r.start, time.Microsecond).Seconds()
}
