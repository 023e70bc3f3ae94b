package tally

import (
	"sync"
	"sync/atomic"
	"testing"
)

// TestEveryCallIsFinalOrLate seals a tally under fire. Half the tallies are spread beforehand, since a
// collision cannot be arranged.
func TestEveryCallIsFinalOrLate(t *testing.T) {
	for round := range 200 {
		var tally Tally
		if round%2 == 0 {
			tally.spread()
		}
		var requests, successes, failures, ignored, rejected atomic.Uint64
		note := func(counter *atomic.Uint64, counted bool) {
			if counted {
				counter.Add(1)
			}
		}
		var wg sync.WaitGroup
		for g := range 4 {
			wg.Go(func() {
				for i := range 200 {
					note(&rejected, tally.Reject())
					shard := tally.Shard()
					if !shard.TryAdmit(7) {
						shard = tally.Admit()
					}
					if g == 0 && i == round {
						tally.Seal()
						tally.spread()
					}
					switch note(&requests, shard != nil); {
					case shard == nil:
					case i%7 == 0:
						note(&failures, tally.Fail(false, new(Counts)))
					case i%7 == 1:
						note(&ignored, tally.Ignore())
					default:
						note(&successes, tally.TrySucceed(shard) || tally.Succeed(shard))
					}
				}
			})
		}
		wg.Wait()
		got := tally.Counts()
		got.ConsecutiveSuccesses, got.ConsecutiveFailures = 0, 0
		want := Counts{Requests: requests.Load(), Successes: successes.Load(), Failures: failures.Load(), Ignored: ignored.Load(), Rejected: rejected.Load()}
		if got != want || tally.Admit() != nil || tally.Shard().TryAdmit(7) {
			t.Fatalf("round %d: the tally has %+v, and told its callers %+v", round, got, want)
		}
	}
}
