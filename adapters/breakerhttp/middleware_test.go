package breakerhttp_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func guarded(s settings, h http.HandlerFunc) (http.Handler, *circuitbreaker.CircuitBreaker) {
	cb := circuitbreaker.MustNew(s)
	return breakerhttp.Middleware(cb)(h), cb
}

// guarded returns a rig whose breaker is on the server's side.
func (p protocol) guarded(t *testing.T, s settings, h http.HandlerFunc) rig {
	handler, cb := guarded(s, h)
	server := p.serve(t, handler)
	return rig{server.Client(), server.URL, cb}
}

func record(h http.Handler, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func TestMiddlewareGoesByTheStatusThatIsSent(t *testing.T) {
	before500 := func(first func(http.ResponseWriter)) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			first(w)
			w.WriteHeader(http.StatusInternalServerError)
		}
	}
	copying := func(src io.Reader) http.HandlerFunc {
		return before500(func(w http.ResponseWriter) { _, _ = w.(io.ReaderFrom).ReadFrom(src) })
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, c := range map[string]struct {
			handler http.HandlerFunc
			code    int
			want    counts
		}{
			"nothing":         {func(http.ResponseWriter, *http.Request) {}, 200, success},
			"404":             {answering(404, ""), 404, success},
			"429":             {answering(429, ""), 429, success},
			"501":             {answering(501, ""), 501, success},
			"503":             {answering(503, "down"), 503, failure},
			"103 first":       {before500(func(w http.ResponseWriter) { w.WriteHeader(http.StatusEarlyHints) }), 500, failure},
			"Write first":     {before500(func(w http.ResponseWriter) { must(w.Write([]byte("a"))) }), 200, success},
			"string first":    {before500(func(w http.ResponseWriter) { must(io.WriteString(w, "a")) }), 200, success},
			"Flush first":     {before500(func(w http.ResponseWriter) { w.(http.Flusher).Flush() }), 200, success},
			"copy first":      {copying(strings.NewReader("a")), 200, success},
			"copy that fails": {copying(iotest.ErrReader(io.ErrClosedPipe)), 500, failure},
		} {
			t.Run(name, func(t *testing.T) {
				r := p.guarded(t, settings{}, c.handler)
				resp := must(r.get(t.Context()))
				if must(readAll(resp)); resp.StatusCode != c.code {
					t.Errorf("got %s", resp.Status)
				}
				awaitTotals(t, r.cb, c.want)
			})
		}
	})
}

func TestMiddlewareRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ran := 0
		h, cb := guarded(settings{Name: "secret name", ConsecutiveFailures: 1, OpenTimeout: 3 * time.Second},
			func(w http.ResponseWriter, _ *http.Request) {
				ran++
				http.Error(w, "secret cause", http.StatusInternalServerError)
			})
		wantRefusal := func(retryAfter string) {
			t.Helper()
			w := record(h, "/")
			if w.Code != 503 || w.Header().Get("Retry-After") != retryAfter || w.Body.String() != "Service Unavailable\n" || ran != 1 {
				t.Errorf("got %d %v %q after %d runs, want Retry-After %s", w.Code, w.Header(), w.Body, ran, retryAfter)
			}
		}
		record(h, "/")
		wantRefusal("3")
		time.Sleep(1900 * time.Millisecond)
		wantRefusal("2")
		time.Sleep(1099 * time.Millisecond)
		wantRefusal("1")
		cb.ForceOpen()
		wantRefusal("1")
	})
}

func TestMiddlewareLetsACrashTravelOn(t *testing.T) {
	for _, v := range []any{"boom", http.ErrAbortHandler, []int{1}} {
		h, cb := guarded(settings{Classify: func(error) circuitbreaker.Outcome { return circuitbreaker.Success }},
			func(w http.ResponseWriter, _ *http.Request) {
				begin(w)
				panic(v)
			})
		if got := panicOf(func() { record(h, "/") }); fmt.Sprint(got) != fmt.Sprint(v) {
			t.Errorf("recovered %v, want %v", got, v)
		}
		wantTotals(t, cb, failure)
	}
	h, cb := guarded(settings{}, func(http.ResponseWriter, *http.Request) { runtime.Goexit() })
	go record(h, "/")
	awaitTotals(t, cb, failure)
}

func TestMiddlewareIgnoresAClientThatLeavesUnanswered(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, then := range map[string]http.HandlerFunc{
			"nothing": func(http.ResponseWriter, *http.Request) {},
			"499":     answering(499, ""),
			"500":     answering(500, ""),
			"abort":   func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		} {
			t.Run(name, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				r := p.guarded(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
					cancel()
					hanging(w, r)
					then(w, r)
				})
				if _, err := r.get(ctx); !errors.Is(err, context.Canceled) {
					t.Errorf("got %v", err)
				}
				awaitTotals(t, r.cb, ignored)
			})
		}
	})
}

func TestMiddlewareStreamAsTheProbe(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.guarded(t, settings{}, streaming)
		halfOpen(t, r.cb)
		resp := must(r.get(t.Context()))
		wantState(t, r.cb, circuitbreaker.StateClosed)
		wantTotals(t, r.cb, inFlight)
		resp.Body.Close()
		awaitTotals(t, r.cb, success)
	})
}

func TestMiddlewareCallTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, cb := guarded(settings{CallTimeout: time.Second}, hanging)
		start := time.Now()
		if w := record(h, "/"); w.Code != http.StatusGatewayTimeout || time.Since(start) != time.Second {
			t.Errorf("got %d after %v", w.Code, time.Since(start))
		}
		synctest.Wait()
		wantTotals(t, cb, failure)
	})
}

func TestMiddlewareIgnoresAnInnerRefusal(t *testing.T) {
	inner, innerBreaker := guarded(settings{}, answering(200, ""))
	innerBreaker.ForceOpen()
	outer, cb := guarded(settings{}, inner.ServeHTTP)
	if w := record(outer, "/"); w.Code != http.StatusServiceUnavailable {
		t.Errorf("got %d", w.Code)
	}
	wantTotals(t, cb, ignored)
}

func TestCallsThatAProbeMakesThroughItsOwnBreakerJoinIt(t *testing.T) {
	t.Run("Middleware", func(t *testing.T) {
		inner, cb := guarded(settings{MaxProbes: 1}, answering(200, ""))
		halfOpen(t, cb)
		record(breakerhttp.Middleware(cb)(inner), "/")
		wantState(t, cb, circuitbreaker.StateClosed)
	})
	t.Run("Transport", func(t *testing.T) {
		r := http1.rig(t, settings{MaxProbes: 1}, answering(200, ""))
		r.Transport = &breakerhttp.Transport{Base: r.Transport, Breakers: r.transport().Breakers}
		halfOpen(t, r.cb)
		r.offer(1, 0, nil)
		wantState(t, r.cb, circuitbreaker.StateClosed)
	})
}

func TestMiddlewareTakesAContextThatCannotBeCompared(t *testing.T) {
	type odd struct {
		context.Context
		_ []int
	}
	h, cb := guarded(settings{}, answering(200, ""))
	h.ServeHTTP(httptest.NewRecorder(), request(odd{Context: t.Context()}, http.MethodGet, stubURL, nil))
	wantTotals(t, cb, success)
}

func TestMiddlewareKeepsTheWritersPowers(t *testing.T) {
	r := http1.guarded(t, settings{}, echoing)
	halfOpen(t, r.cb)
	resp := upgrade(t, r.Client, r.url)
	wantState(t, r.cb, circuitbreaker.StateClosed)
	wantEcho(t, resp)
	awaitTotals(t, r.cb, success)

	content := strings.Repeat("content ", 10_000)
	r = http2.guarded(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
		if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(patience)); err != nil {
			t.Error(err)
		}
		if _, _, err := w.(http.Hijacker).Hijack(); !errors.Is(err, http.ErrNotSupported) {
			t.Errorf("Hijack over HTTP/2: %v", err)
		}
		http.ServeContent(w, r, "a.txt", time.Time{}, strings.NewReader(content))
	})
	if got := must(readAll(must(r.get(t.Context())))); got != content {
		t.Errorf("got %d bytes of %d", len(got), len(content))
	}
}

func TestMiddlewareHandsBackWhatTheHandlerLeftInTheRequest(t *testing.T) {
	var form bytes.Buffer
	parts := multipart.NewWriter(&form)
	must(io.WriteString(must(parts.CreateFormFile("file", "a.txt")), "too large for memory"))
	parts.Close()

	temp, mux := t.TempDir(), http.NewServeMux()
	t.Setenv("TMPDIR", temp)
	mux.HandleFunc("POST /files", func(_ http.ResponseWriter, r *http.Request) {
		if err := r.ParseMultipartForm(1); err != nil {
			t.Error(err)
		}
	})
	h, _ := guarded(settings{}, mux.ServeHTTP)
	server := http1.serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(w, r)
		must(io.WriteString(w, r.Pattern))
	}))
	if route := must(readAll(must(server.Client().Post(server.URL+"/files", parts.FormDataContentType(), &form)))); route != "POST /files" {
		t.Errorf("outer middleware sees the route %q", route)
	}
	eventually(t, "the server to remove the file", func() bool { return len(must(os.ReadDir(temp))) == 0 })
}

func TestMiddlewareKeepsTheServersLimitOnAForm(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		const size = 11 << 20
		for limit, want := range map[int64]string{0: "http: POST too large", 50 << 20: "<nil>", 1 << 20: "http: request body too large"} {
			parsed := make(chan error, 1)
			h, _ := guarded(settings{}, func(_ http.ResponseWriter, r *http.Request) {
				err := r.ParseForm()
				if err == nil && len(r.PostForm.Get("a")) != size {
					t.Error("the form was cut short")
				}
				parsed <- err
			})
			if limit > 0 {
				h = http.MaxBytesHandler(h, limit)
			}
			server := p.serve(t, h)
			if resp, err := server.Client().PostForm(server.URL, url.Values{"a": {strings.Repeat("a", size)}}); err == nil {
				resp.Body.Close()
			}
			if err := <-parsed; fmt.Sprint(err) != want {
				t.Errorf("limit %d: got %v, want %s", limit, err, want)
			}
		}
	})
}

func TestMiddlewarePassesTrailersOn(t *testing.T) {
	for _, declaration := range []string{"", "Trailer: X-Sum\r\n"} {
		got := make(chan string, 1)
		r := http1.guarded(t, settings{}, readingThen(func(_ http.ResponseWriter, r *http.Request) { got <- r.Trailer.Get("X-Sum") }))
		conn := must(net.Dial("tcp", strings.TrimPrefix(r.url, "http://")))
		defer conn.Close()
		must(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n"+declaration+"\r\n1\r\na\r\n0\r\nX-Sum: 97\r\n\r\n"))
		if sum := <-got; sum != "97" {
			t.Errorf("with %q, the trailer is %q", declaration, sum)
		}
	}
}

func TestNilArgumentsAreNamedAtOnce(t *testing.T) {
	for name, fn := range map[string]func(){
		"Middleware":    func() { breakerhttp.Middleware(nil) },
		"StatusHandler": func() { breakerhttp.StatusHandler(nil) },
	} {
		if v := fmt.Sprint(panicOf(fn)); !strings.Contains(v, name) {
			t.Errorf("%s(nil) panicked with %q", name, v)
		}
	}
}
