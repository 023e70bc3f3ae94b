package porting

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	errDown = errors.New("down")
	errSkip = errors.New("skip")
)

// forEver is a ProbeLease that outlasts any test, as both peers wait for a probe without limit.
const forEver = 10_000 * time.Hour

// pair returns both breakers with matching settings. With no rule, gobreaker keeps its defaults.
func pair(probes int, rule func(requests, failures, streak uint64) bool) (*circuitbreaker.CircuitBreaker, *gobreaker.TwoStepCircuitBreaker[int]) {
	ours := likeGobreaker
	ours.ProbeLease = forEver
	ours.Classify = func(err error) circuitbreaker.Outcome {
		return map[error]circuitbreaker.Outcome{errNotFound: circuitbreaker.Success, errSkip: circuitbreaker.Ignored}[err]
	}
	theirs := gobreaker.Settings{
		IsSuccessful: func(err error) bool { return err == nil || errors.Is(err, errNotFound) },
		IsExcluded:   func(err error) bool { return errors.Is(err, errSkip) },
	}
	if probes > 1 {
		ours.MaxProbes, ours.ProbeSuccesses, theirs.MaxRequests = probes, probes, uint32(probes)
	}
	if rule != nil {
		ours.ConsecutiveFailures, ours.OpenTimeout, theirs.Timeout = 0, 30*time.Second, 30*time.Second
		ours.ReadyToTrip = func(c circuitbreaker.Counts) bool { return rule(c.Requests, c.Failures, c.ConsecutiveFailures) }
		theirs.ReadyToTrip = func(c gobreaker.Counts) bool {
			return rule(uint64(c.Requests), uint64(c.TotalFailures), uint64(c.ConsecutiveFailures))
		}
	}
	return circuitbreaker.MustNew(ours), gobreaker.NewTwoStepCircuitBreaker[int](theirs)
}

func TestAgreesWithGobreaker(t *testing.T) {
	rules := []func(requests, failures, streak uint64) bool{
		nil,
		func(_, _, streak uint64) bool { return streak >= 2 },
		func(requests, failures, _ uint64) bool { return requests >= 5 && 2*failures >= requests },
	}
	var trips uint64
	for seed := range uint64(90) {
		synctest.Test(t, func(t *testing.T) {
			rng, probes := rand.New(rand.NewPCG(seed, 0)), 1+int(seed/3%3)
			ours, theirs := pair(probes, rules[seed%3])
			var inFlight []func(error)
			for step := range 1000 {
				switch n := rng.IntN(10); {
				case n < 4:
					// The one difference: a probe that has succeeded frees our slot, and not gobreaker's.
					c := ours.Counts()
					if ours.State() == circuitbreaker.StateHalfOpen && c.Successes > 0 && c.Successes+c.InFlight() >= uint64(probes) {
						continue
					}
					permit, ourErr := ours.Allow(t.Context())
					done, theirErr := theirs.Allow()
					if (ourErr == nil) != (theirErr == nil) {
						t.Fatalf("seed %d, step %d: ours says %v, gobreaker %v", seed, step, ourErr, theirErr)
					}
					if ourErr == nil {
						inFlight = append(inFlight, func(err error) { permit.Done(err); done(err) })
					}
				case n < 8 && len(inFlight) > 0:
					i := rng.IntN(len(inFlight))
					inFlight[i]([]error{nil, errDown, errDown, errDown, errNotFound, errSkip}[rng.IntN(6)])
					inFlight = slices.Delete(inFlight, i, i+1)
				default:
					time.Sleep(time.Duration(rng.Int64N(int64(40 * time.Second))))
				}
				gotState, wantState, c, want := ours.State().String(), theirs.State().String(), ours.Counts(), theirs.Counts()
				got := gobreaker.Counts{
					Requests: uint32(c.Requests), TotalSuccesses: uint32(c.Successes), TotalFailures: uint32(c.Failures), TotalExclusions: uint32(c.Ignored),
					ConsecutiveSuccesses: uint32(c.ConsecutiveSuccesses), ConsecutiveFailures: uint32(c.ConsecutiveFailures),
				}
				if gotState != wantState || got != want {
					t.Fatalf("seed %d, step %d: ours is %s with %+v, gobreaker %s with %+v", seed, step, gotState, got, wantState, want)
				}
			}
			trips += ours.Snapshot().Trips
		})
	}
	if trips < 300 {
		t.Errorf("the schedules are too tame: %d trips", trips)
	}
}
