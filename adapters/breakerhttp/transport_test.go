package breakerhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func TestStatusDecidesAndTheCallerGetsTheResponse(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for code, want := range map[int]counts{
			200: success, 400: success, 404: success, 501: success,
			429: failure, 500: failure, 502: failure, 503: failure, 599: failure,
		} {
			t.Run(strconv.Itoa(code), func(t *testing.T) {
				r := p.rig(t, settings{}, answering(code, "the body"))
				resp := must(r.get(t.Context()))
				body, err := readAll(resp)
				if resp.StatusCode != code || resp.ProtoMajor != int(p) || body != "the body" || err != nil {
					t.Errorf("got %s %s, %q, %v", resp.Proto, resp.Status, body, err)
				}
				wantTotals(t, r.cb, want)
			})
		}
	})
}

func TestZeroValueTripsForOneUpstreamOnly(t *testing.T) {
	bad, good := http1.serve(t, answering(500, "")), http1.serve(t, answering(200, ""))
	client := &http.Client{Transport: &breakerhttp.Transport{}}
	defer client.CloseIdleConnections()
	for range 6 {
		must(client.Get(bad.URL)).Body.Close()
	}
	eventually(t, "a refusal", func() bool { // on a slow machine the next call may be a probe
		_, err := client.Get(bad.URL)
		return errors.Is(err, circuitbreaker.ErrOpenState)
	})
	if _, err := client.Get(good.URL); err != nil {
		t.Error(err)
	}
}

func TestNotFoundAsTheProbeCloses(t *testing.T) {
	r := http1.rig(t, settings{}, answering(404, "no such thing"))
	halfOpen(t, r.cb)
	defer must(r.get(t.Context())).Body.Close()
	wantState(t, r.cb, circuitbreaker.StateClosed)
}

func TestRefusedRequestIsNotSentAndItsBodyIsClosed(t *testing.T) {
	done, cancel := context.WithCancel(t.Context())
	cancel()
	for want, ctx := range map[error]context.Context{circuitbreaker.ErrOpenState: t.Context(), context.Canceled: done} {
		r := http1.rig(t, settings{}, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") })
		r.cb.ForceOpen()
		body := &closeCounter{Reader: strings.NewReader("order")}
		if _, err := r.Do(request(ctx, http.MethodPost, r.url, body)); !errors.Is(err, want) || body.closed != 1 {
			t.Errorf("got %v and %d closes, want %v and 1", err, body.closed, want)
		}
	}
}

func TestDefaultKey(t *testing.T) {
	for address, want := range map[string]string{
		"https://API.example:443/a?b":   "https://api.example",
		"https://api.example":           "https://api.example",
		"HTTPS://ann:pw@api.example:/":  "https://api.example",
		"http://api.example:80":         "http://api.example",
		"http://api.example:443":        "http://api.example:443",
		"https://api.example:80":        "https://api.example:80",
		"https://api.example:8443":      "https://api.example:8443",
		"http://[2001:DB8::80]":         "http://[2001:db8::80]",
		"http://[2001:db8::80]:80/path": "http://[2001:db8::80]",
	} {
		transport, _ := stubbed(settings{}, func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK}, nil
		})
		must(transport.RoundTrip(request(t.Context(), http.MethodGet, address, nil)))
		if got := transport.Breakers.Get(want).Snapshot().Totals; got != success {
			t.Errorf("%s did not go through the breaker %s", address, want)
		}
	}
}

func TestManyOriginsKeepTheirOwnBreakers(t *testing.T) {
	transport, _ := stubbed(settings{}, func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK}, nil
	})
	for round := range uint64(2) {
		for i := range 400 {
			origin := fmt.Sprintf("%s://host-%d.example", []string{"http", "https"}[i%2], i/2)
			must(transport.RoundTrip(request(t.Context(), http.MethodGet, origin, nil)))
			wantTotals(t, transport.Breakers.Get(origin), counts{Requests: round + 1, Successes: round + 1})
		}
	}
}

func TestOwnKeyAndIsFailure(t *testing.T) {
	r := http1.rig(t, settings{}, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(must(strconv.Atoi(r.URL.Path[1:])))
	})
	transport := r.transport()
	transport.Key = func(r *http.Request) string { return r.URL.Path }
	transport.IsFailure = func(resp *http.Response) bool { return resp.StatusCode == http.StatusForbidden }
	for path, want := range map[string]counts{"/403": failure, "/500": success} {
		must(r.Get(r.url + path)).Body.Close()
		wantTotals(t, transport.Breakers.Get(path), want)
	}
}

func TestClassifySeesTheStatus(t *testing.T) {
	var heard error
	r := http1.rig(t, settings{Classify: func(err error) circuitbreaker.Outcome {
		heard = err
		return circuitbreaker.Ignored
	}}, answering(429, ""))
	must(r.get(t.Context())).Body.Close()
	var status *breakerhttp.StatusError
	if !errors.As(heard, &status) || status.StatusCode != http.StatusTooManyRequests || heard.Error() != "HTTP 429 Too Many Requests" {
		t.Errorf("Classify heard %v", heard)
	}
	wantTotals(t, r.cb, ignored)
}

func TestEachRedirectIsACall(t *testing.T) {
	target := http1.serve(t, answering(500, "down"))
	r := http1.rig(t, settings{}, http.RedirectHandler(target.URL, http.StatusFound).ServeHTTP)
	must(r.get(t.Context())).Body.Close()
	wantTotals(t, r.cb, success)
	wantTotals(t, r.transport().Breakers.Get(target.URL), failure)
}

func TestRetryAfterFromARealServer(t *testing.T) {
	r := http1.rig(t, settings{ConsecutiveFailures: 1}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "25")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	must(r.get(t.Context())).Body.Close()
	if s := r.cb.Snapshot(); s.RetryAt.Sub(s.Generation.Start) != 25*time.Second {
		t.Errorf("open from %v to %v, want 25 s", s.Generation.Start, s.RetryAt)
	}
}

func TestRetryAfterForms(t *testing.T) {
	const usual, longest = 0, 30 * time.Second
	for _, c := range []struct {
		retryAfter, date string
		want             time.Duration
	}{
		{" 7 ", "", 7 * time.Second},
		{"86400", "", longest},
		{"99999999999999999999999", "", longest},
		{"Sat, 01 Jan 2000 00:00:09 GMT", "", 9 * time.Second}, // a bubble's clock starts at that midnight
		{"Sat, 01 Jan 2000 01:00:09 GMT", "Sat, 01 Jan 2000 01:00:00 GMT", 9 * time.Second},
		{"Fri, 31 Dec 9999 00:00:00 GMT", "", longest},
		{"Fri, 31 Dec 1999 00:00:00 GMT", "", usual},
		{"-5", "", usual},
		{"soon", "", usual},
	} {
		synctest.Test(t, func(t *testing.T) {
			transport, cb := stubbed(settings{ConsecutiveFailures: 1}, func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {c.retryAfter}, "Date": {c.date}}}, nil
			})
			must(transport.RoundTrip(request(t.Context(), http.MethodGet, stubURL, nil)))
			if got := time.Until(cb.Snapshot().RetryAt); got != c.want && (c.want != usual || got > time.Second) {
				t.Errorf("%+v: open for %v", c, got)
			}
		})
	}
}

func TestConnectionThatDropsIsAFailure(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.rig(t, settings{}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		if _, err := r.get(t.Context()); err == nil {
			t.Error("no error")
		}
		wantTotals(t, r.cb, failure)
	})
}

func TestTimeoutsAreFailures(t *testing.T) {
	const limit = 250 * time.Millisecond
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		t.Parallel()
		for when, handler := range map[string]http.HandlerFunc{"headers": hanging, "body": streaming} {
			for name, c := range map[string]struct{ client, call, context time.Duration }{
				"Client.Timeout": {client: limit, context: patience},
				"CallTimeout":    {call: limit, context: patience},
				"deadline":       {call: patience, context: limit},
			} {
				t.Run(name+"/"+when, func(t *testing.T) {
					r := p.rig(t, settings{CallTimeout: c.call}, handler)
					r.Timeout = c.client
					ctx, cancel := context.WithTimeout(t.Context(), c.context)
					defer cancel()
					resp, err := r.get(ctx)
					if err == nil {
						_, err = readAll(resp)
					}
					if timeout, ok := err.(interface{ Timeout() bool }); !ok || !timeout.Timeout() {
						t.Errorf("got %v, want a timeout", err)
					}
					awaitTotals(t, r.cb, failure)
				})
			}
		}
	})
}

func TestCancelBeforeTheAnswerIsIgnored(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		ctx, cancel := context.WithCancelCause(t.Context())
		r := p.rig(t, settings{CallTimeout: patience}, func(w http.ResponseWriter, r *http.Request) {
			cancel(errors.New("the user pressed Escape"))
			hanging(w, r)
		})
		if _, err := r.get(ctx); err == nil {
			t.Error("no error")
		}
		wantTotals(t, r.cb, ignored)
	})
}

func TestRequestIsLeftAlone(t *testing.T) {
	r := http1.rig(t, settings{CallTimeout: patience}, func(w http.ResponseWriter, r *http.Request) {
		must(w.Write(must(io.ReadAll(r.Body))))
	})
	body := &closeCounter{Reader: strings.NewReader("order")}
	req := request(t.Context(), http.MethodPost, r.url, body)
	resp := must(r.Transport.RoundTrip(req))
	if got := must(readAll(resp)); got != "order" {
		t.Errorf("the server got %q", got)
	}
	if req.Body != body || req.Context() != t.Context() || resp.Request != req {
		t.Error("the request was changed, or the response names another")
	}
}

func TestOddBases(t *testing.T) {
	req := request(t.Context(), http.MethodGet, stubURL, nil)
	t.Run("panic", func(t *testing.T) {
		transport, cb := stubbed(settings{}, func(*http.Request) (*http.Response, error) { panic("boom") })
		if v := panicOf(func() { _, _ = transport.RoundTrip(req) }); v != "boom" {
			t.Errorf("recovered %v", v)
		}
		wantTotals(t, cb, failure)
	})
	t.Run("panic in IsFailure", func(t *testing.T) {
		body := new(closeCounter)
		transport, cb := stubbed(settings{}, func(*http.Request) (*http.Response, error) { return &http.Response{Body: body}, nil })
		transport.IsFailure = func(*http.Response) bool { panic("boom") }
		if v := panicOf(func() { _, _ = transport.RoundTrip(req) }); v != "boom" || body.closed != 1 {
			t.Errorf("recovered %v, with %d closes", v, body.closed)
		}
		wantTotals(t, cb, failure)
	})
	t.Run("nothing", func(t *testing.T) {
		transport, cb := stubbed(settings{}, func(*http.Request) (*http.Response, error) { return nil, nil })
		if _, err := (&http.Client{Transport: transport}).Do(req); err == nil {
			t.Error("no error")
		}
		wantTotals(t, cb, failure)
	})
	t.Run("typed nil", func(t *testing.T) {
		for _, hooks := range []func(*httptrace.ClientTrace){
			func(*httptrace.ClientTrace) {},
			func(trace *httptrace.ClientTrace) { trace.GotConn(httptrace.GotConnInfo{}) },
		} {
			transport, cb := stubbed(settings{}, func(r *http.Request) (*http.Response, error) {
				hooks(httptrace.ContextClientTrace(r.Context()))
				return nil, (*fs.PathError)(nil)
			})
			_, _ = transport.RoundTrip(req)
			wantTotals(t, cb, failure)
		}
	})
	t.Run("inner refusal", func(t *testing.T) {
		inner, innerBreaker := stubbed(settings{}, nil)
		innerBreaker.ForceOpen()
		transport, cb := stubbed(settings{}, inner.RoundTrip)
		if _, err := transport.RoundTrip(req); !errors.Is(err, circuitbreaker.ErrOpenState) {
			t.Errorf("got %v", err)
		}
		wantTotals(t, cb, ignored)
	})
}

func TestRequestWithoutAnAddressGetsTheUsualError(t *testing.T) {
	for _, u := range []*url.URL{nil, {}} {
		req := &http.Request{URL: u, Header: http.Header{}}
		_, want := http.DefaultTransport.RoundTrip(req)
		if _, err := new(breakerhttp.Transport).RoundTrip(req); err == nil || err.Error() != want.Error() {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}

type idleCloser struct {
	http.RoundTripper
	asked atomic.Bool
}

func (c *idleCloser) CloseIdleConnections() { c.asked.Store(true) }

func TestCloseIdleConnectionsReachesBase(t *testing.T) {
	base := new(idleCloser)
	(&http.Client{Transport: &breakerhttp.Transport{Base: base}}).CloseIdleConnections()
	if !base.asked.Load() {
		t.Error("Base was not asked")
	}
}

func TestTransportAllocations(t *testing.T) {
	resp, body := new(http.Response), &closeCounter{Reader: http.NoBody}
	transport, _ := stubbed(settings{}, func(*http.Request) (*http.Response, error) {
		*resp = http.Response{StatusCode: http.StatusOK, Body: body}
		return resp, nil
	})
	for name, c := range map[string]struct {
		req   *http.Request
		limit float64
	}{
		"background":  {request(context.Background(), http.MethodGet, stubURL, nil), 3},
		"cancellable": {request(t.Context(), http.MethodGet, stubURL, nil), 3},
		"upload":      {request(t.Context(), http.MethodPost, stubURL, body), 4},
	} {
		if n := testing.AllocsPerRun(100, func() { must(transport.RoundTrip(c.req)).Body.Close() }); n > c.limit {
			t.Errorf("%s: %v allocations, want at most %v", name, n, c.limit)
		}
	}
}

func TestBaseWithNoQueueGetsTheCallersOwnRequest(t *testing.T) {
	req, base := request(t.Context(), http.MethodGet, "stub://api.example", nil), new(http.Transport)
	base.RegisterProtocol("stub", roundTripper(func(got *http.Request) (*http.Response, error) {
		if got != req {
			t.Error("the request was copied")
		}
		return &http.Response{StatusCode: http.StatusOK}, nil
	}))
	must((&breakerhttp.Transport{Base: base}).RoundTrip(req))
}

func TestARedirectIsRefusedOnlyIfNothingHasBegun(t *testing.T) {
	other := http1.serve(t, answering(200, "receipt"))
	for name, c := range map[string]struct {
		method, to string
		refused    bool
	}{
		"same upstream":       {http.MethodGet, "/receipt", false},
		"after a POST":        {http.MethodPost, other.URL, false},
		"two hops after POST": {http.MethodPost, "/?to=" + other.URL, false},
		"a GET, to another":   {http.MethodGet, other.URL, true},
	} {
		t.Run(name, func(t *testing.T) {
			var r rig
			r = http1.rig(t, settings{}, func(w http.ResponseWriter, req *http.Request) {
				r.cb.ForceOpen()
				if to := req.FormValue("to"); to != "" {
					http.Redirect(w, req, to, http.StatusSeeOther)
				}
			})
			r.transport().Breakers.Get(other.URL).ForceOpen()
			resp, err := r.Do(request(t.Context(), c.method, r.url+"?to="+url.QueryEscape(c.to), nil))
			if err == nil {
				resp.Body.Close()
			}
			if (err != nil) != c.refused || err != nil && !errors.Is(err, circuitbreaker.ErrRejected) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTheCallersPriorityReachesTheBreaker(t *testing.T) {
	ctx := circuitbreaker.WithPriority(t.Context(), circuitbreaker.PriorityEssential)
	r := http1.rig(t, settings{}, answering(204, ""))
	r.cb.ForceOpen()
	must(r.get(ctx))
	wantTotals(t, r.cb, success)

	h, cb := guarded(settings{}, answering(204, ""))
	cb.ForceOpen()
	h.ServeHTTP(httptest.NewRecorder(), request(ctx, http.MethodGet, stubURL, nil))
	wantTotals(t, cb, success)
}
