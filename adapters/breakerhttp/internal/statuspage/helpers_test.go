package statuspage_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type settings = circuitbreaker.Settings

// patience is the limit for what should take moments.
const patience = 30 * time.Second

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newGroup(s settings) *circuitbreaker.Group { return must(circuitbreaker.NewGroup(s, 0)) }

func configure(cb *circuitbreaker.CircuitBreaker, s settings) { must(cb, cb.Configure(s)) }

func awaitHalfOpen(cb *circuitbreaker.CircuitBreaker) {
	for cb.State() != circuitbreaker.StateHalfOpen {
		time.Sleep(time.Millisecond)
	}
}

func record(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func serve(t *testing.T, h http.Handler) *httptest.Server {
	server := httptest.NewServer(h)
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}
