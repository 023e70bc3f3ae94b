package breakerhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

// proxied returns a reverse proxy inside Middleware, and the breaker of its Transport.
func proxied(t *testing.T, s settings, upstream http.HandlerFunc) (front rig, back *circuitbreaker.CircuitBreaker) {
	return proxyTo(t, http1.rig(t, s, upstream))
}

func proxyTo(t *testing.T, r rig) (front rig, back *circuitbreaker.CircuitBreaker) {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(r.url)))
	proxy.Transport, proxy.ErrorHandler, proxy.ErrorLog = r.Transport, breakerhttp.ProxyErrorHandler, log.New(io.Discard, "", 0)
	return http1.guarded(t, settings{}, proxy.ServeHTTP), r.cb
}

func TestProxyAnswersARefusalWith503(t *testing.T) {
	front, _ := proxied(t, settings{ConsecutiveFailures: 1, OpenTimeout: time.Hour}, answering(500, "secret"))
	must(readAll(must(front.get(t.Context()))))
	resp := must(front.get(t.Context()))
	wait := must(time.ParseDuration(resp.Header.Get("Retry-After") + "s"))
	if body := must(readAll(resp)); resp.StatusCode != http.StatusServiceUnavailable || body != "Service Unavailable\n" || wait < 50*time.Minute || wait > time.Hour {
		t.Errorf("got %s %q, Retry-After %v", resp.Status, body, wait)
	}
	awaitTotals(t, front.cb, counts{Requests: 2, Failures: 1, Ignored: 1})
}

func TestProxyBlamesTheSideThatBrokeOff(t *testing.T) {
	t.Run("upstream", func(t *testing.T) {
		front, back := proxied(t, settings{}, breakingOff)
		if resp, err := front.get(t.Context()); err == nil {
			_, _ = readAll(resp)
		}
		awaitTotals(t, back, failure)
		awaitTotals(t, front.cb, failure)
	})
	t.Run("client, in the response", func(t *testing.T) {
		front, back := proxied(t, settings{}, streaming)
		resp := must(front.get(t.Context()))
		must(io.ReadFull(resp.Body, make([]byte, len("first"))))
		resp.Body.Close()
		awaitTotals(t, front.cb, success)
		eventually(t, "the call to be settled", func() bool { return back.Counts().InFlight() == 0 })
		if c := back.Counts(); c.Failures != 0 {
			t.Errorf("the upstream has %+v", c)
		}
	})
	t.Run("client, in its upload", func(t *testing.T) {
		front, back := proxied(t, settings{}, hanging)
		conn := must(net.Dial("tcp", strings.TrimPrefix(front.url, "http://")))
		defer conn.Close()
		must(io.WriteString(conn, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\nnot a chunk\r\n"))
		awaitTotals(t, back, ignored)
		awaitTotals(t, front.cb, ignored)
	})
}

func TestOneClientsHeadersOpenNeitherBreakerOfAProxy(t *testing.T) {
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard)
	for upgrade, wantBack := range map[string]counts{
		"h2c": {Requests: 11, Successes: 1, Ignored: 10}, // which HTTP/2 will not send
		"é":   success,                                   // which the proxy itself rejects
	} {
		front, back := proxyTo(t, http2.rig(t, settings{}, answering(200, "")))
		for range 10 {
			req := request(t.Context(), http.MethodGet, front.url, nil)
			req.Header = http.Header{"Connection": {"Upgrade, HTTP2-Settings"}, "Upgrade": {upgrade}, "Http2-Settings": {""}}
			resp := must(front.Do(req))
			if must(readAll(resp)); resp.StatusCode != http.StatusBadGateway {
				t.Errorf("%s: got %s", upgrade, resp.Status)
			}
		}
		if served, _ := front.offer(1, 0, nil); served != 1 {
			t.Errorf("%s: the next client was not served", upgrade)
		}
		awaitTotals(t, back, wantBack)
		awaitTotals(t, front.cb, counts{Requests: 11, Successes: 1, Ignored: 10})
	}
}

func TestUpgradeThatTheUpstreamDropsIsAFailure(t *testing.T) {
	front, back := proxied(t, settings{}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	upgrade(t, front.Client, front.url).Body.Close()
	awaitTotals(t, back, failure)
	awaitTotals(t, front.cb, failure)
}

func TestProxyPassesAnUpgradeOn(t *testing.T) {
	front, back := proxied(t, settings{CallTimeout: patience}, echoing)
	wantEcho(t, upgrade(t, front.Client, front.url))
	wantTotals(t, back, success)
	awaitTotals(t, front.cb, success)
}

func TestProxyErrorHandlerLogsWhatItDoesNotTell(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged) // where slog's default logger writes

	full := circuitbreaker.MustNew(settings{MaxConcurrent: 1})
	must(full.Allow(t.Context()))
	_, atLimit := full.Allow(t.Context())
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx  context.Context
		err  error
		code int
		logs bool
	}{
		{t.Context(), errors.New("reset"), 502, true},
		{t.Context(), context.DeadlineExceeded, 504, true},
		{t.Context(), &http.MaxBytesError{}, 413, true},
		{t.Context(), (*fs.PathError)(nil), 502, true},
		{t.Context(), (*circuitbreaker.RejectedError)(nil), 502, true},
		{t.Context(), atLimit, 503, false},
		{gone, context.Canceled, 502, false},
	} {
		logged.Reset()
		w := httptest.NewRecorder()
		breakerhttp.ProxyErrorHandler(w, request(c.ctx, http.MethodGet, stubURL, nil), fmt.Errorf("secret: %w", c.err))
		if w.Code != c.code || w.Body.String() != http.StatusText(c.code)+"\n" || strings.Contains(logged.String(), "secret") != c.logs {
			t.Errorf("%v: sent %d %q, logged %q", c.err, w.Code, w.Body, &logged)
		}
	}
}
