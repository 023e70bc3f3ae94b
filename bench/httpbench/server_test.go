package httpbench

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

// sink is a ResponseWriter that only counts.
type sink struct {
	header  http.Header
	written int
}

func (s *sink) Header() http.Header { return s.header }
func (s *sink) WriteHeader(int)     {}

func (s *sink) Write(p []byte) (int, error) {
	s.written += len(p)
	return len(p), nil
}

func timeHandler(b *testing.B, h http.Handler, target string) {
	w, req := &sink{header: http.Header{}}, httptest.NewRequestWithContext(b.Context(), http.MethodGet, target, nil)
	b.ReportAllocs()
	for b.Loop() {
		clear(w.header)
		h.ServeHTTP(w, req)
	}
	b.ReportMetric(float64(w.written)/float64(b.N), "sent-B/op")
}

// BenchmarkMiddleware favours failsafehttp, whose handler does not look at the status.
func BenchmarkMiddleware(b *testing.B) {
	body := []byte(payload)
	bare := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
	b.Run("via=bare", func(b *testing.B) { timeHandler(b, bare, "/") })
	b.Run("via=breakerhttp", func(b *testing.B) {
		timeHandler(b, breakerhttp.Middleware(circuitbreaker.MustNew(circuitbreaker.Settings{}))(bare), "/")
	})
	b.Run("via=failsafehttp", func(b *testing.B) { timeHandler(b, failsafehttp.NewHandler(bare, peerPolicy()), "/") })
}

// BenchmarkStatus times the whole JSON, and one refresh of the page. Every tenth breaker has had four outages, and
// every hundredth is open.
func BenchmarkStatus(b *testing.B) {
	for _, n := range []int{1_000, 10_000} {
		group, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, n)
		if err != nil {
			b.Fatal(err)
		}
		for i := range n {
			cb := group.Get(fmt.Sprintf("https://host-%d.example", i))
			for outages := 0; i%10 == 0 && outages < 4; outages++ {
				cb.Trip(time.Hour)
				cb.Reset()
			}
			if i%100 == 0 {
				cb.Trip(time.Hour)
			}
		}
		h := breakerhttp.StatusHandler(group.All())
		b.Run(fmt.Sprintf("list=all/breakers=%d", n), func(b *testing.B) { timeHandler(b, h, "/") })
		b.Run(fmt.Sprintf("list=page/breakers=%d", n), func(b *testing.B) { timeHandler(b, h, "/?limit=100&sort=concern") })
	}
}
