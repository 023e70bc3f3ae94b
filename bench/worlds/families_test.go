package worlds

import (
	"cmp"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// A family is a kind of incident, with the one loss by which a breaker is judged in it.
type family struct {
	name string
	// draw finishes a draft, and returns nil if the result is not of the family.
	draw func(*draft) loss
}

// A loss judges a play, from 0 for the best to 1.
type loss func(*play) float64

var (
	works      = family{"works", drawWorks}
	down       = family{"down", drawDown}
	overloaded = family{"overloaded", drawOverloaded}

	families = []family{works, down, overloaded}
)

// world returns the world of a seed, and its loss.
func (f family) world(seed uint64, recorded trace) (*draft, loss) {
	const triesOfKinds = 25
	for _, letter := range f.name {
		seed = mix(seed + uint64(letter))
	}
	sizes := rand.New(rand.NewPCG(seed, 0))
	for try := uint64(0); ; try++ {
		d := &draft{kinds: rand.New(rand.NewPCG(mix(seed), mix(try/triesOfKinds))), sizes: sizes, recorded: recorded}
		d.seed = sizes.Uint64()
		d.drawCalls()
		if judge := f.draw(d); judge != nil {
			return d, judge
		}
	}
}

// shortfall returns the share by which got is less than possible.
func shortfall(got, possible int) float64 {
	if got >= possible {
		return 0
	}
	return 1 - float64(got)/float64(possible)
}

// harm returns the share of the calls made in a span that an idle upstream would have served, and this one did not.
func (p *play) harm(in span) float64 {
	hopeful := p.count(func(c *call) bool { return in.has(c.sent) && !c.hopeless })
	return shortfall(p.served(in), hopeful)
}

// served counts the calls made in a span that were served.
func (p *play) served(in span) int {
	return p.count(func(c *call) bool { return in.has(c.sent) && c.fate == served })
}

func (p *play) made(in span) int { return p.count(func(c *call) bool { return in.has(c.sent) }) }

func (p *play) refused(in span) int {
	return p.count(func(c *call) bool { return in.has(c.sent) && c.fate == refused })
}

// mostHarm is the share of calls that may be lost to the queue of an upstream that is not overloaded.
const mostHarm = 0.01

// fewestCalls is how many calls an incident must meet. A trace may happen to be silent throughout.
const fewestCalls = 40

// staffEnough gives a queue workers for a load, and then more until it does no harm in the calm spans. It returns the
// play with no breaker that shows this, or nil if more workers do not help.
func (d *draft) staffEnough(load float64, calm ...span) *play {
	staff := d.drawQueue()
	load /= d.between(0.3, 0.9)
	if d.arrivals == "bursts" {
		load *= max(1, d.period.Seconds()/(d.spread+d.caller.patience).Seconds())
	}
	workers := int(math.Ceil(load))
	for range 10 {
		staff(workers)
		bare, harm := d.playBare(), 0.0
		for _, in := range calm {
			harm = max(harm, bare.harm(in))
		}
		if harm <= mostHarm {
			d.noteQueue()
			return bare
		}
		workers += 1 + int(float64(workers)*min(1, 0.3+4*harm))
	}
	return nil
}

// pickQueueOrNone gives half of the worlds a queue.
func (d *draft) pickQueueOrNone() {
	d.queue = pick(d, "queue", append([]string{"none", "none", "none", "none", "none"}, queues...)...)
}

// drawWorks draws an upstream that is worth calling throughout. The loss is the share of served calls that are lost,
// beside no breaker, from the start of the incident.
func drawWorks(d *draft) loss {
	kind := pick(d, "incident", "none", "some fail", "some hang", "latency steps", "latency climbs", "pauses",
		"more calls", "fewer calls", "poison", "after overload")
	if kind == "after overload" {
		d.queue = pick(d, "queue", queues...)
		return drawAfterOverload(d)
	}
	d.pickQueueOrNone()
	p, slowdown := plan{incident: d.longEnough(), after: 0.4, calls: 200, surge: 1}, 1.0
	switch kind {
	case "some fail", "some hang":
		d.drawPartialFailure(kind == "some hang")
	case "latency steps", "latency climbs":
		slowdown = d.drawSlowdown(kind == "latency climbs")
		p.incident = max(p.incident, times(d.latency.median, 20*slowdown))
	case "pauses":
		u := &d.upstream
		u.pause = times(d.caller.patience, d.between(0.1, 0.8))
		u.pauseEvery = times(u.pause, d.scaleBetween(4, 30))
		p.incident = max(p.incident, 3*u.pauseEvery)
		d.note("pauses of %v every %v", short(u.pause), short(u.pauseEvery))
	case "more calls":
		p.surge = d.scaleBetween(2, 20)
		d.note("%.3g times the calls", p.surge)
	case "fewer calls":
		p.surge = 1 / d.scaleBetween(2, 50)
		p.calls, p.leastRate = 50, 0.5/p.surge
		d.note("%.3g times the calls", p.surge)
	}
	if !d.drawTimes(p) {
		return nil
	}
	d.addTraffic(p.surge)
	switch kind {
	case "pauses":
		d.upstream.pausing = d.incident
	case "poison":
		d.drawPoison()
	}

	scored := span{d.incident.from, d.end}
	bare := sync.OnceValue(d.playBare)
	if d.queue != "none" {
		calm := d.staffEnough(d.load(d.rate)*max(1, p.surge)*slowdown, span{0, scored.from}, scored)
		bare = func() *play { return calm }
	}
	if (d.queue != "none" || d.arrivals == "trace") && (bare() == nil || bare().made(d.incident) < fewestCalls) {
		return nil
	}
	return servedLost(scored, bare)
}

func servedLost(scored span, bare func() *play) loss {
	return func(p *play) float64 {
		if p.refused(span{0, never}) == 0 {
			return 0 // it was the same play
		}
		return shortfall(p.served(scored), bare().served(scored))
	}
}

func (d *draft) drawPartialFailure(hangs bool) {
	share := d.between(0.05, 0.5-d.errors)
	d.note("%.0f%% of the calls", 100*share)
	d.trouble = func(c *call, w work) work {
		switch {
		case !d.incident.has(c.sent) || c.luck >= share:
			return w
		case hangs:
			return hang
		}
		return d.failure(c)
	}
}

// drawSlowdown returns the factor by which latency rises. At most, three calls in ten then miss the deadline.
func (d *draft) drawSlowdown(climbs bool) float64 {
	most := float64(d.caller.patience) / float64(d.latency.at(0.53))
	factor := math.Pow(most, d.between(0.3, 1))
	d.note("to a median of %v", short(times(d.latency.median, factor)))
	d.trouble = func(c *call, w work) work {
		if w.direct || !d.incident.has(c.sent) {
			return w
		}
		reached := 1.0
		if climbs {
			reached = min(1, 1.5*float64(c.sent-d.incident.from)/float64(d.incident.length()))
		}
		w.takes = times(w.takes, 1+(factor-1)*reached)
		return w
	}
	return factor
}

// drawPoison adds a caller that keeps repeating a request which always fails.
func (d *draft) drawPoison() {
	poisoned := *d.caller
	poisoned.work = d.failure
	rate := d.rate * d.scaleBetween(0.1, 2)
	d.note("%.3g poisoned calls/s", rate)
	if pick(d, "poison", "at random", "in runs") == "at random" {
		d.sources = append(d.sources, atRandom(&poisoned, d.incident, rate))
		return
	}
	run := int(d.scaleBetween(3, 30))
	every := times(sec, float64(run)/rate)
	d.note("in runs of %d", run)
	d.sources = append(d.sources, inBursts(&poisoned, d.incident, run, every, times(every, d.scaleBetween(0.01, 0.5))))
}

// drawAfterOverload takes workers away for a short while. Only what follows is scored, from the time by which an
// upstream with no breaker has caught up.
func drawAfterOverload(d *draft) loss {
	const after = 4
	excess := d.scaleBetween(2, 10)
	p := plan{incident: max(2*sec, 3*d.caller.patience, 2*d.period), after: after, calls: 100, surge: 1, leastRate: excess / d.load(1)}
	if !d.drawTimes(p) {
		return nil
	}
	d.addTraffic(1)
	d.upstream.weak, d.upstream.weakWorkers = d.incident, int(d.load(d.rate)/excess)
	scored := span{d.incident.to + d.incident.length(), d.end}
	bare := d.staffEnough(d.load(d.rate), span{0, d.incident.from}, scored)
	if bare == nil || bare.made(scored) < fewestCalls {
		return nil
	}
	return servedLost(scored, func() *play { return bare })
}

// drawDown draws an upstream that serves no new call for a time, or several times. The loss is the share of wrong
// decisions from the first outage on: calls sent while it is down, and calls refused while it is up.
func drawDown(d *draft) loss {
	kind := pick(d, "incident", "errors", "hangs", "flapping")
	hangs := kind == "hangs"
	p, turns := plan{incident: d.longEnough(), after: 0.6, calls: 100, surge: 1}, 1
	if kind == "flapping" {
		hangs = pick(d, "flaps with", "errors", "hangs") == "hangs"
		turns = 2*int(d.between(2, 6)) + 1
		p.incident, p.after, p.calls = times(p.incident, float64(turns)/2), 1/float64(turns), 50*float64(turns)
		d.note("%d outages", turns/2+1)
	}
	d.pickQueueOrNone()
	if !d.drawTimes(p) {
		return nil
	}
	isDown := func(at time.Duration) bool {
		return d.incident.has(at) && (at-d.incident.from)/(d.incident.length()/time.Duration(turns)+1)%2 == 0
	}
	d.trouble = func(c *call, w work) work {
		switch {
		case !isDown(c.sent):
			return w
		case hangs:
			return hang
		}
		return d.failure(c)
	}
	d.addTraffic(1)
	if d.queue != "none" && d.staffEnough(d.load(d.rate), span{0, d.end}) == nil {
		return nil
	}
	if d.arrivals == "trace" && d.playBare().count(func(c *call) bool { return isDown(c.sent) }) < fewestCalls {
		return nil
	}
	scored := span{d.incident.from, d.end}
	return func(p *play) float64 {
		wrong := p.count(func(c *call) bool { return scored.has(c.sent) && isDown(c.sent) != (c.fate == refused) })
		return float64(wrong) / float64(p.made(scored))
	}
}

// drawOverloaded draws an upstream that is offered more than its workers can do. The loss is the share of its capacity
// that is not used for calls that are served. The capacity is what it serves behind the best of a few fixed limits on
// its queue, so that what no gate could reach, such as the idle time between bursts, is no loss.
func drawOverloaded(d *draft) loss {
	if !d.drawOverload() {
		return nil
	}
	return d.capacityUnused()
}

// drawOverload reports whether it could fit the traffic and the workers to the draft.
func (d *draft) drawOverload() bool {
	moreLoad := pick(d, "incident", "more load", "less capacity") == "more load"
	d.queue = pick(d, "queue", queues...)
	excess, usual := d.scaleBetween(1.3, 10), d.between(0.3, 0.8)
	d.band("excess", excess, 2, 4)
	d.note("%.2g times the capacity", excess)

	// It lasts long enough for the queue to outgrow the deadline three times, and for the calls that come in the
	// first two deadlines to be worked off.
	drain := 2 * excess
	if d.queue == "slows" {
		drain *= mostSlowdown
	}
	p := plan{incident: d.longEnough() + times(d.caller.patience, 3/(excess-1)+drain), calls: 200 * excess, surge: 1}
	offered := excess
	if d.arrivals == "pool" {
		// Workers who wait make fewer calls. These still offer the excess when each call lasts until its deadline.
		d.think = times(d.caller.patience, d.scaleBetween(0.5, 3))
		offered *= (d.think + d.caller.patience).Seconds() / (d.think + d.latency.cost()).Seconds()
		offered = max(offered, excess)
	}
	if moreLoad {
		p.surge = offered / usual
	}
	p.leastRate = offered / d.load(p.surge)
	if !d.drawTimes(p) {
		return false
	}
	workers := max(1, int(math.Round(d.load(d.rate*p.surge)/offered)))
	if float64(d.processes) > max(1, d.backlog(workers)/2) {
		return false // one call from each process would be too many, and only the ideal gate could share out the room
	}
	d.band("calls in a deadline", d.backlog(workers), 10, 100, 1000)
	d.addTraffic(p.surge)
	d.drawQueue()(workers)
	if !moreLoad {
		u := &d.upstream
		u.weak, u.weakWorkers = span{d.incident.from, never}, workers
		u.workers = int(math.Ceil(d.load(d.rate) / usual))
	}
	d.noteQueue()
	return true
}

// fewestWorkers returns how many workers there are in an overload.
func (d *draft) fewestWorkers() int { return cmp.Or(d.upstream.weakWorkers, d.upstream.workers) }

// capacityUnused returns the loss of an overloaded world, or nil if it is not overloaded, or was so before the incident.
func (d *draft) capacityUnused() loss {
	const leastHarm, mostHarmBefore = 0.15, 0.1
	bare := d.playBare()
	if bare.harm(d.incident) < leastHarm || bare.harm(span{0, d.incident.from}) > mostHarmBefore {
		return nil
	}
	capacity := bare.workedFor(d.incident)
	for _, share := range []float64{0.05, 0.25, 0.6} {
		capacity = max(capacity, d.playIdeal(int(share*d.backlog(d.fewestWorkers()))).workedFor(d.incident))
	}
	if capacity < fewestCalls {
		return nil
	}
	return func(p *play) float64 { return shortfall(p.workedFor(d.incident), capacity) }
}

// workedFor counts the calls that a worker served in a span.
func (p *play) workedFor(in span) int {
	return p.count(func(c *call) bool { return c.fate == served && !c.work.direct && in.has(c.answered) })
}
