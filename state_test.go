package circuitbreaker

import (
	"testing"
	"time"
)

// An overtaken state is replaced at the moment when a caller has just found it current.
type overtaken struct{ state }

func (s *overtaken) expire() bool {
	s.base().cb.transition(s, reset(ReasonRemote))
	return false
}

func TestControlRetriesWhenOvertaken(t *testing.T) {
	for name, open := range map[string]func(*CircuitBreaker){
		"Trip":      func(cb *CircuitBreaker) { cb.Trip(time.Hour) },
		"ForceOpen": (*CircuitBreaker).ForceOpen,
	} {
		cb := MustNew(Settings{})
		var s state = &overtaken{cb.state()}
		cb.current.Store(&s)
		open(cb)
		if g := cb.Snapshot().Generation; g.State != StateOpen || g.Number != 3 {
			t.Errorf("%s left the breaker in %+v", name, g)
		}
		cb.Reset()
	}
}
