package health

import (
	"math"
	"time"
)

const (
	// memory is how long it takes what is usual to fade to about a third. It stretches to hold enoughSuccesses,
	// up to sparseMemory, so that one call a second is enough to know an upstream by.
	memory          = 10 * time.Second
	sparseMemory    = time.Minute
	enoughSuccesses = 40

	// A breaker is busy once it remembers this many successes, over this much time.
	busySuccesses = 20
	busyHistory   = time.Second
)

// A span is a length of time and the results in it. The counts are fractions once they have faded.
type span struct{ seconds, successes, failures float64 }

func (s span) plus(t span) span {
	return span{s.seconds + t.seconds, s.successes + t.successes, s.failures + t.failures}
}

// fade returns what is left, after age times the memory has passed, of something at its start and of something that was
// evenly spread over it.
func fade(age float64) (kept, weight float64) {
	if age < 0.01 { // close enough, and far cheaper
		return 1 - age, 1 - age/2
	}
	kept = math.Exp(-age)
	return kept, (1 - kept) / age
}

func (s span) times(k float64) span { return span{k * s.seconds, k * s.successes, k * s.failures} }

// usual is how the upstream does when it is not in trouble.
type usual struct {
	span
	latency time.Duration // the mean of the timed successes
	timed   float64       // how many of them that mean rests on
	lull    float64       // the longest recent pause in the successes, in seconds
}

func (u *usual) add(next span) {
	length := memory.Seconds()
	if idle := next.successes == 0 && next.seconds >= length; !idle {
		length = min(max(enoughSuccesses/u.rate(), length), sparseMemory.Seconds())
	}
	kept, weight := fade(next.seconds / length)
	u.timed *= kept
	u.lull = min(max(u.lull-next.seconds/100, next.seconds), memory.Seconds())
	if u.span = u.times(kept).plus(next.times(weight)); u.successes < 0.5 {
		u.span, u.lull = span{}, 0 // it has been idle, and idle time says nothing about the next burst
	}
}

func (u *usual) addLatency(took time.Duration) {
	u.timed++
	u.latency += time.Duration(float64(took-u.latency) / u.timed)
}

// busy reports whether enough is known to tell that successes have stopped.
func (u *usual) busy() bool {
	return u.successes >= busySuccesses && u.seconds >= busyHistory.Seconds()
}

// rate returns the successes a second.
func (u *usual) rate() float64 { return u.successes / max(u.seconds, 1e-3) }

// excessLull returns for how many seconds successes may pause because calls come in bursts. For calls that arrive at
// random it is 0.
func (u *usual) excessLull() float64 {
	return 2 * max(u.lull-maxMissed/u.rate(), 0)
}

// gap returns the time from one success to the next or, if they come in groups, from one group to the next. Among calls
// that arrive at random, the longest lull is about seven gaps.
func (u *usual) gap() time.Duration {
	return time.Duration(max(u.seconds/max(u.successes, 0.5), u.lull/7) * float64(time.Second))
}

// patience returns how long the upstream may go without answering before that is a sign of trouble.
func (u *usual) patience() time.Duration { return max(2*time.Second, 10*u.latency) }

// longWait returns how long a call must have waited for its caller's giving up to say something about the upstream.
func (u *usual) longWait() time.Duration {
	if u.latency == 0 {
		return time.Second
	}
	return max(time.Second/4, 4*u.latency)
}
