package breakerhttp_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func TestTimeoutInTheQueueForAConnectionIsIgnored(t *testing.T) {
	for name, setUp := range map[string]func(rig){"plain": func(rig) {}, "wrapped": rig.hideBase} {
		t.Run(name, func(t *testing.T) {
			r := http1.rig(t, settings{}, streaming)
			r.base().MaxConnsPerHost = 1
			setUp(r)
			holder := must(r.get(t.Context()))
			r.Timeout = 250 * time.Millisecond
			r.offer(20, 0, nil)
			holder.Body.Close()
			if c := r.cb.Snapshot().Totals; c.Failures != 0 || c.Ignored == 0 {
				t.Errorf("totals are %+v", c)
			}
		})
	}
}

func TestRequestsThatGetAConnectionTooLateAreIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{}, taking(300*time.Millisecond))
		r.base().MaxConnsPerHost, r.Timeout = 10, time.Second
		served, refused := r.offer(200, time.Millisecond, nil)
		if c := r.cb.Snapshot().Totals; served != 30 || refused != 0 || c.Failures != 0 {
			t.Errorf("%d were served, and the totals are %+v", served, c)
		}
	})
}

func TestHungUpstreamBehindAQueueStillTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := memoryRig(t, settings{OpenTimeout: time.Hour}, hanging)
		r.base().MaxConnsPerHost, r.Timeout = 2, time.Second
		r.offer(50, 100*time.Millisecond, nil)
		wantState(t, r.cb, circuitbreaker.StateOpen)
	})
}

func TestDialThatHangsIsAFailure(t *testing.T) {
	for name, c := range map[string]struct {
		limit  int
		report func(*httptrace.ClientTrace)
	}{
		"no queue, silent dialer": {0, func(*httptrace.ClientTrace) {}},
		"connecting":              {1, func(trace *httptrace.ClientTrace) { trace.ConnectStart("tcp", "") }},
		"resolving":               {1, func(trace *httptrace.ClientTrace) { trace.DNSStart(httptrace.DNSStartInfo{}) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := memoryRig(t, settings{}, hanging)
				r.base().MaxConnsPerHost, r.Timeout = c.limit, time.Second
				r.base().DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
					c.report(httptrace.ContextClientTrace(ctx))
					time.Sleep(30 * time.Second)
					return nil, context.DeadlineExceeded
				}
				r.offer(1, 0, nil)
				wantTotals(t, r.cb, failure)
			})
		})
	}
}

func TestUpstreamThatClosesEveryConnectionAtOnceIsAFailure(t *testing.T) {
	const requests = 100 // enough for the close to come before the headers are written, and after
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := p.serveWith(t, http.HandlerFunc(hanging), func(s *http.Server) {
			s.ConnState = func(conn net.Conn, state http.ConnState) {
				if p == http1 || state != http.StateNew { // HTTP/2 gets as far as the TLS handshake
					conn.Close()
				}
			}
		})
		r := rigFor(server, settings{ConsecutiveFailures: requests + 1})
		r.base().MaxConnsPerHost = 1
		for range requests {
			if _, err := r.get(t.Context()); r.cb.Counts().Ignored > 0 {
				t.Fatalf("ignored: %v", err)
			}
		}
		wantTotals(t, r.cb, counts{Requests: requests, Failures: requests})
	})
}

func TestCallersOwnTraceStillHears(t *testing.T) {
	r, heard := http1.rig(t, settings{}, answering(200, "")), make(chan string, 2)
	r.hideBase()
	must(r.get(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		ConnectStart: func(string, string) { heard <- "dial" },
		WroteHeaders: func() { heard <- "headers" },
	}))).Body.Close()
	eventually(t, "both hooks", func() bool { return len(heard) == 2 })
}

// Each dial keeps its place under MaxConnsPerHost after its request has given up, so all later requests are queued.
func TestServerThatNeverFinishesTLSOpensTheBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &http.Transport{MaxConnsPerHost: 4, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			httptrace.ContextClientTrace(ctx).ConnectStart("tcp", "")
			client, server := net.Pipe()
			time.AfterFunc(time.Hour, func() { server.Close() })
			return client, nil
		}}
		group := newGroup(settings{})
		client := &http.Client{Transport: &breakerhttp.Transport{Base: base, Breakers: group}, Timeout: time.Second}
		r := rig{client, stubURL, group.Get(stubURL)}
		warmUp(r.cb)
		if _, refused := r.offer(600, 100*time.Millisecond, nil); refused < 400 {
			t.Errorf("totals are %+v", r.cb.Snapshot().Totals)
		}
		time.Sleep(2 * time.Hour)
	})
}

func TestServerThatWrites503AsItAcceptsIsAFailure(t *testing.T) {
	const requests = 200 // enough for the 503 to come before the headers are written, and after
	server := http1.serveWith(t, http.HandlerFunc(hanging), func(s *http.Server) {
		s.ConnState = func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew {
				_, _ = io.WriteString(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\n\r\n")
				conn.Close()
			}
		}
	})
	defer log.SetOutput(log.Writer())
	log.SetOutput(io.Discard) // where net/http reports a response that it did not ask for
	r := rigFor(server, settings{ConsecutiveFailures: requests + 1})
	slowToWrite := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { time.Sleep(time.Millisecond) },
	})
	for i := range requests {
		ctx := t.Context()
		if i%10 == 0 {
			ctx = slowToWrite
		}
		if resp, err := r.get(ctx); err == nil {
			resp.Body.Close()
		}
	}
	wantTotals(t, r.cb, counts{Requests: requests, Failures: requests})
}
