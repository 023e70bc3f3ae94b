package circuitbreaker

import (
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
	for _, s := range []state{cb.newReset(ReasonManual), cb.newForcedOpen(ReasonManual), cb.newHalfOpen(nil)} {
		cb.forceTransition(s)
		cb.Reset()
		_, fromExecute := s.execute(request{cb, cb.settings.Load(), func() (any, error) { panic("it ran") }})
		_, fromAdmit := s.admit(t.Context(), cb.settings.Load())
		if held := cb.slots.Held() + cb.probeSlots.Held(); fromExecute != stale || fromAdmit != stale || held != 0 {
			t.Errorf("%v answered %v and %v, and holds %d slots", s.getType(), fromExecute, fromAdmit, held)
		}
	}
}

// A canned state answers every request itself.
type canned struct{ state }

func (canned) execute(request) (reply, *RejectedError) { return reply{value: "from the state"}, nil }

func TestExecuteIsTheStatesToDecide(t *testing.T) {
	cb := MustNew(Settings{})
	var s state = canned{cb.state()}
	cb.current.Store(&s)
	if value, err := cb.Execute(func() (any, error) { return "from the function", nil }); value != "from the state" || err != nil {
		t.Errorf("got %v and %v", value, err)
	}
}
