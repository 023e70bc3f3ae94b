package outagesim

import (
	"math/rand/v2"
	"testing"
	"time"
)

const (
	warmUp   = 20 * time.Second
	coolDown = 70 * time.Second // long enough for every contender to have recovered
	latency  = 20 * time.Millisecond
)

// A scenario is a spell of trouble between a healthy warm-up and a healthy cool-down.
type scenario struct {
	name     string
	length   time.Duration // each seed varies it by up to a quarter
	failures float64       // the share of calls that fail
	hangs    bool          // a failing call takes callTimeout
	spells   int           // how many there are, each followed by as long in health
}

var (
	halfMinute  = scenario{name: "30 s outage", length: 30 * time.Second, failures: 1, spells: 1}
	fiveMinutes = scenario{name: "5 min outage", length: 5 * time.Minute, failures: 1, spells: 1}

	scenarios = []scenario{
		{name: "100 ms glitch", length: 100 * time.Millisecond, failures: 1, spells: 1},
		{name: "2 s outage", length: 2 * time.Second, failures: 1, spells: 1},
		halfMinute,
		fiveMinutes,
		{name: "30 s of hangs", length: 30 * time.Second, failures: 1, hangs: true, spells: 1},
		{name: "1 min at 90% failures", length: time.Minute, failures: 0.9, spells: 1},
		{name: "steady 20% failures, 2 min", length: 2 * time.Minute, failures: 0.2, spells: 1},
		{name: "down and up every 10 s, 6 times", length: 10 * time.Second, failures: 1, spells: 6},
	}
)

// A timeline holds the moments at which trouble starts and ends, in turn.
type timeline []time.Duration

func (s scenario) timeline(seed uint64) timeline {
	rng := rand.New(rand.NewPCG(seed, 2))
	edges := timeline{warmUp + time.Duration(rng.Int64N(int64(time.Second)))}
	for i := range 2*s.spells - 1 {
		edges = append(edges, edges[i]+time.Duration(float64(s.length)*(0.75+rng.Float64()/2)))
	}
	return edges
}

func (edges timeline) troubled(at time.Duration) bool {
	passed := 0
	for passed < len(edges) && edges[passed] <= at {
		passed++
	}
	return passed%2 == 1
}

// play runs the scenario, and tells note of each call and whether most calls were failing then.
func (s scenario) play(t *testing.T, c contender, seed uint64, rate float64, note func(at time.Duration, f fate, down bool)) {
	edges := s.timeline(seed)
	up := func(at time.Duration, luck, pace float64) (time.Duration, error) {
		if !edges.troubled(at) || luck >= s.failures {
			return about(latency, pace), nil
		}
		if s.hangs {
			return callTimeout, errDown
		}
		return about(latency, pace), errDown
	}
	drive(t, c, seed, rate, edges[len(edges)-1]+coolDown, up, func(at time.Duration, f fate) {
		note(at, f, s.failures > 0.5 && edges.troubled(at))
	})
}

// wrongDecisions counts the calls sent while most calls fail, and those refused while most succeed.
func (s scenario) wrongDecisions(t *testing.T, c contender, seed uint64, rate float64) (wrong float64) {
	s.play(t, c, seed, rate, func(_ time.Duration, f fate, down bool) {
		if down != (f == refused) {
			wrong++
		}
	})
	return wrong
}

// refusedShare returns the share of calls that were refused while most calls failed.
func (s scenario) refusedShare(t *testing.T, c contender, seed uint64, rate float64) float64 {
	var calls, refusals float64
	s.play(t, c, seed, rate, func(_ time.Duration, f fate, down bool) {
		if down {
			calls++
			if f == refused {
				refusals++
			}
		}
	})
	return refusals / calls
}

// overloadShare offers an upstream load times its capacity, and returns the share of that capacity which was
// answered in time. The upstream works through its queue in order, unaware that a caller has given up.
func overloadShare(t *testing.T, c contender, seed uint64, load float64) float64 {
	const capacity, length = 100, 2 * time.Minute
	var busyUntil time.Duration
	var answered float64
	up := func(at time.Duration, _, pace float64) (time.Duration, error) {
		busyUntil = max(busyUntil, at) + about(time.Second/capacity, pace)
		if busyUntil-at > callTimeout {
			return callTimeout, errDown
		}
		return busyUntil - at, nil
	}
	drive(t, c, seed, load*capacity, length, up, func(_ time.Duration, f fate) {
		if f == served {
			answered++
		}
	})
	return answered / (capacity * length.Seconds())
}
