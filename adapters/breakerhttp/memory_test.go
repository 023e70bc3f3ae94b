package breakerhttp_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

// A pipeListener makes connections in memory, so that net/http's own client and server can run on a fake clock.
type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "memory"} }

func (l pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// memoryRig is rig for a test in a synctest bubble. It speaks HTTP/1.
func memoryRig(t *testing.T, s settings, h http.HandlerFunc) rig {
	const url = "http://memory.example"
	listener := pipeListener{make(chan net.Conn), make(chan struct{})}
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		time.Sleep(time.Minute) // for handlers to return
		server.Close()
	})
	group := newGroup(s)
	base := &http.Transport{DialContext: listener.dial, MaxIdleConnsPerHost: 1000}
	return rig{&http.Client{Transport: &breakerhttp.Transport{Base: base, Breakers: group}}, url, group.Get(url)}
}

func (r rig) transport() *breakerhttp.Transport { return r.Transport.(*breakerhttp.Transport) }
func (r rig) base() *http.Transport             { return r.transport().Base.(*http.Transport) }

// hideBase wraps Base, as tracing and authentication libraries do.
func (r rig) hideBase() { r.transport().Base = roundTripper(r.base().RoundTrip) }

// unguarded returns a rig that reaches the same server with no breaker.
func (r rig) unguarded() rig { return rig{&http.Client{Transport: r.transport().Base}, r.url, nil} }

func taking(d time.Duration) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(d):
		case <-r.Context().Done():
		}
	}
}

// offer sends n requests at even intervals, each changed by prepare if that is not nil, and reads the responses.
func (r rig) offer(n int, interval time.Duration, prepare func(*http.Request)) (served, refused int) {
	var (
		good, rejected atomic.Int64
		callers        sync.WaitGroup
	)
	for range n {
		callers.Go(func() {
			req := request(context.Background(), http.MethodGet, r.url, nil)
			if prepare != nil {
				prepare(req)
			}
			resp, err := r.Do(req)
			if errors.Is(err, circuitbreaker.ErrRejected) {
				rejected.Add(1)
			} else if err == nil {
				if _, err := readAll(resp); err == nil && resp.StatusCode == http.StatusOK {
					good.Add(1)
				}
			}
		})
		time.Sleep(interval)
	}
	callers.Wait()
	return int(good.Load()), int(rejected.Load())
}
