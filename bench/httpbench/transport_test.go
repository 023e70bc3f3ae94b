package httpbench

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	fsbreaker "github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"

	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

const payload = `{"price":1200}`

// stub answers 200 with a short body, in one allocation.
type stub struct{}

type answer struct {
	resp http.Response
	strings.Reader
}

func (*answer) Close() error { return nil }

func (stub) RoundTrip(req *http.Request) (*http.Response, error) {
	a := new(answer)
	a.Reset(payload)
	a.resp.StatusCode, a.resp.ContentLength, a.resp.Body, a.resp.Request = http.StatusOK, int64(len(payload)), a, req
	return &a.resp, nil
}

// peerPolicy is a breaker that, like ours, counts a 5xx as a failure. It is one for all hosts, so it has no key to
// look up.
func peerPolicy() fsbreaker.CircuitBreaker[*http.Response] {
	return fsbreaker.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp != nil && resp.StatusCode >= 500 }).
		WithFailureThreshold(6).
		Build()
}

var transports = []struct {
	name string
	make func(base http.RoundTripper) http.RoundTripper
}{
	{"bare", func(base http.RoundTripper) http.RoundTripper { return base }},
	{"breakerhttp", func(base http.RoundTripper) http.RoundTripper { return &breakerhttp.Transport{Base: base} }},
	{"failsafehttp", func(base http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base, peerPolicy())
	}},
}

func newRequest(ctx context.Context, b *testing.B) *http.Request {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://prices.eu-west-1.api.example/items/7", nil)
	if err != nil {
		b.Fatal(err)
	}
	return req
}

// fetch makes a round trip, reads the body to its end and closes it.
func fetch(b *testing.B, rt http.RoundTripper, req *http.Request, buf []byte) {
	resp, err := rt.RoundTrip(req)
	if err != nil {
		b.Error(err)
		return
	}
	if n, err := io.ReadFull(resp.Body, buf); n != len(payload) {
		b.Errorf("read %d bytes: %v", n, err)
	}
	resp.Body.Close()
}

// BenchmarkTransport: what a transport adds is its time less that of "bare".
func BenchmarkTransport(b *testing.B) {
	deadline, cancel := context.WithTimeout(b.Context(), time.Hour)
	defer cancel()
	for _, c := range []struct {
		name string
		ctx  context.Context
	}{{"background", context.Background()}, {"cancellable", b.Context()}, {"deadline", deadline}} {
		for _, t := range transports {
			b.Run("context="+c.name+"/via="+t.name, func(b *testing.B) {
				rt, req, buf := t.make(stub{}), newRequest(c.ctx, b), make([]byte, 64)
				b.ReportAllocs()
				for b.Loop() {
					fetch(b, rt, req, buf)
				}
			})
		}
	}
}

// BenchmarkTransportStandardBase has an http.Transport that hands its requests to the stub. Such a base is known to have
// no queue, as the default one is, so its requests are neither copied nor traced.
func BenchmarkTransportStandardBase(b *testing.B) {
	for _, t := range transports {
		b.Run("via="+t.name, func(b *testing.B) {
			base := new(http.Transport)
			base.RegisterProtocol("stub", stub{})
			rt, req, buf := t.make(base), newRequest(b.Context(), b), make([]byte, 64)
			req.URL.Scheme = "stub"
			b.ReportAllocs()
			for b.Loop() {
				fetch(b, rt, req, buf)
			}
		})
	}
}

func BenchmarkTransportParallel(b *testing.B) {
	for _, t := range transports {
		b.Run("via="+t.name, func(b *testing.B) {
			rt := t.make(stub{})
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				req, buf := newRequest(ctx, b), make([]byte, 64)
				for pb.Next() {
					fetch(b, rt, req, buf)
				}
			})
		})
	}
}

// BenchmarkTransportLoopback makes real requests, also through a base that may queue, for which net/http calls a trace's
// hooks.
func BenchmarkTransportLoopback(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, payload) }))
	defer server.Close()
	for _, limit := range []int{0, 100} {
		for _, t := range transports {
			b.Run(fmt.Sprintf("MaxConnsPerHost=%d/via=%s", limit, t.name), func(b *testing.B) {
				base := &http.Transport{MaxConnsPerHost: limit}
				defer base.CloseIdleConnections()
				rt, req, buf := t.make(base), newRequest(b.Context(), b), make([]byte, 64)
				req.URL.Scheme, req.URL.Host = "http", server.Listener.Addr().String()
				b.ReportAllocs()
				for b.Loop() {
					fetch(b, rt, req, buf)
				}
			})
		}
	}
}
