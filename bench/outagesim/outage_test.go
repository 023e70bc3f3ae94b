package outagesim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	ms      = time.Millisecond
	warmUp  = 20 * time.Second
	latency = 20 * ms // the mean of a healthy call, unless a row says otherwise
)

// succeeds is a healthy upstream.
func succeeds(mean time.Duration) upstream {
	return func(c *call) { c.replyAfter(c.takes(mean), nil) }
}

// fails is an upstream that answers with an error.
func fails(mean time.Duration, err error) upstream {
	return func(c *call) { c.replyAfter(c.takes(mean), err) }
}

// hangs is an upstream that never answers.
func hangs(*call) {}

// streams is an upstream that sends its headers promptly, and ends with err after length.
func streams(length time.Duration, err error) upstream {
	return func(c *call) {
		w := c.world
		if p, ok := c.permit.(ourPermit); ok {
			w.at(w.now+c.takes(latency), func() {
				w.advanceClock()
				p.Answered()
			})
		}
		c.replyAfter(w.scale.time(length), err)
	}
}

// An outage is a spell of trouble between a healthy warm-up and a healthy cool-down.
type outage struct {
	name     string
	length   time.Duration // each seed varies it by up to a quarter
	repeats  int           // further spells, each after as long in health
	spared   float64       // the share of calls that succeed in spite of it
	up, down upstream      // default: an answer or an error, after the usual latency
	deadline time.Duration // 0 for none
	cancels  bool          // callers cancel in place of the deadline
}

var (
	glitch      = outage{name: "100 ms glitch", length: 100 * ms}
	twoSeconds  = outage{name: "2 s outage", length: 2 * time.Second}
	halfMinute  = outage{name: "30 s outage", length: 30 * time.Second}
	fiveMinutes = outage{name: "5 min outage", length: 5 * time.Minute}

	// basicOutages are also scored by themselves. Their callers have no deadline: a hang ends in the upstream's error.
	basicOutages = slices.Concat(
		glitch.at(10, 200),
		twoSeconds.at(10, 200),
		halfMinute.at(10, 200),
		fiveMinutes.at(10, 200),
		outage{name: "30 s of hangs", length: 30 * time.Second, down: func(c *call) {
			c.replyAfter(c.world.scale.time(time.Second), errDown)
		}}.at(10, 200),
		outage{name: "1 min at 90% failures", length: time.Minute, spared: 0.1}.at(10, 200),
		outage{name: "steady 20% failures, 2 min", length: 2 * time.Minute, spared: 0.8}.at(10, 200),
		outage{name: "down and up every 10 s, 6 times", length: 10 * time.Second, repeats: 5}.at(10, 200),
	)

	outageRows = slices.Concat(
		basicOutages,
		twoSeconds.at(5000),
		halfMinute.at(1, 1000),
		fiveMinutes.at(1),
		outage{name: "30 s of hangs, 1 s deadline", length: 30 * time.Second, down: hangs, deadline: time.Second}.at(10, 200),
		outage{name: "2 min of hangs, 30 s deadline", length: 2 * time.Minute, down: hangs, deadline: 30 * time.Second}.at(1, 50),
		outage{name: "1 min of hangs, 45 s deadline", length: time.Minute, down: hangs, deadline: 45 * time.Second}.at(300),
		outage{name: "3 min of hangs, 60 s deadline", length: 3 * time.Minute, down: hangs, deadline: time.Minute}.at(10, 200),
		outage{name: "1 min of hangs, cancelled after 5 s", length: time.Minute, down: hangs, deadline: 5 * time.Second, cancels: true}.at(50),
		outage{
			name: "hangs every other 10 s, calls take 0.5 of 1 s", length: 10 * time.Second, repeats: 5,
			up: succeeds(500 * ms), down: hangs, deadline: time.Second,
		}.at(10, 200),
		outage{
			name: "hangs every other 30 s, calls take 2 of 4 s", length: 30 * time.Second, repeats: 3,
			up: succeeds(2 * time.Second), down: hangs, deadline: 4 * time.Second,
		}.at(50),
		outage{
			name: "2 min of streams that break after 5 s", length: 2 * time.Minute,
			up: streams(5*time.Second, nil), down: streams(5*time.Second, errDown),
		}.at(20),
	)
)

// at returns a row for each rate.
func (o outage) at(rates ...float64) []scenario { return atRates(o.name, rates, o.play) }

func atRates(name string, rates []float64, play func(w *world, rate float64) figures) (rows []scenario) {
	for _, rate := range rates {
		rows = append(rows, scenario{fmt.Sprintf("%s, %g/s", name, rate), rate, func(w *world) figures { return play(w, rate) }})
	}
	return rows
}

func (o outage) timeline(seed uint64) timeline {
	rng := rand.New(rand.NewPCG(seed, 2))
	edges := timeline{warmUp + time.Duration(rng.Int64N(int64(time.Second)))}
	for i := range 2*o.repeats + 1 {
		edges = append(edges, edges[i]+times(o.length, 0.75+rng.Float64()/2))
	}
	return edges
}

func (o outage) play(w *world, rate float64) figures {
	const coolDown = 70 * time.Second // longer than any contender's open period
	if o.up == nil {
		o.up = succeeds(latency)
	}
	if o.down == nil {
		o.down = fails(latency, errDown)
	}
	w.trouble = o.timeline(w.seed)
	w.traffic(caller{patience: o.deadline, cancels: o.cancels, upstream: func(c *call) {
		if w.trouble.troubled(w.now) && c.luck < 1-o.spared {
			o.down(c)
		} else {
			o.up(c)
		}
	}}, rate, 0, w.trouble[len(w.trouble)-1]+o.deadline+coolDown)
	var score outageScore
	if o.spared < 0.5 {
		score.down = w.trouble
	}
	return w.run(&score)
}
