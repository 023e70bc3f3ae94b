package soak

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

var quiet = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))

var variants = []circuitbreaker.Settings{
	{Logger: quiet},
	{Logger: quiet, FailureRate: 0.4, MinCalls: 5, Window: time.Second, CallTimeout: 100 * time.Millisecond, RampUp: 200 * time.Millisecond},
	{Logger: quiet, FailureRate: 0.5, WindowCalls: 10, SlowCall: 50 * time.Millisecond, MaxConcurrent: 1, MaxProbes: 2, ProbeSuccesses: 3},
	{Logger: quiet, ConsecutiveFailures: 2, OpenTimeout: 20 * time.Millisecond, MaxOpenTimeout: time.Second, ProbeLease: 50 * time.Millisecond},
}

// A path is one way of calling the upstream, with a breaker of its own and the callers' tallies.
type path struct {
	cb            *circuitbreaker.CircuitBreaker
	call          func(context.Context) error
	made, refused atomic.Uint64
}

func (p *path) use() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	p.made.Add(1)
	if _, ok := errors.AsType[*circuitbreaker.RejectedError](p.call(ctx)); ok {
		p.refused.Add(1)
	}
}

// A service is one member of the fleet.
type service struct {
	paths       []*path
	tenants     *circuitbreaker.Group // its keys churn
	scrape      func()
	storeFaults atomic.Uint64
}

func newService(t *testing.T, up *upstream, redisAddr string) *service {
	s := new(service)
	client := redis.NewClient(&redis.Options{Addr: redisAddr})
	f := fleet.New(redisstore.New(client, redisstore.Options{}), fleet.Options{OnError: func(error) { s.storeFaults.Add(1) }})
	t.Cleanup(func() { _ = f.Close(); _ = client.Close() })
	group := func(name string) *circuitbreaker.Group {
		g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: name, ConsecutiveFailures: 2, Logger: quiet}, 100)
		check(t, err)
		check(t, f.ShareGroup(t.Context(), g))
		g.OnTransition(func(circuitbreaker.Transition) {
			if n := rand.IntN(20); n == 0 {
				panic("subscriber")
			} else if n == 1 {
				time.Sleep(50 * time.Millisecond)
			}
		})
		return g
	}
	stable := group("stable")
	s.tenants = group("tenants")
	for key, call := range calls(t, up, stable) {
		s.paths = append(s.paths, &path{cb: stable.Get(key), call: call})
	}

	registry, reader := prometheus.NewRegistry(), sdk.NewManualReader()
	registry.MustRegister(breakerprom.NewCollector(stable.All(), s.tenants.All()))
	_, err := breakerotel.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), stable.All(), s.tenants.All())
	check(t, err)
	status := breakerhttp.StatusHandler(s.tenants.All())
	s.scrape = func() {
		w := httptest.NewRecorder()
		status.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		_, err := registry.Gather()
		if err = errors.Join(err, reader.Collect(context.Background(), new(metricdata.ResourceMetrics))); err != nil || w.Code != http.StatusOK {
			t.Errorf("scrape: %v, status %d", err, w.Code)
		}
	}
	return s
}

// calls returns the ways of calling, by the key of each one's breaker.
func calls(t *testing.T, up *upstream, g *circuitbreaker.Group) map[string]func(context.Context) error {
	web := &http.Client{Transport: &breakerhttp.Transport{Breakers: g, Key: func(*http.Request) string { return "http" }}}
	t.Cleanup(web.CloseIdleConnections)
	interceptor := &breakergrpc.Interceptor{Breakers: g, Key: func(_ context.Context, _ *grpc.ClientConn, method string) string { return method }}
	conn, err := grpc.NewClient(up.target, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(interceptor.Unary), grpc.WithStreamInterceptor(interceptor.Stream))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	rpc := testpb.NewTestServiceClient(conn)
	cached := guard.WrapResult(g.Get("fallback"), func(ctx context.Context, key int) (int, error) { return key, up.work(ctx) },
		guard.LastGood[int, int](100, time.Minute), guard.Default[int](0))

	return map[string]func(context.Context) error{
		"run": func(ctx context.Context) error { return g.Get("run").Run(ctx, up.work) },
		"fallback": func(ctx context.Context) error {
			r, err := cached(ctx, rand.IntN(1000))
			return errors.Join(r.Cause, err)
		},
		"future": func(ctx context.Context) error {
			_, err := guard.Go(ctx, g.Get("future"), func(ctx context.Context) (int, error) {
				err := up.work(ctx)
				if err != nil && rand.IntN(10) == 0 {
					panic(err)
				}
				return 0, err
			}).Wait(ctx)
			return err
		},
		"http": func(ctx context.Context) error {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, up.url, nil)
			resp, err := web.Do(req)
			if err == nil && rand.IntN(10) > 0 { // the others are left to the end of their context
				_, err = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
			return err
		},
		testpb.TestService_EmptyCall_FullMethodName: func(ctx context.Context) error {
			_, err := rpc.EmptyCall(ctx, &testpb.Empty{})
			return err
		},
		testpb.TestService_StreamingOutputCall_FullMethodName: func(ctx context.Context) error {
			stream, err := rpc.StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
			for n := rand.IntN(6); err == nil && n > 0; n-- {
				_, err = stream.Recv()
			}
			return err
		},
	}
}

func (s *service) churn(up *upstream) {
	cb := s.tenants.Get(strconv.Itoa(rand.IntN(1_000_000)))
	for range 3 {
		_ = cb.Run(context.Background(), up.work)
	}
}

func (s *service) operate(t *testing.T) {
	cb := s.paths[rand.IntN(len(s.paths))].cb
	switch rand.IntN(20) {
	case 0:
		cb.Trip(0)
	case 1:
		cb.ForceOpen()
		time.Sleep(100 * time.Millisecond)
		cb.Reset()
	default:
		if err := cb.Configure(variants[rand.IntN(len(variants))]); err != nil {
			t.Error(err)
		}
	}
}
