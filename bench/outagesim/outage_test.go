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
	spared   float64       // the share of calls that succeed in spite of it
	up, down upstream      // default: an answer or an error, after the usual latency
}

var (
	glitch      = outage{name: "100 ms glitch", length: 100 * ms}
	twoSeconds  = outage{name: "2 s outage", length: 2 * time.Second}
	fiveMinutes = outage{name: "5 min outage", length: 5 * time.Minute}

	// basicOutages are also scored by themselves.
	basicOutages = slices.Concat(
		glitch.at(10, 200),
		twoSeconds.at(10, 200),
		fiveMinutes.at(10, 200),
		outage{name: "1 min at 90% failures", length: time.Minute, spared: 0.1}.at(10, 200),
	)

	outageRows = slices.Concat(
		basicOutages,
		twoSeconds.at(5000),
		fiveMinutes.at(1),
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
	start := warmUp + time.Duration(rng.Int64N(int64(time.Second)))
	return timeline{start, start + times(o.length, 0.75+rng.Float64()/2)}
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
	w.traffic(caller{upstream: func(c *call) {
		if w.trouble.troubled(w.now) && c.luck < 1-o.spared {
			o.down(c)
		} else {
			o.up(c)
		}
	}}, rate, 0, w.trouble[1]+coolDown)
	var score outageScore
	if o.spared < 0.5 {
		score.down = w.trouble
	}
	return w.run(&score)
}
