package limiter

import (
	"math"
	"time"
)

// A Call is a timed call that has succeeded.
type Call struct {
	Began, Ended time.Duration
	Ahead        int     // how many calls were waiting when it began
	StandsFor    float64 // how many calls, if only a sample is timed
}

// latencies sums the latencies of some calls, in seconds. The count is a fraction once they have faded.
type latencies struct{ calls, sum, squares float64 }

func (l latencies) mean() float64 { return l.sum / l.calls }

// wait returns the mean latency, with each call weighted by its own. So instant replies, such as a cache's hits, count
// for nothing.
func (l latencies) wait() float64 { return l.squares / l.sum }

func (l latencies) deviation() float64 {
	return math.Sqrt(max(l.squares/l.calls-l.mean()*l.mean(), 0))
}

// blend returns the share kept of l, with all of next.
func (l latencies) blend(kept float64, next latencies) latencies {
	return latencies{kept*l.calls + next.calls, kept*l.sum + next.sum, kept*l.squares + next.squares}
}

// A round is the successes of about one latency.
type round struct {
	latencies
	start    time.Duration // when its first call ended
	loadSum  float64       // of the calls in flight that each call saw, times its latency
	timeouts float64
}

func (r *round) add(c Call) {
	if r.calls == 0 {
		r.start = c.Ended
	}
	took := max(c.Ended-c.Began, time.Microsecond).Seconds()
	r.latencies = r.blend(1, latencies{1, took, took * took})
	r.loadSum += float64(c.Ahead+1) * took
}

// load returns how many calls were in flight, weighted as the wait is.
func (r *round) load() float64 { return r.loadSum / r.sum }

// throughput returns how many calls the upstream finishes in a second. By Little's law that is the load over the wait.
// Just after a step in latency the load that calls saw is out of date, so the calls that have ended count too.
func (r *round) throughput(c Call) float64 {
	length := max(c.Ended-r.start, time.Microsecond).Seconds()
	ended := r.sum * (r.calls - 1) / r.calls * c.StandsFor / length
	return max(r.load(), ended) / r.wait()
}
