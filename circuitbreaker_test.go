package circuitbreaker

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// TestTransitions is the state machine: where each event leads from each state. states_test.go has each state's policy.
func TestTransitions(t *testing.T) {
	const period = time.Minute
	call := func(result error) func(*CircuitBreaker) {
		return func(cb *CircuitBreaker) { _, _ = cb.Execute(func() (any, error) { return nil, result }) }
	}
	events := map[string]func(*CircuitBreaker){
		"success":     call(nil),
		"failure":     call(errors.New("down")),
		"period":      func(*CircuitBreaker) { time.Sleep(period) },
		"Trip":        func(cb *CircuitBreaker) { cb.Trip(period) },
		"Reset":       (*CircuitBreaker).Reset,
		"ForceOpen":   (*CircuitBreaker).ForceOpen,
		"ForceClosed": (*CircuitBreaker).ForceClosed,
	}
	type move struct {
		to  State
		why Reason
	}
	toClosed := move{StateClosed, ReasonManual}
	toOpen := move{StateOpen, ReasonManual}

	for name, from := range map[string]struct {
		reachedBy []string
		moves     map[string]move // any other event leaves the generation as it is
	}{
		"closed": {nil, map[string]move{
			"failure": {StateOpen, ReasonTripped},
			"Trip":    toOpen, "Reset": toClosed, "ForceOpen": toOpen, "ForceClosed": toClosed,
		}},
		"open": {[]string{"failure"}, map[string]move{
			"period": {StateHalfOpen, ReasonTimeout},
			"Reset":  toClosed, "ForceOpen": toOpen, "ForceClosed": toClosed,
		}},
		"half-open": {[]string{"failure", "period"}, map[string]move{
			"success": {StateClosed, ReasonRecovered},
			"failure": {StateOpen, ReasonProbeFailed},
			"Trip":    toOpen, "Reset": toClosed, "ForceOpen": toOpen, "ForceClosed": toClosed,
		}},
		"forced open":   {[]string{"ForceOpen"}, map[string]move{"Reset": toClosed, "ForceClosed": toClosed}},
		"forced closed": {[]string{"ForceClosed"}, map[string]move{"Reset": toClosed, "ForceOpen": toOpen}},
	} {
		for event, happen := range events {
			t.Run(name+"/"+event, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					cb := MustNew(Settings{ConsecutiveFailures: 1, OpenTimeout: period, MaxProbes: 1})
					for _, step := range from.reachedBy {
						events[step](cb)
					}
					want := cb.Snapshot().Generation
					happen(cb)
					got := cb.Snapshot().Generation

					if m, moves := from.moves[event]; moves {
						want = Generation{Number: want.Number + 1, State: m.to, Reason: m.why, Start: time.Now()}
					} else {
						want.Counts = got.Counts
					}
					if diff := cmp.Diff(want, got); diff != "" {
						t.Errorf("(-want +got):\n%s", diff)
					}
				})
			})
		}
	}
}

// An overtaken state is replaced at the moment when a caller has just found it current.
type overtaken struct {
	state
	cb *CircuitBreaker
}

func (s *overtaken) expire() bool {
	s.cb.transition(s, s.cb.newReset(ReasonRemote))
	return false
}

func TestControlRetriesWhenOvertaken(t *testing.T) {
	for name, open := range map[string]func(*CircuitBreaker){
		"Trip":      func(cb *CircuitBreaker) { cb.Trip(time.Hour) },
		"ForceOpen": (*CircuitBreaker).ForceOpen,
	} {
		cb := MustNew(Settings{})
		var s state = &overtaken{cb.state(), cb}
		cb.current.Store(&s)
		open(cb)
		if g := cb.Snapshot().Generation; g.State != StateOpen || g.Number != 3 {
			t.Errorf("%s left the breaker in %+v", name, g)
		}
		cb.Reset()
	}
}

// A state can end between the moment when a caller finds it current and the moment when it counts the call.
func TestEndedStateHandsOnTheCall(t *testing.T) {
	cb := MustNew(Settings{MaxConcurrent: 1})
	for _, s := range []state{cb.newReset(ReasonManual), cb.newForcedOpen(ReasonManual), cb.newHalfOpen(finding{}, 0)} {
		cb.transition(cb.state(), s)
		cb.Reset()
		_, _, refusal := s.execute(t.Context(), cb.settings.Load())
		if held := cb.slots.Held() + cb.probeSlots.Held(); refusal != stale || held != 0 {
			t.Errorf("%v answered %v, and holds %d slots", s.getType(), refusal, held)
		}
	}
}

// A canned state gives every call the same answer, and keeps their results.
type canned struct {
	state
	unheard
	refusal *RejectedError
	results []Outcome
}

func (s *canned) execute(context.Context, *Settings) (recorder, ticket, *RejectedError) {
	return s, ticket{}, s.refusal
}

func (s *canned) record(_ ticket, r result) Outcome {
	s.results = append(s.results, r.outcome)
	return r.outcome
}

func TestEveryEntryPointGetsTheStatesAnswer(t *testing.T) {
	for name, enter := range map[string]func(*CircuitBreaker) error{
		"Do": func(cb *CircuitBreaker) error {
			_, err := Do(t.Context(), cb, func(context.Context) (int, error) { return 0, nil })
			return err
		},
		"Run": func(cb *CircuitBreaker) error {
			return cb.Run(t.Context(), func(context.Context) error { return nil })
		},
		"Execute": func(cb *CircuitBreaker) error {
			_, err := cb.Execute(func() (any, error) { return nil, nil })
			return err
		},
		"Allow": func(cb *CircuitBreaker) error {
			p, err := cb.Allow(t.Context())
			if err == nil {
				p.Done(nil)
			}
			return err
		},
	} {
		cb := MustNew(Settings{})
		for range 10_000 { // so that the closed state would do nothing but count the next call
			_ = enter(cb)
		}
		stub := &canned{state: cb.state()}
		var s state = stub
		cb.current.Store(&s)
		if err := enter(cb); err != nil || len(stub.results) != 1 || stub.results[0] != Success {
			t.Errorf("%s: an admitted call returned %v, and the state heard %v", name, err, stub.results)
		}
		stub.refusal = &RejectedError{Name: "the state's own"}
		if err := enter(cb); err != error(stub.refusal) { //nolint:errorlint // it is that very value
			t.Errorf("%s: a refused call returned %v", name, err)
		}
	}
}
