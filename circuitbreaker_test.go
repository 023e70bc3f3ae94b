package circuitbreaker_test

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

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.uber.org/goleak"

	. "github.com/circuitbreaker/circuitbreaker" //nolint:revive // the tests read as the manual does
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errDown     = errors.New("down")
	errNotFound = errors.New("not found")
	errSkip     = errors.New("skip")
)

func classify(err error) Outcome {
	return map[error]Outcome{errNotFound: Success, errSkip: Ignored}[err]
}

// A rig is a breaker under test, with a record of its transitions.
type rig struct {
	*CircuitBreaker
	t *testing.T

	mu     sync.Mutex
	events []Transition
}

func newRig(t *testing.T, s Settings) *rig {
	r := &rig{CircuitBreaker: MustNew(s), t: t}
	r.OnTransition(func(tr Transition) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events = append(r.events, tr)
	})
	return r
}

// bubble runs test on a new breaker in virtual time.
func bubble(t *testing.T, s Settings, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, s)) })
}

// sleep also lets the timers that are due finish their work.
func sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) heard() []Transition {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.events
}

func (r *rig) last() Transition { return r.heard()[len(r.heard())-1] }

func (r *rig) call(result error) error {
	return r.Run(context.Background(), func(context.Context) error { return result })
}

// calls makes n calls that must all run.
func (r *rig) calls(n int, result error) {
	r.t.Helper()
	for i := range n {
		if err := r.call(result); !errors.Is(err, result) {
			r.t.Fatalf("call %d of %d returned %v, want %v", i+1, n, err, result)
		}
	}
}

func (r *rig) allow() *Permit { r.t.Helper(); return r.allowCtx(context.Background()) }

func (r *rig) allowCtx(ctx context.Context) *Permit {
	r.t.Helper()
	p, err := r.Allow(ctx)
	if err != nil {
		r.t.Fatalf("refused: %v", err)
	}
	return p
}

// refused makes a call that must be refused, as kind.
func (r *rig) refused(kind error) { r.t.Helper(); _ = r.refusal(kind) }

func (r *rig) refusal(kind error) *RejectedError {
	r.t.Helper()
	err := r.Run(context.Background(), func(context.Context) error {
		r.t.Error("the call ran")
		return nil
	})
	var refusal *RejectedError
	if !errors.As(err, &refusal) || !errors.Is(err, kind) || errors.Is(err, ErrOpenState) == errors.Is(err, ErrMaxConcurrent) {
		r.t.Fatalf("got %v, want a refusal that is only %v", err, kind)
	}
	return refusal
}

func (r *rig) is(want State) {
	r.t.Helper()
	equal(r.t, r.State(), want)
}

func (r *rig) period() time.Duration { return time.Until(r.Snapshot().RetryAt) }

// halfOpen takes the breaker through an open period.
func (r *rig) halfOpen() {
	r.t.Helper()
	r.Trip(time.Second)
	sleep(time.Second)
	r.is(StateHalfOpen)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateErrors(), cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func between[T ~int | ~int64 | ~uint64 | ~float64](t *testing.T, got, low, high T) {
	t.Helper()
	if got < low || got > high {
		t.Fatalf("got %v, want %v to %v", got, low, high)
	}
}

func TestLifeCycle(t *testing.T) {
	bubble(t, Settings{ConsecutiveFailures: 20, OpenTimeout: 30 * time.Second}, func(_ *testing.T, r *rig) {
		r.is(StateClosed)
		r.calls(19, errDown)
		r.is(StateClosed)
		r.calls(1, errDown)
		r.is(StateOpen)
		sleep(10 * time.Second)
		r.is(StateOpen)
		sleep(20 * time.Second)
		r.is(StateHalfOpen)
		r.calls(1, nil)
		r.is(StateClosed)
		r.calls(20, errDown)
		r.is(StateOpen)
	})
}

func TestBreakersShareNothing(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		other := newRig(t, Settings{})
		r.calls(6, errDown)
		r.is(StateOpen)
		other.is(StateClosed)
		equal(t, other.Snapshot().Totals, Counts{})
		equal(t, len(other.heard()), 0)
	})
}

func TestSnapshotAndHistory(t *testing.T) {
	bubble(t, Settings{Name: "db", ConsecutiveFailures: 2, OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		born := time.Now()
		r.calls(3, nil)
		equal(t, r.Counts(), Counts{Requests: 3, Successes: 3, ConsecutiveSuccesses: 3})
		sleep(time.Second)
		r.calls(2, errDown)
		r.refused(ErrOpenState)
		equal(t, r.Snapshot(), Snapshot{
			Name:       "db",
			Generation: Generation{Number: 2, State: StateOpen, Reason: ReasonTripped, Start: time.Now(), Counts: Counts{Rejected: 1}},
			RetryAt:    time.Now().Add(time.Minute),
			Totals:     Counts{Requests: 5, Successes: 3, Failures: 2, Rejected: 1},
			Trips:      1,
		})
		want := []Generation{{
			Number: 1, State: StateClosed, Reason: ReasonNew, Start: born, End: time.Now(),
			Counts: Counts{Requests: 5, Successes: 3, Failures: 2, ConsecutiveFailures: 2},
		}}
		equal(t, r.History(), want)
		r.History()[0].Number = 99
		equal(t, r.History(), want)

		for range 40 {
			r.Reset()
		}
		history := r.History()
		equal(t, len(history), 32)
		for i, g := range history {
			equal(t, g.Number, uint64(10+i))
		}
	})
}

func TestCountsMethods(t *testing.T) {
	c := Counts{Requests: 10, Successes: 3, Failures: 1, Ignored: 2, Rejected: 50}
	equal(t, c.InFlight(), 4)
	equal(t, c.FailureRate(), 0.25)
	equal(t, Counts{}.FailureRate(), 0)
	equal(t, Counts{Failures: 1}.InFlight(), 0)
}

func TestNames(t *testing.T) {
	text, err := json.Marshal([]State{StateClosed, StateOpen, StateHalfOpen})
	equal(t, err, nil)
	equal(t, string(text), `["closed","open","half-open"]`)
	var states []State
	equal(t, json.Unmarshal([]byte(`["closed"," OPEN","Half-Open"]`), &states), nil)
	equal(t, states, []State{StateClosed, StateOpen, StateHalfOpen})
	if json.Unmarshal([]byte(`["ajar"]`), &states) == nil {
		t.Error("an unknown state was read")
	}
	equal(t, State(3).String(), "circuitbreaker.State(3)")
	equal(t, Failure.String()+Success.String()+Ignored.String()+Outcome(-1).String(), "failuresuccessignoredcircuitbreaker.Outcome(-1)")
}

func TestForceOpenHolds(t *testing.T) {
	bubble(t, Settings{OpenTimeout: time.Second}, func(t *testing.T, r *rig) {
		r.calls(6, errDown)
		r.ForceOpen()
		equal(t, []State{r.last().From, r.last().To}, []State{StateOpen, StateOpen})
		equal(t, r.last().Forced && r.Snapshot().Forced, true)
		r.ForceOpen()
		r.Trip(time.Millisecond)
		for range 10 {
			sleep(time.Second)
			equal(t, r.refusal(ErrOpenState).RetryAt, time.Time{})
		}
		equal(t, len(r.heard()), 2)
		equal(t, r.Snapshot().Trips, 1)
		r.Reset()
		r.calls(1, nil)
		equal(t, r.Snapshot().Forced, false)
	})
}

func TestForceClosedHolds(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		r.ForceOpen()
		r.ForceClosed()
		r.ForceClosed()
		r.Trip(time.Hour)
		r.calls(100, errDown)
		equal(t, r.Counts().Failures, 100)
		equal(t, len(r.heard()), 2)
		r.Reset()
		r.calls(6, errDown)
		r.is(StateOpen)
	})
}

func TestTrip(t *testing.T) {
	bubble(t, Settings{OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		r.Trip(10 * time.Second)
		equal(t, r.last().Reason, ReasonManual)
		r.Trip(time.Second)
		equal(t, r.period(), 10*time.Second)
		sleep(9500 * time.Millisecond)
		r.Trip(0)
		equal(t, r.refusal(ErrOpenState).RetryAt, time.Now().Add(time.Minute))
		sleep(time.Minute - 1)
		r.refused(ErrOpenState)
		equal(t, len(r.heard()), 1)
		sleep(1)
		equal(t, r.last().To, StateHalfOpen)

		r.Trip(-1)
		equal(t, r.period(), time.Minute)
		r.Trip(1<<63 - 1)
		sleep(1000 * time.Hour)
		r.is(StateOpen)
	})
}

func TestConfigure(t *testing.T) {
	bubble(t, Settings{Name: "db", ConsecutiveFailures: 10, OpenTimeout: time.Minute, Classify: classify}, func(t *testing.T, r *rig) {
		r.calls(2, errDown)
		running := r.allow()
		equal(t, r.Configure(Settings{Name: "other", ConsecutiveFailures: 3, OpenTimeout: time.Hour, MaxConcurrent: 1}), nil)
		equal(t, running.Done(errSkip), Ignored)
		equal(t, r.Name()+r.Settings().Name, "dbdb")
		equal(t, r.Settings().MaxProbes, 0)

		held := r.allow()
		r.refused(ErrMaxConcurrent)
		held.Done(errSkip)
		equal(t, r.last().Ended.Counts.ConsecutiveFailures, 3)

		equal(t, r.Configure(Settings{OpenTimeout: time.Second}), nil)
		equal(t, r.period(), time.Hour)
		if r.Configure(Settings{MaxProbes: -1}) == nil {
			t.Error("bad settings were taken")
		}
		equal(t, r.Settings().OpenTimeout, time.Second)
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
		variants[i].OpenTimeout, variants[i].Classify = 20*time.Microsecond, classify
	}
	cb := MustNew(variants[0])
	var requests, rejected, generation atomic.Uint64
	var outcomes [3]atomic.Uint64
	var wg sync.WaitGroup
	for seed := range uint64(32) {
		wg.Go(func() {
			rng, before := rand.New(rand.NewPCG(seed, 0)), Counts{}
			for n := 0; n < 1000 || generation.Load() < 5000; n++ {
				result := []error{nil, nil, errDown, errDown, errSkip}[rng.IntN(5)]
				work := func() error {
					requests.Add(1)
					outcomes[map[error]Outcome{nil: Success, errSkip: Ignored}[result]].Add(1)
					if rng.IntN(8) == 0 {
						runtime.Gosched()
					}
					return result
				}
				if err := entrances[rng.IntN(len(entrances))].call(context.Background(), cb, work); !errors.Is(err, result) {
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
	equal(t, cb.Snapshot().Totals, Counts{
		Requests: requests.Load(), Rejected: rejected.Load(),
		Successes: outcomes[Success].Load(), Failures: outcomes[Failure].Load(), Ignored: outcomes[Ignored].Load(),
	})

	equal(t, cb.Configure(Settings{MaxConcurrent: 1}), nil)
	r := &rig{CircuitBreaker: cb, t: t}
	r.allow() // no slot was lost or freed twice
	r.refused(ErrMaxConcurrent)
}

func TestDroppedBreakerIsCollected(t *testing.T) {
	for name, use := range map[string]func(*rig){
		"closed":             func(r *rig) { r.calls(3, errDown) },
		"forced open":        func(r *rig) { r.Trip(time.Hour); r.ForceOpen() },
		"reset while open":   func(r *rig) { r.Trip(time.Hour); r.Reset() },
		"open, period ended": func(r *rig) { r.Trip(time.Millisecond) },
		"probe never ends": func(r *rig) {
			_ = r.Configure(Settings{ProbeLease: time.Hour})
			for r.Trip(1); r.State() == StateOpen; {
				runtime.Gosched()
			}
			r.allow()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Settings{FailureRate: 0.5, CallTimeout: time.Hour})
			use(r)
			dropped := weak.Make(r.CircuitBreaker)
			for deadline := time.Now().Add(20 * time.Second); dropped.Value() != nil; runtime.GC() {
				if time.Now().After(deadline) {
					t.Fatal("the breaker is still alive")
				}
			}
		})
	}
}

func heapBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestIdleBreakerIsSmall(t *testing.T) {
	kept := make([]*CircuitBreaker, 10_000)
	before := heapBytes()
	for i := range kept {
		kept[i] = MustNew(Settings{})
		_, _ = kept[i].Execute(func() (any, error) { return nil, nil })
	}
	between(t, (heapBytes()-before)/int64(len(kept)), 1, 768)
	runtime.KeepAlive(kept)
	goleak.VerifyNone(t)
}
