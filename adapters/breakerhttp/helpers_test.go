package breakerhttp_test

import (
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	settings = circuitbreaker.Settings
	counts   = circuitbreaker.Counts
)

var (
	inFlight = counts{Requests: 1}
	success  = counts{Requests: 1, Successes: 1}
	failure  = counts{Requests: 1, Failures: 1}
	ignored  = counts{Requests: 1, Ignored: 1}
)

// patience is the limit for what should take moments.
const patience = 30 * time.Second

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func wantTotals(t *testing.T, cb *circuitbreaker.CircuitBreaker, want counts) {
	t.Helper()
	if got := cb.Snapshot().Totals; got != want {
		t.Errorf("totals are %+v, want %+v", got, want)
	}
}

// awaitTotals is wantTotals for calls that are settled on another goroutine.
func awaitTotals(t *testing.T, cb *circuitbreaker.CircuitBreaker, want counts) {
	t.Helper()
	eventually(t, "the calls to be settled", func() bool {
		c := cb.Snapshot().Totals
		return c.Requests >= want.Requests && c.InFlight() == 0
	})
	wantTotals(t, cb, want)
}

func wantState(t *testing.T, cb *circuitbreaker.CircuitBreaker, want circuitbreaker.State) {
	t.Helper()
	if got := cb.State(); got != want {
		t.Errorf("the breaker is %v, want %v", got, want)
	}
}

func halfOpen(t *testing.T, cb *circuitbreaker.CircuitBreaker) {
	t.Helper()
	cb.Trip(time.Nanosecond)
	eventually(t, "half-open", func() bool { return cb.State() == circuitbreaker.StateHalfOpen })
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newGroup(s settings) *circuitbreaker.Group { return must(circuitbreaker.NewGroup(s, 0)) }

func request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	return must(http.NewRequestWithContext(ctx, method, url, body))
}

func readAll(resp *http.Response) (string, error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

// A protocol is a version of HTTP.
type protocol int

const (
	http1 protocol = 1
	http2 protocol = 2
)

func eachProtocol(t *testing.T, test func(*testing.T, protocol)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, http1) })
	t.Run("HTTP2", func(t *testing.T) { test(t, http2) })
}

// serve starts a server on loopback, whose Client speaks p.
func (p protocol) serve(t *testing.T, h http.Handler) *httptest.Server {
	return p.serveWith(t, h, func(*http.Server) {})
}

func (p protocol) serveWith(t *testing.T, h http.Handler, configure func(*http.Server)) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	configure(server.Config)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if server.EnableHTTP2 = p == http2; server.EnableHTTP2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

// A rig is a server, and a client that reaches it through cb.
type rig struct {
	*http.Client
	url string
	cb  *circuitbreaker.CircuitBreaker
}

func (p protocol) rig(t *testing.T, s settings, h http.HandlerFunc) rig {
	return rigFor(p.serve(t, h), s)
}

func rigFor(server *httptest.Server, s settings) rig {
	group := newGroup(s)
	transport := &breakerhttp.Transport{Base: server.Client().Transport, Breakers: group}
	return rig{&http.Client{Transport: transport}, server.URL, group.Get(server.URL)}
}

func (r rig) get(ctx context.Context) (*http.Response, error) {
	return r.Do(request(ctx, http.MethodGet, r.url, nil))
}

func answering(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

func begin(w http.ResponseWriter) {
	_, _ = io.WriteString(w, "first")
	w.(http.Flusher).Flush()
}

func hanging(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body) // or an HTTP/1 server would not see the client go
	<-r.Context().Done()
}

// silent sends its headers, and nothing more.
func silent(w http.ResponseWriter, r *http.Request) {
	w.(http.Flusher).Flush()
	hanging(w, r)
}

func streaming(w http.ResponseWriter, r *http.Request) {
	begin(w)
	<-r.Context().Done()
}

func breakingOff(w http.ResponseWriter, _ *http.Request) {
	begin(w)
	panic(http.ErrAbortHandler)
}

// echoing upgrades the connection, and sends back what it gets until the client stops writing.
func echoing(w http.ResponseWriter, _ *http.Request) {
	conn, buffered, err := w.(http.Hijacker).Hijack()
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	_, _ = io.Copy(conn, buffered.Reader)
}

func upgrade(t *testing.T, client *http.Client, url string) *http.Response {
	req := request(t.Context(), http.MethodGet, url, nil)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	return must(client.Do(req))
}

func wantEcho(t *testing.T, resp *http.Response) {
	t.Helper()
	conn := resp.Body.(interface {
		io.Writer
		CloseWrite() error
	})
	must(io.WriteString(conn, "ping"))
	if err := conn.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if got, err := readAll(resp); got != "ping" || err != nil {
		t.Errorf("the echo is %q, %v", got, err)
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// stubbed returns a transport with one breaker, for the tests that need a fake clock or an odd Base.
func stubbed(s settings, base roundTripper) (*breakerhttp.Transport, *circuitbreaker.CircuitBreaker) {
	group := newGroup(s)
	return &breakerhttp.Transport{Base: base, Breakers: group}, group.Get(stubURL)
}

const stubURL = "https://api.example"

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

type closeCounter struct {
	io.Reader
	closed int
}

func (c *closeCounter) Close() error {
	c.closed++
	return nil
}

func panicOf(fn func()) (v any) {
	defer func() { v = recover() }()
	fn()
	return nil
}
