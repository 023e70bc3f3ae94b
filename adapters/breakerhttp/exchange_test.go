package breakerhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestBodyReadToItsEndNeedsNoClose(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.rig(t, settings{}, answering(200, "all"))
		resp := must(r.get(t.Context()))
		wantTotals(t, r.cb, inFlight)
		must(io.ReadAll(resp.Body))
		wantTotals(t, r.cb, success)
		resp.Body.Close()
		resp.Body.Close()
		wantTotals(t, r.cb, success)
	})
}

func TestEmptyBodyNeedsNoClose(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, c := range []struct {
			method string
			code   int
			body   string
		}{{"HEAD", 200, "not sent"}, {"GET", 200, ""}, {"GET", 204, ""}, {"GET", 304, ""}} {
			r := p.rig(t, settings{CallTimeout: patience}, answering(c.code, c.body))
			resp := must(r.Do(request(t.Context(), c.method, r.url, nil)))
			wantTotals(t, r.cb, success)
			if body, err := readAll(resp); body != "" || err != nil {
				t.Errorf("%+v: read %q, %v", c, body, err)
			}
		}
	})
}

func TestBodyClosedEarlyIsASuccess(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.rig(t, settings{}, streaming)
		must(r.get(t.Context())).Body.Close()
		wantTotals(t, r.cb, success)

		resp := must(r.get(t.Context()))
		must(io.ReadFull(resp.Body, make([]byte, len("first"))))
		time.AfterFunc(5*time.Millisecond, func() { resp.Body.Close() })
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Error("a Read under way did not fail at Close")
		}
		wantTotals(t, r.cb, counts{Requests: 2, Successes: 2})
	})
}

func TestBodyThatIsAlwaysCutShortTrips(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.rig(t, settings{OpenTimeout: time.Hour}, breakingOff)
		for range 6 {
			if _, err := readAll(must(r.get(t.Context()))); err == nil {
				t.Fatal("the body ended well")
			}
		}
		wantTotals(t, r.cb, counts{Requests: 6, Failures: 6})
		wantState(t, r.cb, circuitbreaker.StateOpen)
	})
}

func TestStreamAsTheProbeClosesAtItsFirstByte(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		r := p.rig(t, settings{}, streaming)
		halfOpen(t, r.cb)
		resp := must(r.get(t.Context()))
		defer resp.Body.Close()
		wantState(t, r.cb, circuitbreaker.StateHalfOpen)
		must(resp.Body.Read(make([]byte, 1)))
		wantState(t, r.cb, circuitbreaker.StateClosed)
		wantTotals(t, r.cb, inFlight)
	})
}

func TestLargeLateBodyIsReadableWithCallTimeout(t *testing.T) {
	large := strings.Repeat("x", 4<<20)
	eachProtocol(t, func(t *testing.T, p protocol) {
		for code, want := range map[int]counts{200: success, 503: failure} {
			later := make(chan struct{})
			r := p.rig(t, settings{CallTimeout: time.Minute}, func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(code)
				w.(http.Flusher).Flush()
				<-later
				_, _ = io.WriteString(w, large)
			})
			resp := must(r.get(t.Context()))
			close(later)
			if body, err := readAll(resp); body != large || err != nil {
				t.Errorf("%d: read %d bytes, %v", code, len(body), err)
			}
			wantTotals(t, r.cb, want)
		}
	})
}

func TestBodyOfAFailureOutlivesTheCallWhenTheCallersDeadlineComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{CallTimeout: time.Hour}, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			begin(w)
			time.Sleep(time.Second)
		})
		r.Timeout = time.Minute
		if body, err := readAll(must(r.get(t.Context()))); body != "first" || err != nil {
			t.Errorf("read %q, %v", body, err)
		}
	})
}

func TestConnectionIsReusedWithCallTimeout(t *testing.T) {
	for _, handler := range []http.HandlerFunc{answering(200, "body"), answering(503, "body"), answering(204, "")} {
		r := http1.rig(t, settings{CallTimeout: patience}, handler)
		var reused bool
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			GotConn: func(c httptrace.GotConnInfo) { reused = c.Reused },
		})
		for i := 0; i < 5 && !reused; i++ {
			must(readAll(must(r.get(ctx))))
		}
		if !reused {
			t.Error("every request took a new connection")
		}
	}
}

func TestContextOfCallTimeoutEndsWithTheCall(t *testing.T) {
	for _, resp := range []*http.Response{
		{StatusCode: http.StatusOK, Body: io.NopCloser(http.NoBody)},
		{StatusCode: http.StatusServiceUnavailable, Body: io.NopCloser(http.NoBody)},
		{StatusCode: http.StatusNoContent, Body: http.NoBody},
		nil,
	} {
		var ctx context.Context
		transport, _ := stubbed(settings{CallTimeout: time.Hour}, func(r *http.Request) (*http.Response, error) {
			ctx = r.Context()
			return resp, nil
		})
		if must(transport.RoundTrip(request(t.Context(), http.MethodGet, stubURL, nil))) != nil {
			resp.Body.Close()
		}
		if ctx.Err() == nil {
			t.Errorf("the context lives on after %+v", resp)
		}
	}
}

func TestUpgradeIsASuccessAndStaysAConnection(t *testing.T) {
	r := http1.rig(t, settings{CallTimeout: patience}, echoing)
	resp := upgrade(t, r.Client, r.url)
	wantTotals(t, r.cb, success)
	wantEcho(t, resp)
}

func TestMaxConcurrentCountsOpenBodies(t *testing.T) {
	r := http1.rig(t, settings{MaxConcurrent: 1}, streaming)
	resp := must(r.get(t.Context()))
	if _, err := r.get(t.Context()); !errors.Is(err, circuitbreaker.ErrMaxConcurrent) {
		t.Errorf("got %v", err)
	}
	resp.Body.Close()
	must(r.get(t.Context())).Body.Close()
}

func TestCancelInTheBodyIsIgnored(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, then := range map[string]func(*http.Response){
			"reading":      func(resp *http.Response) { _, _ = readAll(resp) },
			"never closed": func(*http.Response) {},
		} {
			t.Run(name, func(t *testing.T) {
				r := p.rig(t, settings{}, streaming)
				ctx, cancel := context.WithCancel(t.Context())
				resp := must(r.get(ctx))
				time.AfterFunc(time.Millisecond, cancel)
				then(resp)
				awaitTotals(t, r.cb, ignored)
			})
		}
	})
}

// silentBody answers 200, and sends nothing until the request's context ends.
func silentBody(r *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, ContentLength: 1, Body: io.NopCloser(readFunc(func([]byte) (int, error) {
		<-r.Context().Done()
		return 0, r.Context().Err()
	}))}, nil
}

func TestWhoIsToBlameWhenTimeRunsOutInTheBody(t *testing.T) {
	for name, c := range map[string]struct {
		deadline, callTimeout, readAfter time.Duration
		want                             counts
	}{
		"the caller was waiting":         {deadline: time.Second, readAfter: 1, want: failure},
		"the caller was busy":            {deadline: time.Second, readAfter: time.Minute, want: ignored},
		"the caller was busy for little": {deadline: 1, readAfter: 2, want: ignored},
		"the caller never reads":         {deadline: time.Second, want: ignored},
		"CallTimeout, never read":        {deadline: time.Hour, callTimeout: time.Second, want: failure},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				transport, cb := stubbed(settings{CallTimeout: c.callTimeout, MaxConcurrent: 1}, silentBody)
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				defer cancel()
				resp := must(transport.RoundTrip(request(ctx, http.MethodGet, stubURL, nil)))
				if c.readAfter > 0 {
					time.Sleep(c.readAfter)
					_, _ = readAll(resp)
				}
				time.Sleep(time.Minute)
				wantTotals(t, cb, c.want)
				if _, err := cb.Allow(t.Context()); err != nil {
					t.Errorf("the slot is still held: %v", err)
				}
			})
		})
	}
}

// withoutDraining ends a request when its body is closed. From Go 1.27 on, net/http would first try to read the rest,
// and wait for a reader's mutex, which stops virtual time.
func withoutDraining(base http.RoundTripper) roundTripper {
	return func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithCancel(req.Context())
		resp, err := base.RoundTrip(req.WithContext(ctx))
		if err != nil {
			cancel()
			return nil, err
		}
		resp.Body = cancellingBody{resp.Body, cancel}
		return resp, nil
	}
}

type cancellingBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancellingBody) Close() error {
	b.cancel()
	time.Sleep(time.Millisecond) // for the reader to see it
	return b.ReadCloser.Close()
}

func TestCallerThatGivesUpOnASilentBody(t *testing.T) {
	headers := func(name, value string, then http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(name, value)
			then(w, r)
		}
	}
	for name, c := range map[string]struct {
		handler                    http.HandlerFunc
		wait                       time.Duration
		longPoll                   bool
		closed, timedOut, canceled counts
	}{
		"nothing came":        {silent, 30 * time.Second, false, failure, failure, ignored},
		"nothing came yet":    {silent, time.Second, false, ignored, failure, ignored},
		"a part came":         {headers("Content-Length", "100", streaming), 30 * time.Second, false, failure, failure, ignored},
		"a stream delivered":  {streaming, 30 * time.Second, false, success, ignored, ignored},
		"no event came":       {headers("Content-Type", "text/event-stream; charset=utf-8", silent), 30 * time.Second, false, ignored, failure, ignored},
		"a watch had no news": {silent, 30 * time.Second, true, ignored, ignored, ignored},
	} {
		for cause, want := range map[error]counts{nil: c.closed, context.DeadlineExceeded: c.timedOut, context.Canceled: c.canceled} {
			t.Run(fmt.Sprint(name, "/cause=", cause), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := memoryRig(t, settings{}, c.handler)
					r.transport().IsLongPoll = func(*http.Request) bool { return c.longPoll }
					r.transport().Base = withoutDraining(r.base())
					ctx, cancel := context.WithCancelCause(t.Context())
					defer cancel(nil)
					resp := must(r.get(ctx))
					time.AfterFunc(c.wait, func() {
						if cause == nil {
							resp.Body.Close()
						} else {
							cancel(cause)
						}
					})
					_, _ = io.ReadAll(resp.Body)
					synctest.Wait()
					wantTotals(t, r.cb, want)
				})
			})
		}
	}
}

func TestEveryMixOfEndsSettlesEveryCallOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, cb := stubbed(settings{}, silentBody)
		random := rand.New(rand.NewPCG(1, 2))
		moment := func() time.Duration { return time.Duration(random.IntN(30)) * time.Millisecond }
		want := counts{Requests: 2000}
		var callers sync.WaitGroup
		for range want.Requests {
			start, length, closes, reads := moment(), moment(), random.IntN(2) == 0, random.IntN(2) == 0
			if closes {
				want.Successes++
			} else {
				want.Ignored++
			}
			callers.Go(func() {
				time.Sleep(start)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp := must(transport.RoundTrip(request(ctx, http.MethodGet, stubURL, nil)))
				if reads {
					callers.Go(func() { _, _ = io.ReadAll(resp.Body) })
				}
				time.Sleep(length)
				if closes {
					resp.Body.Close()
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Second)
		wantTotals(t, cb, want)
	})
}

func TestLongLivedContextKeepsNoFinishedBody(t *testing.T) {
	var collected atomic.Int32
	transport, _ := stubbed(settings{}, func(*http.Request) (*http.Response, error) {
		body := new(closeCounter)
		runtime.AddCleanup(body, func(n *atomic.Int32) { n.Add(1) }, &collected)
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	})
	for _, open := range []time.Duration{0, 200 * time.Millisecond} { // the context is watched only for the second
		resp := must(transport.RoundTrip(request(t.Context(), http.MethodGet, stubURL, nil)))
		time.Sleep(open)
		resp.Body.Close()
	}
	eventually(t, "the bodies to be collected", func() bool {
		runtime.GC()
		return collected.Load() == 2
	})
	runtime.KeepAlive(transport)
}
