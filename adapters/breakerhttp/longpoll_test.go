package breakerhttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func withHeader(name, value string) func(*http.Request) {
	return func(req *http.Request) { req.Header.Set(name, value) }
}

// slowUpload takes 20 s to send its body.
func slowUpload(req *http.Request) {
	left := 40
	req.Method, req.Body = http.MethodPost, io.NopCloser(readFunc(func(p []byte) (int, error) {
		if left--; left < 0 {
			return 0, io.EOF
		}
		time.Sleep(500 * time.Millisecond)
		return copy(p, "a"), nil
	}))
}

func quickUpload(req *http.Request) {
	req.Method, req.Body, req.ContentLength = http.MethodPost, io.NopCloser(strings.NewReader("order")), 5
}

// readingThen reads the request's body before it runs next.
func readingThen(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		next(w, r)
	}
}

// warmUp teaches cb that calls usually succeed in 10 ms. Without that it could not tell a hang from a slow upstream.
func warmUp(cb *circuitbreaker.CircuitBreaker) {
	for range 200 {
		permit := must(cb.Allow(context.Background()))
		time.Sleep(10 * time.Millisecond)
		permit.Done(nil)
	}
}

func TestIsLongPoll(t *testing.T) {
	for header, want := range map[string]bool{
		"Accept: text/event-stream":                   true,
		"Accept: text/html , Text/Event-Stream;q=0.9": true,
		"Prefer: respond-async, wait=30":              true,
		"Prefer: WAIT = 30":                           true,
		"Accept: */*":                                 false,
		"Prefer: waiter=1; wait":                      false,
	} {
		name, value, _ := strings.Cut(header, ": ")
		if got := breakerhttp.IsLongPoll(&http.Request{Header: http.Header{name: {value}}}); got != want {
			t.Errorf("%s: got %v", header, got)
		}
	}
}

func TestOnlyAWaitThatNothingExplainsIsAHang(t *testing.T) {
	late := readingThen(taking(20 * time.Second))
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		prepare func(*http.Request)
		hang    bool
	}{
		"plain":        {late, nil, true},
		"quick upload": {late, quickUpload, true},
		"slow upload":  {readingThen(taking(0)), slowUpload, false},
		"event stream": {late, withHeader("Accept", "text/event-stream"), false},
		"Prefer: wait": {late, withHeader("Prefer", "wait=20"), false},
		"headers first": {func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			late(w, r)
		}, nil, false},
	} {
		const requests, interval = 150, 100 * time.Millisecond
		t.Run("Transport/"+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := memoryRig(t, settings{}, c.handler)
				warmUp(r.cb)
				if served, _ := r.offer(requests, interval, c.prepare); (served < requests) != c.hang {
					t.Errorf("%d of %d were served", served, requests)
				}
			})
		})
		t.Run("Middleware/"+name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, cb := guarded(settings{}, c.handler)
				warmUp(cb)
				if served, _ := memoryRig(t, settings{}, h.ServeHTTP).unguarded().offer(requests, interval, c.prepare); (served < requests) != c.hang {
					t.Errorf("%d of %d were served", served, requests)
				}
			})
		})
	}
}

func TestOwnIsLongPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{}, taking(20*time.Second))
		r.transport().IsLongPoll = func(*http.Request) bool { return true }
		warmUp(r.cb)
		if served, _ := r.offer(100, 100*time.Millisecond, nil); served != 100 {
			t.Errorf("%d of 100 were served", served)
		}
	})
}

func TestSlowCallAndCallTimeoutApplyToLongWaits(t *testing.T) {
	for _, s := range []settings{{CallTimeout: 10 * time.Second}, {SlowCall: 10 * time.Second}} {
		for _, prepare := range []func(*http.Request){withHeader("Prefer", "wait=20"), slowUpload} {
			synctest.Test(t, func(t *testing.T) {
				r := memoryRig(t, s, readingThen(taking(20*time.Second)))
				r.offer(1, 0, prepare)
				synctest.Wait()
				wantTotals(t, r.cb, failure)
			})
		}
	}
}

func TestWaitingForAConnectionIsNotAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{}, taking(5*time.Second))
		r.base().MaxConnsPerHost = 2
		r.hideBase()
		warmUp(r.cb)
		if served, _ := r.offer(200, 20*time.Millisecond, nil); served != 200 {
			t.Errorf("%d of 200 were served", served)
		}
	})
}
