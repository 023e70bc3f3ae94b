package tally

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"
)

type result struct {
	at     time.Time
	failed bool
}

func sum(results []result, keep func(result) bool) (r Results) {
	for _, x := range results {
		if keep(x) && x.failed {
			r.Failures++
		} else if keep(x) {
			r.Successes++
		}
	}
	return r
}

// feed gives a window random results, as a tally would, and calls check with all of them after each failure.
func feed(rng *rand.Rand, open func(Results) Window, gap time.Duration, check func([]result, Results)) {
	total := Results{Successes: rng.Uint64N(100), Failures: rng.Uint64N(100)}
	w, failing := open(total), rng.Float64()
	var all []result
	for range 500 {
		if time.Sleep(time.Duration(rng.ExpFloat64() * float64(gap))); rng.IntN(100) == 0 {
			time.Sleep(time.Duration(rng.IntN(200)) * gap)
			failing = rng.Float64()
		}
		if w.Due() {
			w.Advance(total)
		}
		if all = append(all, result{time.Now(), rng.Float64() < failing}); all[len(all)-1].failed {
			total.Failures++
			check(all, w.Failed(total))
		} else {
			total.Successes++
		}
	}
}

func TestLastCallsAgreesWithAList(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n := 1 + rng.IntN(1<<(seed%9))
		open := func(total Results) Window { return LastCalls(n, total) }
		feed(rng, open, 0, func(all []result, got Results) {
			if want := sum(all[max(0, len(all)-n):], func(result) bool { return true }); got != want {
				t.Fatalf("seed %d, last %d of %d: got %+v, want %+v", seed, n, len(all), got, want)
			}
		})
	}
}

func TestLastDurationAgreesWithAList(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			d := time.Duration(1+rng.IntN(20)) * time.Second
			open := func(total Results) Window { return LastDuration(d, total) }
			feed(rng, open, d>>(seed%8), func(all []result, got Results) {
				least := sum(all, func(r result) bool { return time.Since(r.at) <= d*98/100 })
				most := sum(all, func(r result) bool { return time.Since(r.at) < d })
				if got.Successes < least.Successes || got.Successes > most.Successes || got.Failures < least.Failures || got.Failures > most.Failures {
					t.Fatalf("seed %d: got %+v, want from %+v to %+v", seed, got, least, most)
				}
			})
		})
	}
}
