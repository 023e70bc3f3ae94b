package circuitbreaker

import (
	"context"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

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
