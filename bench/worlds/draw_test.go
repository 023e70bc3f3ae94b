package worlds

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// The ranges that more than one part of the generator needs.
const (
	mostRate     = 5000 // calls a second
	mostCalls    = 70_000
	usualCalls   = 10_000 // most worlds keep to this, so as to be quick
	largeShare   = 0.1    // of the worlds are busier
	enoughCalls  = 3000   // a world that would have fewer is made longer
	mostStretch  = 8
	mostPatience = 5 * time.Minute
	mostBurst    = 800
	slowFactor   = 20 // how much longer a very slow call takes
)

// A draft is a world that is being drawn.
type draft struct {
	world
	// A draw that does not fit its family is made again with the same kinds and other sizes, so that the kinds that
	// are hard to fit do not become rare.
	kinds, sizes *rand.Rand
	recorded     trace // if set, takes the place of likeTrace

	traits []trait
	notes  []string

	caller  *caller
	latency latency
	errors  float64 // the share of calls that fail at any time
	failure func(*call) work
	trouble func(*call, work) work // what the incident does to a call; optional

	arrivals string
	period   time.Duration // of the bursts, or of the shortest spell of a trace
	spread   time.Duration // of a burst
	think    time.Duration // of a pool's workers
	rate     float64       // calls a second, outside the incident

	warm     bool
	queue    string
	incident span
	end      time.Duration
}

// A trait is what was drawn in one dimension. Reports group worlds by their traits.
type trait struct{ dimension, value string }

func (d *draft) describe() string {
	var parts []string
	for _, t := range d.traits {
		if !strings.HasPrefix(t.value, "<") {
			parts = append(parts, t.dimension+": "+t.value)
		}
	}
	return strings.Join(append(parts, d.notes...), "; ")
}

// pick draws one of values, each as likely as the others.
func pick[T ~string](d *draft, dimension string, values ...T) T {
	v := values[d.kinds.IntN(len(values))]
	d.traits = append(d.traits, trait{dimension, string(v)})
	return v
}

// band records the first of bounds that a number is below.
func (d *draft) band(dimension string, n float64, bounds ...float64) {
	for _, bound := range append(bounds, math.Inf(1)) {
		if n < bound {
			d.traits = append(d.traits, trait{dimension, fmt.Sprintf("<%5g", bound)})
			return
		}
	}
}

func (d *draft) note(format string, args ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, args...))
}

func (d *draft) between(low, high float64) float64 { return low + (high-low)*d.sizes.Float64() }

// scaleBetween draws a number whose logarithm is uniform.
func (d *draft) scaleBetween(low, high float64) float64 {
	return low * math.Pow(high/low, d.sizes.Float64())
}

func (d *draft) timeBetween(low, high time.Duration) time.Duration {
	return time.Duration(d.scaleBetween(float64(low), float64(high)))
}

// short rounds a duration to three digits.
func short(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}

// A latency is log-normal, apart from a share of instant calls and a share of very slow ones.
type latency struct {
	median        time.Duration
	sigma         float64
	instant, slow float64
	stream        time.Duration // the mean time that a call goes on after its answer
}

// at returns the latency that lies z standard deviations above the median.
func (l latency) at(z float64) time.Duration { return times(l.median, math.Exp(l.sigma*z)) }

// quick is how long an answer takes that needs no work.
func (l latency) quick() time.Duration { return min(ms, l.median/10) }

// cost is the mean time for which a call holds a worker.
func (l latency) cost() time.Duration {
	return times(l.at(l.sigma/2), 1-l.instant+l.slow*(slowFactor-1))
}

func (l latency) work(c *call) work {
	w := work{takes: l.at(c.pace), stream: times(l.stream, 0.1+1.8*c.length)}
	switch {
	case c.size < l.instant:
		w.takes, w.direct = l.quick(), true
	case c.size >= 1-l.slow:
		w.takes *= slowFactor
	}
	return w
}

// drawCalls draws what is the same in every family: how calls are made, and how they go when nothing is wrong.
func (d *draft) drawCalls() {
	d.drawLatency()
	d.drawCaller()
	d.drawErrors()
	d.warm = pick(d, "breaker", "warm", "warm", "new") == "warm"
	d.arrivals = pick(d, "arrivals", "random", "bursts", "pool", "trace")
	switch d.arrivals {
	case "bursts":
		d.period = d.timeBetween(sec, 10*sec)
		d.spread = d.timeBetween(ms, d.period/3)
		d.note("bursts over %v, every %v", short(d.spread), short(d.period))
	case "trace":
		d.period = d.timeBetween(200*ms, 2*sec)
	case "pool":
		d.think = times(d.latency.cost(), d.scaleBetween(0.01, 10))
	}
	d.upstream.work = d.work
}

func (d *draft) drawLatency() {
	l := &d.latency
	l.median, l.sigma = d.timeBetween(2*ms, 30*sec), d.between(0.1, 1)
	d.band("median, s", l.median.Seconds(), 0.01, 0.1, 1, 10)
	d.band("sigma", l.sigma, 0.4, 0.7)
	d.note("median %v, σ %.2f", short(l.median), l.sigma)
	switch pick(d, "calls", "plain", "plain", "some instant", "some slow", "streams") {
	case "some instant":
		l.instant = d.scaleBetween(0.01, 0.5)
		d.note("%.0f%% instant", 100*l.instant)
	case "some slow":
		l.slow = d.scaleBetween(0.005, 0.05)
		d.note("%.1f%% slow", 100*l.slow)
	case "streams":
		l.stream = min(times(l.median, d.scaleBetween(5, 200)), 2*time.Minute)
		d.note("streams of %v", short(l.stream))
	}
}

func (d *draft) drawCaller() {
	const z90, z99 = 1.282, 2.326
	l := d.latency
	c := &caller{patience: d.timeBetween(l.at(z90), min(40*l.at(z99), mostPatience))}
	if l.stream > 0 { // a deadline in the context would cut the stream short
		c.deadline = pick(d, "deadline", byTimeout, byCancel)
		pick(d, "entry", "Allow")
	} else {
		c.deadline = pick(d, "deadline", inContext, inContext, inContext, byTimeout, byCancel)
		c.byDo = pick(d, "entry", "Do", "Allow") == "Do"
	}
	d.band("deadline, s", c.patience.Seconds(), 0.1, 1, 10, 60)
	d.band("deadline/p99", float64(c.patience)/float64(l.at(z99)), 1, 3, 10)
	d.note("deadline %v", short(c.patience))
	if pick(d, "deadlines", "one", "one", "one", "mixed") == "mixed" {
		c.patientShare, c.longPatience = d.between(0.05, 0.5), times(c.patience, d.scaleBetween(2, 100))
		c.longPatience = min(c.longPatience, 2*mostPatience)
		d.note("%.0f%% wait %v", 100*c.patientShare, short(c.longPatience))
	}
	d.caller = c
}

func (d *draft) drawErrors() {
	if pick(d, "errors", "none", "some") == "some" {
		d.errors = d.scaleBetween(0.002, 0.1)
		d.note("%.1f%% errors", 100*d.errors)
	}
	d.failure = func(*call) work { return work{takes: d.latency.quick(), err: errFailed, direct: true} }
	if pick(d, "errors come", "at once", "as late as answers") != "at once" {
		d.failure = func(c *call) work { return work{takes: d.latency.at(c.pace), err: errFailed, direct: true} }
	}
}

func (d *draft) work(c *call) work {
	w := d.latency.work(c)
	if c.luck >= 1-d.errors {
		w = d.failure(c)
	}
	if d.trouble != nil {
		return d.trouble(c, w)
	}
	return w
}

// A plan says how long a world's incident and its aftermath must be, and how busy.
type plan struct {
	incident  time.Duration // at least
	after     float64       // as a share of the incident
	calls     float64       // in the incident, at least
	surge     float64       // the rate in the incident, over the rate outside it
	leastRate float64       // outside the incident
}

// longEnough is the shortest incident in which a rule can be expected to see what is happening, and to act.
func (d *draft) longEnough() time.Duration {
	return max(6*sec, 5*d.caller.patience, 30*d.latency.median, 6*d.period)
}

// drawTimes draws the rate and lays out the world's time. It reports false if no rate keeps within mostCalls.
func (d *draft) drawTimes(p plan) bool {
	var warmUp time.Duration
	if d.warm {
		warmUp = max(3*sec, 20*d.latency.median, 3*d.period, d.latency.stream)
	}
	callsPerRate := func(incident time.Duration) float64 { return warmUp.Seconds() + incident.Seconds()*(p.surge+p.after) }
	least, most := max(1, p.leastRate), min(mostRate/max(1, p.surge), mostCalls/callsPerRate(p.incident))
	if d.arrivals == "bursts" {
		least, most = max(least, 5/d.period.Seconds()), min(most, mostBurst/d.period.Seconds()/max(1, p.surge))
	}
	if least > most {
		return false
	}
	usual := min(most, max(1.5*least, usualCalls/callsPerRate(p.incident)))
	if d.sizes.Float64() < largeShare {
		least = usual
	} else {
		most = usual
	}
	d.rate = d.scaleBetween(least, most)

	d.processes = 1
	if pick(d, "processes", "one", "several") == "several" {
		if d.rate < 2 {
			return false
		}
		d.processes = int(d.scaleBetween(2, min(31, d.rate+1)))
		d.note("%d processes", d.processes)
	}
	processes := float64(d.processes)
	if d.warm {
		warmUp = max(warmUp, times(sec, 100*processes/d.rate))
	}
	incident := max(p.incident, times(sec, max(p.calls, 50*processes)/(d.rate*p.surge)))
	stretch := max(1, min(d.scaleBetween(1, mostStretch), enoughCalls/(d.rate*callsPerRate(incident))))
	// The incident starts anywhere between two bursts.
	warmUp = times(warmUp, stretch*d.between(1, 1.3))
	incident = times(incident, stretch)
	d.incident = span{warmUp, warmUp + incident}
	d.end = d.incident.to + times(incident, p.after)

	d.band("calls/s", d.rate, 10, 100, 1000)
	d.band("calls/s a process", d.rate/processes, 3, 30, 300)
	d.note("%.4g calls/s", d.rate)
	d.note("incident %v to %v of %v", short(d.incident.from), short(d.incident.to), short(d.end))
	return true
}

// addTraffic adds the world's calls, with surge times as many during the incident.
func (d *draft) addTraffic(surge float64) {
	if surge == 1 {
		d.addSource(span{0, d.end}, d.rate)
		return
	}
	d.addSource(span{0, d.incident.from}, d.rate)
	d.addSource(d.incident, d.rate*surge)
	d.addSource(span{d.incident.to, d.end}, d.rate)
}

func (d *draft) addSource(in span, rate float64) {
	var s source
	switch {
	case d.arrivals == "random":
		s = atRandom(d.caller, in, rate)
	case d.arrivals == "bursts":
		s = inBursts(d.caller, in, max(1, int(math.Round(rate*d.period.Seconds()))), d.period, d.spread)
	case d.arrivals == "pool":
		s = d.poolFor(rate).calling(d.caller, in)
	case d.recorded != nil:
		s = d.recorded.arriving(d.caller, in, rate)
	default:
		s = likeTrace(d.caller, in, rate, d.period)
	}
	d.sources = append(d.sources, s)
}

// poolFor returns a pool that makes calls at a rate while they go well, and no faster when they fail at once.
func (d *draft) poolFor(rate float64) pool {
	lasts := d.latency.cost() + d.latency.stream
	size := math.Ceil(rate * (lasts + d.think).Seconds())
	cycle := times(sec, size/rate)
	return pool{size: int(size), think: cycle - lasts, backOff: cycle}
}

// load returns how many workers the calls keep busy at a rate.
func (d *draft) load(rate float64) float64 { return rate * d.latency.cost().Seconds() * (1 - d.errors) }

var queues = []string{"finishes", "skips", "slows", "sheds", "crashes"}

// drawQueue draws how the upstream's queue behaves, and returns a function that gives it a number of workers.
func (d *draft) drawQueue() (staff func(workers int)) {
	u, share := &d.upstream, d.scaleBetween(0.3, 3)
	u.restarts = d.timeBetween(sec, 5*sec)
	return func(workers int) {
		u.workers = workers
		limit := share * d.backlog(workers)
		switch d.queue {
		case "skips":
			u.skips = true
		case "slows":
			u.slowsAt = 1 + int(limit)
		case "sheds":
			u.shedsAt = 1 + int(limit/4)
		case "crashes":
			u.crashAt = 10 + int(limit)
		}
	}
}

// backlog returns how many calls some workers finish within the deadline.
func (d *draft) backlog(workers int) float64 {
	return float64(workers) * d.caller.patience.Seconds() * (1 - d.latency.instant) / d.latency.cost().Seconds()
}

func (d *draft) noteQueue() {
	u := &d.upstream
	d.note("%d workers", u.workers)
	if u.weakWorkers > 0 {
		d.note("%d in the overload", u.weakWorkers)
	}
	if limit := max(u.slowsAt, u.shedsAt, u.crashAt); limit > 0 {
		d.note("%s at a queue of %d", d.queue, limit)
	}
}
