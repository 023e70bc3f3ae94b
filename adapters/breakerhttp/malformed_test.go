package breakerhttp_test

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestRequestThatNetHTTPWillNotSendIsIgnored(t *testing.T) {
	const both protocol = 0
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, c := range map[string]struct {
			rejectedBy protocol
			spoil      func(*http.Request)
		}{
			"header value":      {both, withHeader("X-User", "a\nb")},
			"header name":       {both, withHeader("X User", "a")},
			"trailer value":     {both, func(req *http.Request) { req.Trailer = http.Header{"X-Sum": {"a\nb"}} }},
			"method":            {both, func(req *http.Request) { req.Method = "NO GOOD" }},
			"scheme":            {both, func(req *http.Request) { req.URL.Scheme = "ftp" }},
			"no host":           {both, func(req *http.Request) { req.URL.Host = "" }},
			"trailer name":      {both, func(req *http.Request) { req.Trailer, req.ContentLength = http.Header{"Trailer": nil}, -1 }},
			"control character": {http1, func(req *http.Request) { req.URL.RawQuery = "q=a\nb" }},
			"length, no body":   {http1, func(req *http.Request) { req.Body = nil }},
			"Upgrade":           {http2, withHeader("Upgrade", "h2c")},
			"Connection":        {http2, withHeader("Connection", "X-User")},
			"Transfer-Encoding": {http2, withHeader("Transfer-Encoding", "gzip")},
			"Host":              {http2, func(req *http.Request) { req.Host = "a b" }},
			"path":              {http2, func(req *http.Request) { req.URL.Opaque = "no-slash" }},
		} {
			if c.rejectedBy != both && c.rejectedBy != p {
				continue
			}
			t.Run(name, func(t *testing.T) {
				r := p.rig(t, settings{}, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") })
				r.hideBase()
				r.transport().Key = func(*http.Request) string { return r.url }
				for range 2 { // HTTP/2 has a new connection for the first, and reuses it
					req := request(t.Context(), http.MethodPost, r.url, strings.NewReader("order"))
					c.spoil(req)
					_, err := r.Do(req)
					if outcome, _ := circuitbreaker.OutcomeOf(err); outcome != circuitbreaker.Ignored {
						t.Errorf("a breaker further out would count %v as a %v", err, outcome)
					}
				}
				wantTotals(t, r.cb, counts{Requests: 2, Ignored: 2})
			})
		}
	})
}

func TestHeadersOverTheUpstreamsLimitAreIgnored(t *testing.T) {
	r := rigFor(http2.serveWith(t, answering(200, ""), func(s *http.Server) { s.MaxHeaderBytes = 1000 }), settings{})
	r.offer(1, 0, nil) // the limit comes with the connection
	r.offer(1, 0, withHeader("Cookie", strings.Repeat("a", 10_000)))
	wantTotals(t, r.cb, counts{Requests: 2, Successes: 1, Ignored: 1})
}

// About once in 4,000 times, net/http reports only that it has closed the connection.
func TestCallersFaultsAreFoundBehindAClosedConnection(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*http.Request)
		want  counts
	}{
		"sound":           {func(*http.Request) {}, failure},
		"sound, streamed": {func(req *http.Request) { req.GetBody = nil }, failure},
		"sound, no copy": {func(req *http.Request) {
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(iotest.ErrReader(io.ErrClosedPipe)), nil }
		}, failure},
		"URL":           {func(req *http.Request) { req.URL.RawQuery = "q=a\nb" }, ignored},
		"URL, streamed": {func(req *http.Request) { req.URL.RawQuery, req.GetBody = "q=a\nb", nil }, ignored},
		"no body":       {func(req *http.Request) { req.Body = nil }, ignored},
		"too long":      {func(req *http.Request) { req.ContentLength = 2 }, ignored},
	} {
		t.Run(name, func(t *testing.T) {
			transport, cb := stubbed(settings{}, func(r *http.Request) (*http.Response, error) {
				_ = r.Write(io.Discard)
				return nil, &net.OpError{Op: "read", Net: "tcp", Err: net.ErrClosed}
			})
			req := request(t.Context(), http.MethodPost, stubURL, strings.NewReader("order"))
			c.spoil(req)
			if _, err := transport.RoundTrip(req); !errors.Is(err, net.ErrClosed) {
				t.Errorf("got %v", err)
			}
			wantTotals(t, cb, c.want)
		})
	}
}

func TestBaseThatReportsNothingFailsEvenWithARequestThatNetHTTPWouldReject(t *testing.T) {
	transport, cb := stubbed(settings{}, func(*http.Request) (*http.Response, error) { return nil, errors.New("down") })
	transport.Key = func(*http.Request) string { return stubURL }
	_, _ = transport.RoundTrip(request(t.Context(), http.MethodGet, "s3://bucket/key", nil))
	wantTotals(t, cb, failure)
}
