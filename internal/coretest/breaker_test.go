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
