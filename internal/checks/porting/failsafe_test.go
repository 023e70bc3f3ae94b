package porting

import (
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	failsafe "github.com/failsafe-go/failsafe-go/circuitbreaker"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestAgreesWithFailsafe(t *testing.T) {
	type settings = circuitbreaker.Settings
	builder := failsafe.NewBuilder[any]
	for name, c := range map[string]struct {
		theirs failsafe.Builder[any]
		ours   settings
	}{
		"defaults": {builder(), likeFailsafe},
		"WithFailureThreshold": {
			builder().WithFailureThreshold(3),
			settings{ConsecutiveFailures: 3, MaxProbes: 3, ProbeFailures: 3},
		},
		"WithFailureThresholdRatio": {
			builder().WithFailureThresholdRatio(3, 7),
			settings{WindowCalls: 7, ReadyToTrip: atLeast(3), MaxProbes: 7, ProbeFailures: 3, ProbeSuccesses: 5},
		},
		"WithFailureThresholdPeriod": {
			builder().WithFailureThresholdPeriod(3, 10*time.Second),
			settings{Window: 10 * time.Second, ReadyToTrip: atLeast(3), MaxProbes: 3, ProbeFailures: 3},
		},
		"WithSuccessThreshold": {
			builder().WithFailureThreshold(2).WithSuccessThreshold(3),
			settings{ConsecutiveFailures: 2, MaxProbes: 3, ProbeSuccesses: 3},
		},
		"WithSuccessThresholdRatio": {
			builder().WithFailureThreshold(2).WithSuccessThresholdRatio(2, 5),
			settings{ConsecutiveFailures: 2, MaxProbes: 5, ProbeSuccesses: 2, ProbeFailures: 4},
		},
	} {
		c.ours.OpenTimeout, c.ours.ProbeLease = likeFailsafe.OpenTimeout, forEver
		t.Run(name, func(t *testing.T) {
			var trips uint64
			for seed := range uint64(40) {
				synctest.Test(t, func(t *testing.T) {
					ours := circuitbreaker.MustNew(c.ours)
					compareWithFailsafe(t, seed, ours, c.theirs.Build())
					trips += ours.Snapshot().Trips
				})
			}
			if trips < 100 {
				t.Errorf("the schedules are too tame: %d trips", trips)
			}
		})
	}
}

func compareWithFailsafe(t *testing.T, seed uint64, ours *circuitbreaker.CircuitBreaker, theirs failsafe.CircuitBreaker[any]) {
	rng := rand.New(rand.NewPCG(seed, 0))
	var inFlight []func(error)
	for step := range 1000 {
		switch n := rng.IntN(10); {
		case n < 4:
			permit, err := ours.Allow(t.Context())
			if admitted := theirs.TryAcquirePermit(); admitted != (err == nil) {
				t.Fatalf("seed %d, step %d: ours says %v, and failsafe-go admits: %v", seed, step, err, admitted)
			}
			if err == nil {
				generation := ours.Snapshot().Generation.Number
				inFlight = append(inFlight, func(err error) {
					if ours.Snapshot().Generation.Number == generation { // failsafe-go would count it in the next state
						theirs.RecordError(err)
					}
					permit.Done(err)
				})
			}
		case n < 9 && len(inFlight) > 0:
			i := rng.IntN(len(inFlight))
			inFlight[i]([]error{nil, errDown}[rng.IntN(2)])
			inFlight = slices.Delete(inFlight, i, i+1)
		case n == 9:
			time.Sleep(20 * time.Second) // well past a window, as the two slide in different steps
		}
		want := theirs.State()
		if theirs.IsOpen() && theirs.RemainingDelay() == 0 {
			want = failsafe.HalfOpenState // at its next call
		}
		if got := ours.State(); got.String() != want.String() {
			t.Fatalf("seed %d, step %d: ours is %s, failsafe-go %s", seed, step, got, want)
		}
	}
}

// With a failure rate, failsafe-go waits for every probe and this library stops once the rest cannot matter.
func TestProbesOfAFailureRateEndAlike(t *testing.T) {
	const probes = 5
	for failing := range 1 << probes {
		synctest.Test(t, func(t *testing.T) {
			theirs := failsafe.NewBuilder[any]().WithFailureRateThreshold(0.3, probes, time.Minute).Build()
			ours := circuitbreaker.MustNew(circuitbreaker.Settings{
				FailureRate: 0.3, MinCalls: probes, Window: time.Minute, OpenTimeout: time.Minute,
				MaxProbes: probes, ProbeFailures: 2, ProbeSuccesses: 4,
			})
			for _, failing := range []int{0b11000, failing} { // the first round opens both
				var permits []*circuitbreaker.Permit
				for range probes {
					permit, err := ours.Allow(t.Context())
					if err != nil || !theirs.TryAcquirePermit() {
						t.Fatalf("a call was refused; ours says %v", err)
					}
					permits = append(permits, permit)
				}
				for i, permit := range permits {
					err := []error{nil, errDown}[failing>>i&1]
					permit.Done(err)
					theirs.RecordError(err)
				}
				if got, want := ours.State().String(), theirs.State().String(); got != want {
					t.Fatalf("after the failures %05b ours is %s, failsafe-go %s", failing, got, want)
				}
				time.Sleep(time.Minute)
			}
			if ours.Snapshot().Trips == 0 {
				t.Error("the first round opened neither")
			}
		})
	}
}
