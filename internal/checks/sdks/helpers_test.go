package sdks

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// A mock is a server that counts its requests. It speaks HTTP/2 to its own Client.
type mock struct {
	*httptest.Server
	requests atomic.Int64
}

func newMock(t *testing.T, h http.HandlerFunc) *mock {
	m := new(mock)
	m.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.requests.Add(1)
		h(w, r)
	}))
	m.EnableHTTP2 = true
	m.StartTLS()
	t.Cleanup(m.Close)
	return m
}

// manyCalls is more failures in a row than any default rule needs.
const manyCalls = 50

// wantOutage makes calls until cb opens. Then it checks that one more is refused once, and sends nothing.
func wantOutage(t *testing.T, cb *circuitbreaker.CircuitBreaker, m *mock, call func() error) {
	t.Helper()
	for i := 0; cb.Snapshot().Trips == 0; i++ {
		if err := call(); err == nil || i == manyCalls {
			t.Fatalf("call %d returned %v, and the breaker has %+v", i, err, cb.Counts())
		}
	}
	cb.Trip(time.Hour) // or on a slow machine the next call might be a probe
	sent, refused := m.requests.Load(), cb.Snapshot().Totals.Rejected
	err := call()
	sent, refused = m.requests.Load()-sent, cb.Snapshot().Totals.Rejected-refused
	if !errors.Is(err, circuitbreaker.ErrRejected) || sent != 0 || refused != 1 {
		t.Errorf("got %v, after %d requests and %d refusals", err, sent, refused)
	}
}

// wantCallersFault checks that a call that fails counts as the answer of a working upstream.
func wantCallersFault(t *testing.T, cb *circuitbreaker.CircuitBreaker, call func() error) {
	t.Helper()
	if err := call(); err == nil || cb.Snapshot().Totals != (circuitbreaker.Counts{Requests: 1, Successes: 1}) {
		t.Errorf("got %v, and the breaker has %+v", err, cb.Snapshot().Totals)
	}
}

func newGroup(t *testing.T, s circuitbreaker.Settings) *circuitbreaker.Group {
	group, err := circuitbreaker.NewGroup(s, 0)
	if err != nil {
		t.Fatal(err)
	}
	return group
}
