package health

import (
	"math"
	"time"
)

const (
	// memory is how long it takes the usual rate to fade to about a third. It stretches to hold enoughSuccesses, up to
	// longMemory, so that one call a second is enough to know an upstream by.
	memory          = 10 * time.Second
	longMemory      = time.Minute
	enoughSuccesses = 40

	// An upstream is known once there have been this many successes, over this much time. A unit test's never is.
	knownSuccesses = 20
	knownSpan      = time.Second

	// latencyCalls is how many successes the usual latency is the mean of.
	latencyCalls = 64
	// maxGap bounds the gap between successes that counts as usual. Beyond it the callers were idle.
	maxGap = 5 * time.Second
	// One call moves the typical deadline by a factor of deadlineDown or deadlineUp at most. So it settles where a third of
	// the callers allow less: where as many allow a second as a minute, it does not wander between the two.
	deadlineDown = 1.1
	deadlineUp   = 1.05
	// maxDeadline keeps the arithmetic on a deadline that is years away from overflowing.
	maxDeadline = time.Hour
)

// A span is a length of time and the results in it. The counts are fractions once they have faded.
type span struct{ seconds, successes, failures float64 }

func (s span) plus(t span) span {
	return span{s.seconds + t.seconds, s.successes + t.successes, s.failures + t.failures}
}

func (s span) times(k float64) span { return span{k * s.seconds, k * s.successes, k * s.failures} }

// A baseline is how the upstream and its callers do when there is no trouble.
type baseline struct {
	span
	latency   time.Duration // the mean of the latest timed successes
	deadline  time.Duration // what callers typically allow; 0 if that is not known
	gap       time.Duration // the longest recent time in which no call began, or none that succeeded
	learnedAt time.Duration // when the latest success ended
	timed     uint8         // how many successes the latency rests on
	known     bool
}

// add takes results that are no part of an outage.
func (b *baseline) add(next span) {
	next.seconds = min(next.seconds, maxGap.Seconds())
	length := min(max(enoughSuccesses/b.rate(), memory.Seconds()), longMemory.Seconds())
	b.span = b.times(math.Exp(-next.seconds / length)).plus(next)
	if b.successes >= knownSuccesses && b.seconds >= knownSpan.Seconds() {
		b.known = true
	}
}

// addSuccess takes a timed call that has succeeded, or begun to answer.
func (b *baseline) addSuccess(c Call) {
	b.learnedAt = c.Ended
	b.timed = min(b.timed+1, latencyCalls)
	b.latency += (c.took() - b.latency) / time.Duration(b.timed)

	if c.Allowed > 0 {
		b.addDeadline(time.Duration(c.Allowed))
	} else if b.deadline != 0 && c.took() > b.deadline {
		b.addDeadline(c.took()) // its caller allows that long at least
	}
}

func (b *baseline) addGap(gap time.Duration) {
	gap = min(gap, maxGap)
	faded := float64(b.gap) * (1 - float64(gap)/float64(longMemory))
	b.gap = max(time.Duration(faded), gap)
}

// addDeadline moves the typical deadline a step towards allowed. A caller who allows less than calls take has no say.
func (b *baseline) addDeadline(allowed time.Duration) {
	if allowed < b.latency {
		return
	}
	allowed = min(allowed, maxDeadline)
	if b.deadline != 0 {
		allowed = max(allowed, time.Duration(float64(b.deadline)/deadlineDown))
		allowed = min(allowed, time.Duration(float64(b.deadline)*deadlineUp))
	}
	b.deadline = allowed
}

// rate returns the successes a second.
func (b *baseline) rate() float64 { return b.successes / max(b.seconds, knownSpan.Seconds()) }

// failureShare returns the share of the results that fail.
func (b *baseline) failureShare() float64 { return b.failures / (b.successes + b.failures + 1) }

// load returns a number of calls in flight that the usual traffic rarely exceeds.
func (b *baseline) load() float64 {
	mean := b.rate() * b.latency.Seconds()
	return mean + math.Sqrt(mean) + 1
}
