package soak

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
)

var errDown = errors.New("down")

// An upstream is a real HTTP server and a real gRPC server, which fail together.
type upstream struct {
	testpb.UnimplementedTestServiceServer
	failing     atomic.Int32 // percent of calls
	url, target string
}

func startUpstream(t *testing.T) *upstream {
	u := new(upstream)
	web := httptest.NewServer(u)
	t.Cleanup(web.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer()
	testpb.RegisterTestServiceServer(server, u)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	u.url, u.target = web.URL, listener.Addr().String()
	return u
}

// work succeeds, fails or hangs.
func (u *upstream) work(ctx context.Context) error {
	if rand.Int32N(100) >= u.failing.Load() {
		return nil
	}
	if rand.IntN(20) == 0 {
		pause(ctx, 300*time.Millisecond)
	}
	return errDown
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if u.work(r.Context()) != nil {
		if rand.IntN(2) == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			w.Header().Set("Content-Length", "1000") // so the body breaks off
		}
	}
	_, _ = io.WriteString(w, "hello")
}

func (u *upstream) EmptyCall(ctx context.Context, _ *testpb.Empty) (*testpb.Empty, error) {
	return &testpb.Empty{}, u.work(ctx)
}

func (u *upstream) StreamingOutputCall(_ *testpb.StreamingOutputCallRequest, s testpb.TestService_StreamingOutputCallServer) error {
	return errors.Join(s.Send(&testpb.StreamingOutputCallResponse{}), u.work(s.Context()))
}

// A queue is an upstream that serves one call at a time, in order, even after its caller has left.
type queue struct {
	mu   sync.Mutex
	cost time.Duration // of each call
	free time.Time     // when it will have served all that it has taken
}

func (q *queue) setCost(d time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.cost = d
}

func (q *queue) work(ctx context.Context) error {
	q.mu.Lock()
	wait := max(time.Until(q.free), 0) + q.cost
	q.free = time.Now().Add(min(wait, 2*time.Second)) // it drops the rest
	q.mu.Unlock()
	pause(ctx, wait)
	return ctx.Err()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
