package worlds

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	asRetry      = circuitbreaker.WithPriority(context.Background(), circuitbreaker.PriorityRetry)
	asBackground = circuitbreaker.WithPriority(context.Background(), circuitbreaker.PriorityBackground)
)

// withRetries returns the family with callers who make two to four attempts. A seed has the same world, marked or not.
func (f family) withRetries(marked bool) family {
	return family{f.name, func(d *draft) loss {
		c := d.caller
		c.retries, c.retryPause = 1+d.sizes.IntN(3), times(d.latency.median, d.scaleBetween(0.1, 10))
		d.note("%d retries after %v", c.retries, short(c.retryPause))
		if marked {
			c.retryMarks = asRetry
		}
		return f.draw(d)
	}}
}

// besideUsers returns overloaded worlds whose load is background work, with users' calls beside it that need up to
// half of the capacity. The loss is the greater of the capacity unused and the share of the users' calls that are lost,
// beside a world that has only those.
func besideUsers(marked bool) family {
	return family{overloaded.name, func(d *draft) loss {
		users := *d.caller
		if marked {
			d.caller.marks = asBackground
		}
		if !d.drawOverload() {
			return nil
		}
		rate := d.between(0.05, 0.5) * float64(d.fewestWorkers()) / d.load(1)
		d.note("%.3g users' calls/s", rate)

		// The users' source keeps its place in the list, which decides its calls.
		alone := d.world
		alone.sources = slices.Repeat([]source{func(*play, *rand.Rand) {}}, len(d.sources))
		alone.sources = append(alone.sources, atRandom(&users, span{0, d.end}, rate))
		d.sources = append(d.sources, alone.sources[len(d.sources)])

		possible, unused := alone.playBare().served(d.incident), d.capacityUnused()
		if possible < fewestCalls || unused == nil {
			return nil
		}
		return func(p *play) float64 { return max(unused(p), shortfall(p.servedTo(&users, d.incident), possible)) }
	}}
}

func isRetry(c *call) bool { return c.attempt > 0 }

// load returns the calls that reached the upstream, over the first attempts that were made.
func (p *play) load() float64 {
	return float64(len(p.calls)-p.refused(always)) / float64(len(p.calls)-p.count(isRetry))
}

func TestRetriesOnAnUpstreamThatShedsHalf(t *testing.T) {
	bothWays(t, caller{patience: sec, retries: 3, retryPause: 50 * ms, retryMarks: asRetry}, func(t *testing.T, c *caller) {
		w := world{
			sources:  []source{atRandom(c, span{0, minute}, 200)},
			upstream: upstream{work: about(40 * ms), workers: 4, shedsAt: 5},
		}
		p, bare := w.playOurs(t, minute), w.playBare()
		expect(t, p.load() <= 1.3, "%.2f times the load, and %.2f with no breaker; want at most 1.3", p.load(), bare.load())
		expectShare(t, "served", p.served(always), bare.served(always), 95)
	})
}

func TestRetriesOfAFewErrors(t *testing.T) {
	bothWays(t, caller{patience: sec, retries: 3, retryPause: 50 * ms, retryMarks: asRetry}, func(t *testing.T, c *caller) {
		w := world{sources: []source{atRandom(c, span{0, minute}, 200)}, upstream: upstream{work: partly(0.05, failsAtOnce, about(40*ms))}}
		p := w.playOurs(t, minute)
		ran := p.count(func(c *call) bool { return isRetry(c) && c.fate != refused })
		expectShare(t, "retries that ran", ran, p.count(isRetry), 100)
	})
}

func TestUsersBesideBackgroundWork(t *testing.T) {
	const capacity = 200 // calls a second
	overload := span{warm, warm + minute}
	bothWays(t, caller{patience: sec}, func(t *testing.T, users *caller) {
		background := *users
		background.marks = asBackground
		w := world{
			sources:  []source{atRandom(users, span{0, overload.to}, 20), atRandom(&background, overload, 3*capacity)},
			upstream: upstream{work: about(20 * ms), workers: 4},
		}
		p := w.playOurs(t, overload.to)
		expectShare(t, "users served", p.servedTo(users, overload), p.madeBy(users, overload), 95)
		expectShare(t, "capacity used", p.workedFor(overload), 60*capacity, 90)
	})
}
