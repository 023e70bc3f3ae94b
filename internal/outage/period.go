package outage

import (
	"math"
	"math/rand/v2"
	"time"
)

// The adaptive period.
const (
	first    = 250 * time.Millisecond
	shortest = 100 * time.Millisecond
	longest  = 30 * time.Second
	patience = 1.4
)

// jitter keeps processes that tripped together from probing together.
const jitter = 0.2

// Limits are the settings OpenTimeout and MaxOpenTimeout.
type Limits struct{ Base, Max time.Duration }

// Period returns the length of the present open period. retryAfter is the upstream's own wish, which is granted
// up to the longest period that the limits allow.
func (o *Outage) Period(l Limits, now time.Time, refused uint64, retryAfter time.Duration) time.Duration {
	var aim float64
	if l.Base == 0 {
		aim, l = o.adaptive(now, refused), Limits{shortest, longest}
	} else {
		aim, l.Max = math.Ldexp(float64(l.Base), min(o.Periods-1, 64)), max(l.Base, l.Max)
	}
	return max(l.around(aim), min(retryAfter, l.Max))
}

// adaptive balances two costs. Each period ends in a probe that may be wasted, and the last one refuses, on
// average, half a period's calls after the upstream is back. For an outage of age t and r calls a second, their
// sum is least at a period near √(2t/r), which is √2·t/√(calls refused).
func (o *Outage) adaptive(now time.Time, refused uint64) float64 {
	if o.Periods <= 1 {
		return float64(first)
	}
	return patience * float64(now.Sub(o.Began)) / math.Sqrt(float64(refused-o.RefusedAtBegin+1))
}

// around returns a random duration near aim and within the limits.
func (l Limits) around(aim float64) time.Duration {
	aim = min(max(aim, float64(l.Base)), float64(l.Max))
	low, high := l.clamp(aim*(1-jitter)), l.clamp(aim*(1+jitter))
	return low + rand.N(high-low+1)
}

// clamp compares before it converts, because d may be too large for a Duration.
func (l Limits) clamp(d float64) time.Duration {
	if d >= float64(l.Max) {
		return l.Max
	}
	return max(time.Duration(d), l.Base)
}
