package outage

import (
	"math"
	"math/rand/v2"
	"time"
)

// The adaptive period.
const (
	first    = 200 * time.Millisecond // before jitter, which only lengthens it
	shortest = 100 * time.Millisecond
	longest  = 30 * time.Second
)

// jitter keeps processes that tripped together from probing together.
const jitter = 0.1

// Limits are the settings OpenTimeout and MaxOpenTimeout.
type Limits struct{ Base, Max time.Duration }

// Period returns the length of the present open period. retryAfter is the upstream's own wish, which is granted
// up to the longest period that the limits allow. usualRate is the successes a second before the outage, or 0.
func (o *Backoff) Period(l Limits, now time.Time, refused uint64, usualRate float64, retryAfter time.Duration) time.Duration {
	var aim float64
	switch {
	case l.Base > 0:
		aim, l.Max = math.Ldexp(float64(l.Base), min(o.Periods-1, 64)), max(l.Base, l.Max)
	case o.Periods <= 1:
		aim, l = float64(first), Limits{first, longest}
	default:
		aim, l = o.adaptive(now, refused, usualRate), Limits{shortest, longest}
	}
	return max(l.around(aim, now), min(retryAfter, l.Max))
}

// adaptive balances two costs. Each period ends in a probe that may be wasted, and the last one refuses, on
// average, half a period's calls after the upstream is back. If outages could be of any length, the sum would be
// least with a period of about 2·age/√refused. Real ones are mostly minutes at most, and a power of 0.6 suits that
// better; the simulation in bench/outagesim chose it. The 6 keeps the period from leaping when there is little
// traffic: it then adds about 1.3 times the age. Callers who wait are not refused, but lose as much, so the calls that
// would usually have been made count too.
func (o *Backoff) adaptive(now time.Time, refused uint64, usualRate float64) float64 {
	age := now.Sub(o.Began)
	return 3.8 * float64(age) / math.Pow(max(float64(refused-o.RefusedAtBegin), usualRate*age.Seconds())+6, 0.6)
}

// around returns a duration near aim and within the limits. The clock stands in for dice: no two processes read the
// same nanosecond, and in virtual time the same calls give the same periods.
func (l Limits) around(aim float64, now time.Time) time.Duration {
	aim = min(max(aim, float64(l.Base)), float64(l.Max))
	low := l.clamp(aim * (1 - jitter))
	high := l.clamp(aim * (1 + jitter))
	dice := rand.NewPCG(uint64(now.UnixNano()), 0)
	return low + time.Duration(dice.Uint64()%uint64(high-low+1))
}

// clamp compares before it converts, because d may be too large for a Duration.
func (l Limits) clamp(d float64) time.Duration {
	if d >= float64(l.Max) {
		return l.Max
	}
	return max(time.Duration(d), l.Base)
}
