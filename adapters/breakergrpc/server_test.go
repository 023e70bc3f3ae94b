package breakergrpc_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/test/bufconn"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A handler serves every method but those of the health service.
type handler func(grpc.ServerStream) error

// answer replies with one empty message, or with err.
func answer(err error) handler {
	return func(s grpc.ServerStream) error {
		if err != nil {
			return err
		}
		return s.SendMsg(&testpb.Empty{})
	}
}

func hang(s grpc.ServerStream) error {
	<-s.Context().Done()
	return s.Context().Err()
}

// then runs next unless h fails.
func (h handler) then(next handler) handler {
	return func(s grpc.ServerStream) error {
		if err := h(s); err != nil {
			return err
		}
		return next(s)
	}
}

func serve(h handler, opts ...grpc.ServerOption) (target string, stop func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	return listener.Addr().String(), serveOn(listener, h, opts...)
}

func serveOn(listener net.Listener, h handler, opts ...grpc.ServerOption) (stop func()) {
	server := grpc.NewServer(append(opts, grpc.UnknownServiceHandler(func(_ any, s grpc.ServerStream) error { return h(s) }))...)
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	return server.Stop
}

// A rig is a server on loopback and a guarded client of it.
type rig struct {
	*testing.T
	conn        *grpc.ClientConn
	cb          *circuitbreaker.CircuitBreaker
	interceptor *breakergrpc.Interceptor
	stopServer  func()
}

// newRig puts the interceptors of opts inside the breaker's.
func newRig(t *testing.T, s circuitbreaker.Settings, h handler, opts ...grpc.DialOption) *rig {
	t.Helper()
	target, stop := serve(h)
	return rigFor(t, s, target, stop, opts...)
}

// newMemoryRig is newRig over a connection in memory, for a test with a fake clock.
func newMemoryRig(t *testing.T, s circuitbreaker.Settings, h handler) *rig {
	listener := bufconn.Listen(1 << 20)
	return rigFor(t, s, "passthrough:///memory", serveOn(listener, h),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
}

func rigFor(t *testing.T, s circuitbreaker.Settings, target string, stop func(), opts ...grpc.DialOption) *rig {
	t.Helper()
	t.Cleanup(stop)
	group, err := circuitbreaker.NewGroup(s, 0)
	if err != nil {
		t.Fatal(err)
	}
	i := &breakergrpc.Interceptor{Breakers: group}
	return &rig{T: t, conn: dial(t, target, i, opts...), cb: group.Get(target), interceptor: i, stopServer: stop}
}

func dial(t *testing.T, target string, i *breakergrpc.Interceptor, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{
		grpc.WithChainUnaryInterceptor(i.Unary),
		grpc.WithChainStreamInterceptor(i.Stream),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
	}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

const method = "/test.Service/Method"

func call(ctx context.Context, conn *grpc.ClientConn) error {
	return conn.Invoke(ctx, method, &testpb.Empty{}, &testpb.Empty{})
}

var (
	success = circuitbreaker.Counts{Requests: 1, Successes: 1}
	failure = circuitbreaker.Counts{Requests: 1, Failures: 1}
	ignored = circuitbreaker.Counts{Requests: 1, Ignored: 1}
)

// wantTotals waits for the calls in flight to end, which may happen on another goroutine.
func (r *rig) wantTotals(want circuitbreaker.Counts) {
	r.Helper()
	r.await("the calls to be settled", func() bool { return r.cb.Snapshot().Totals.InFlight() == 0 })
	if diff := cmp.Diff(want, r.cb.Snapshot().Totals); diff != "" {
		r.Errorf("totals (-want +got):\n%s", diff)
	}
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for limit := time.Now().Add(20 * time.Second); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(limit) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}
