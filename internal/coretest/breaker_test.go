package coretest

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"go.uber.org/goleak"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestBreakersShareNothing(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		other := NewRig(t, Settings{})
		r.Calls(6, ErrDown)
		r.Is(StateOpen)
		other.Is(StateClosed)
		Equal(t, other.Snapshot().Totals, Counts{})
		Equal(t, len(other.Heard()), 0)
	})
}

func TestSnapshotAndHistory(t *testing.T) {
	Bubble(t, Settings{Name: "db", ConsecutiveFailures: 2, OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		born := time.Now()
		r.Calls(3, nil)
		Equal(t, r.Counts(), Counts{Requests: 3, Successes: 3, ConsecutiveSuccesses: 3})
		Sleep(time.Second)
		r.Calls(2, ErrDown)
		r.Refused(ErrOpenState)
		Equal(t, r.Snapshot(), Snapshot{
			Name:       "db",
			Generation: Generation{Number: 2, State: StateOpen, Reason: ReasonTripped, Start: time.Now(), Counts: Counts{Rejected: 1}},
			RetryAt:    time.Now().Add(time.Minute),
			Totals:     Counts{Requests: 5, Successes: 3, Failures: 2, Rejected: 1},
			Trips:      1,
			Recent:     Recent{Successes: 3, Failures: 2, Rejected: 1},
		})
		want := []Generation{{
			Number: 1, State: StateClosed, Reason: ReasonNew, Start: born, End: time.Now(),
			Counts: Counts{Requests: 5, Successes: 3, Failures: 2, ConsecutiveFailures: 2},
		}}
		Equal(t, r.History(), want)
		r.History()[0].Number = 99
		Equal(t, r.History(), want)

		for range 40 {
			r.Reset()
		}
		history := r.History()
		Equal(t, len(history), 32)
		for i, g := range history {
			Equal(t, g.Number, uint64(10+i))
		}
	})
}

func TestCountsMethods(t *testing.T) {
	c := Counts{Requests: 10, Successes: 3, Failures: 1, Ignored: 2, Rejected: 50}
	Equal(t, c.InFlight(), 4)
	Equal(t, c.FailureRate(), 0.25)
	Equal(t, Counts{}.FailureRate(), 0)
	Equal(t, Counts{Failures: 1}.InFlight(), 0)
}

func TestNames(t *testing.T) {
	text, err := json.Marshal([]State{StateClosed, StateOpen, StateHalfOpen})
	Equal(t, err, nil)
	Equal(t, string(text), `["closed","open","half-open"]`)
	var states []State
	Equal(t, json.Unmarshal([]byte(`["closed"," OPEN","Half-Open"]`), &states), nil)
	Equal(t, states, []State{StateClosed, StateOpen, StateHalfOpen})
	if json.Unmarshal([]byte(`["ajar"]`), &states) == nil {
		t.Error("an unknown state was read")
	}
	Equal(t, State(3).String(), "circuitbreaker.State(3)")
	Equal(t, Failure.String()+Success.String()+Ignored.String()+Outcome(-1).String(), "failuresuccessignoredcircuitbreaker.Outcome(-1)")
}

func TestForceOpenHolds(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Second}, func(t *testing.T, r *Rig) {
		r.Calls(6, ErrDown)
		r.ForceOpen()
		Equal(t, []State{r.Last().From, r.Last().To}, []State{StateOpen, StateOpen})
		Equal(t, r.Last().Forced && r.Snapshot().Forced, true)
		r.ForceOpen()
		r.Trip(time.Millisecond)
		for range 10 {
			Sleep(time.Second)
			Equal(t, r.Refusal(ErrOpenState).RetryAt, time.Time{})
		}
		Equal(t, len(r.Heard()), 2)
		Equal(t, r.Snapshot().Trips, 1)
		r.Reset()
		r.Calls(1, nil)
		Equal(t, r.Snapshot().Forced, false)
	})
}

func TestForceClosedHolds(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.ForceOpen()
		r.ForceClosed()
		r.ForceClosed()
		r.Trip(time.Hour)
		r.Calls(100, ErrDown)
		Equal(t, r.Counts().Failures, 100)
		Equal(t, len(r.Heard()), 2)
		r.Reset()
		r.Calls(6, ErrDown)
		r.Is(StateOpen)
	})
}

func TestTrip(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		r.Trip(10 * time.Second)
		Equal(t, r.Last().Reason, ReasonManual)
		r.Trip(time.Second)
		Equal(t, r.Period(), 10*time.Second)
		Sleep(9500 * time.Millisecond)
		r.Trip(0)
		Equal(t, r.Refusal(ErrOpenState).RetryAt, time.Now().Add(time.Minute))
		Sleep(time.Minute - 1)
		r.Refused(ErrOpenState)
		Equal(t, len(r.Heard()), 1)
		Sleep(1)
		Equal(t, r.Last().To, StateHalfOpen)

		r.Trip(-1)
		Equal(t, r.Period(), time.Minute)
		r.Trip(1<<63 - 1)
		Sleep(1000 * time.Hour)
		r.Is(StateOpen)
	})
}

func TestConfigure(t *testing.T) {
	Bubble(t, Settings{Name: "db", ConsecutiveFailures: 10, OpenTimeout: time.Minute, Classify: ByName}, func(t *testing.T, r *Rig) {
		r.Calls(2, ErrDown)
		running := r.Admit()
		Equal(t, r.Configure(Settings{Name: "other", ConsecutiveFailures: 3, OpenTimeout: time.Hour, MaxConcurrent: 1}), nil)
		Equal(t, running.Done(ErrSkip), Ignored)
		Equal(t, r.Name()+r.Settings().Name, "dbdb")
		Equal(t, r.Settings().MaxProbes, 0)

		held := r.Admit()
		r.Refused(ErrMaxConcurrent)
		held.Done(ErrSkip)
		Equal(t, r.Last().Ended.Counts.ConsecutiveFailures, 3)

		Equal(t, r.Configure(Settings{OpenTimeout: time.Second}), nil)
		Equal(t, r.Period(), time.Hour)
		if r.Configure(Settings{MaxProbes: -1}) == nil {
			t.Error("bad settings were taken")
		}
		Equal(t, r.Settings().OpenTimeout, time.Second)
	})
}

// TestTotalsAreExact has 32 callers race with each other, with the timer and with every control.
func TestTotalsAreExact(t *testing.T) {
	variants := []Settings{
		{ConsecutiveFailures: 2, MaxProbes: 2},
		{FailureRate: 0.3, MinCalls: 3, MaxConcurrent: 4, RampUp: 20 * time.Microsecond},
		{FailureRate: 0.3, WindowCalls: 4, SlowCall: time.Hour, CallTimeout: time.Hour},
	}
	for i := range variants {
		variants[i].OpenTimeout, variants[i].Classify = 20*time.Microsecond, ByName
	}
	cb := MustNew(variants[0])
	var requests, rejected, generation atomic.Uint64
	var outcomes [3]atomic.Uint64
	var wg sync.WaitGroup
	for seed := range uint64(32) {
		wg.Go(func() {
			rng, before := rand.New(rand.NewPCG(seed, 0)), Counts{}
			for n := 0; n < 1000 || generation.Load() < 5000; n++ {
				result := []error{nil, nil, ErrDown, ErrDown, ErrSkip}[rng.IntN(5)]
				work := func() error {
					requests.Add(1)
					outcomes[map[error]Outcome{nil: Success, ErrSkip: Ignored}[result]].Add(1)
					if rng.IntN(8) == 0 {
						runtime.Gosched()
					}
					return result
				}
				if err := Entrances[rng.IntN(len(Entrances))].Call(context.Background(), cb, work); !errors.Is(err, result) {
					rejected.Add(1)
				}
				switch rng.IntN(100) {
				case 0:
					cb.Reset()
				case 1:
					cb.Trip(0)
				case 2:
					_ = cb.Configure(variants[rng.IntN(len(variants))])
				case 3, 4:
					s := cb.Snapshot()
					now := s.Totals
					if now.Requests < before.Requests || now.Successes < before.Successes || now.Rejected < before.Rejected ||
						now.Successes+now.Failures+now.Ignored > now.Requests {
						t.Errorf("totals went from %+v to %+v", before, now)
					}
					before = now
					generation.Store(s.Generation.Number)
				}
			}
		})
	}
	wg.Wait()
	cb.Reset()
	Equal(t, cb.Snapshot().Totals, Counts{
		Requests: requests.Load(), Rejected: rejected.Load(),
		Successes: outcomes[Success].Load(), Failures: outcomes[Failure].Load(), Ignored: outcomes[Ignored].Load(),
	})

	Equal(t, cb.Configure(Settings{MaxConcurrent: 1}), nil)
	r := &Rig{CircuitBreaker: cb, T: t}
	r.Admit() // no slot was lost or freed twice
	r.Refused(ErrMaxConcurrent)
}

func TestDroppedBreakerIsCollected(t *testing.T) {
	for name, use := range map[string]func(*Rig){
		"closed":             func(r *Rig) { r.Calls(3, ErrDown) },
		"forced open":        func(r *Rig) { r.Trip(time.Hour); r.ForceOpen() },
		"reset while open":   func(r *Rig) { r.Trip(time.Hour); r.Reset() },
		"open, period ended": func(r *Rig) { r.Trip(time.Millisecond) },
		"probe never ends": func(r *Rig) {
			_ = r.Configure(Settings{ProbeLease: time.Hour})
			r.Trip(time.Millisecond)
			Sleep(time.Second)
			r.Admit()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := NewRig(t, Settings{FailureRate: 0.5, CallTimeout: time.Hour})
				use(r)
				dropped := weak.Make(r.CircuitBreaker)
				Sleep(20 * time.Second)
				runtime.GC()
				if dropped.Value() != nil {
					t.Error("the breaker is still alive")
				}
			})
		})
	}
}

func TestIdleBreakerIsSmall(t *testing.T) {
	kept := make([]*CircuitBreaker, 10_000)
	before := HeapBytes()
	for i := range kept {
		kept[i] = MustNew(Settings{})
		_, _ = kept[i].Execute(func() (any, error) { return nil, nil })
	}
	Between(t, (HeapBytes()-before)/int64(len(kept)), 1, 1023)
	runtime.KeepAlive(kept)
	goleak.VerifyNone(t)
}
