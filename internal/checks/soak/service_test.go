package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	"github.com/circuitbreaker/circuitbreaker/registry"
)

var quiet = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))

var variants = []circuitbreaker.Settings{
	{Logger: quiet},
	{Logger: quiet, FailureRate: 0.4, MinCalls: 5, Window: time.Second, CallTimeout: 100 * time.Millisecond, RampUp: 200 * time.Millisecond},
	{Logger: quiet, FailureRate: 0.5, WindowCalls: 10, SlowCall: 50 * time.Millisecond, MaxConcurrent: 1, MaxProbes: 2, ProbeSuccesses: 3},
	{Logger: quiet, ConsecutiveFailures: 2, OpenTimeout: 20 * time.Millisecond, MaxOpenTimeout: time.Second, ProbeLease: 50 * time.Millisecond},
}

// fileVariants are what a reload may say about a breaker or group. The last is wrong, and spoils its whole file.
var fileVariants = []string{
	`{}`, `{}`, `{}`,
	`{"callTimeout": "200ms"}`,
	`{"failureRate": 0.5, "minCalls": 5, "window": "2s", "maxConcurrent": 2}`,
	`{"consecutiveFailures": 3, "openTimeout": "50ms", "rampUp": "300ms", "slowCall": "100ms"}`,
	`{"failureRate": 50}`,
}

// priorities are what a use draws from. Most uses are users' calls, which have none.
var priorities = []circuitbreaker.Priority{
	0, 0, 0, 0, 0, 0, 0, circuitbreaker.PriorityBackground, circuitbreaker.PriorityRetry, circuitbreaker.PriorityEssential,
}

// A path is one way of calling the upstream, with a breaker of its own and the callers' tallies.
type path struct {
	cb            *circuitbreaker.CircuitBreaker
	call          func(context.Context) error
	severalCalls  bool // a use may be several calls
	poolDials     bool // a full pool dials for its waiters with a context of its own, which has no priority
	made, refused atomic.Uint64

	essential, essentialRefused atomic.Uint64
}

func (p *path) use() error {
	priority := priorities[rand.IntN(len(priorities))]
	ctx, cancel := context.WithCancel(circuitbreaker.WithPriority(context.Background(), priority))
	defer cancel()
	p.made.Add(1)
	err := p.call(ctx)
	refused := errors.Is(err, circuitbreaker.ErrRejected)
	if refused {
		p.refused.Add(1)
	}
	if priority == circuitbreaker.PriorityEssential {
		p.essential.Add(1)
		if refused {
			p.essentialRefused.Add(1)
		}
	}
	return err
}

// A service is one member of the fleet.
type service struct {
	breakers                    *registry.Registry
	paths                       []*path
	overloaded                  *path                 // it keeps the default settings, so that it can have a limit
	tenants                     *circuitbreaker.Group // its keys churn
	scrape                      func()
	storeFaults, reloads, waits atomic.Uint64
}

func newService(t *testing.T, w *world) *service {
	s := &service{breakers: registry.New(quiet)}
	client := redis.NewClient(&redis.Options{Addr: w.store.Addr})
	f := fleet.New(redisstore.New(client, redisstore.Options{}), fleet.Options{OnError: func(error) { s.storeFaults.Add(1) }})
	t.Cleanup(func() { _ = f.Close(); _ = client.Close() })
	check(t, s.breakers.Share(t.Context(), f))
	group := func(settings circuitbreaker.Settings) *circuitbreaker.Group {
		g, err := circuitbreaker.NewGroup(settings, 100)
		check(t, err)
		check(t, s.breakers.AddGroup(g))
		g.OnTransition(func(circuitbreaker.Transition) {
			if n := rand.IntN(20); n == 0 {
				panic("subscriber")
			} else if n == 1 {
				time.Sleep(50 * time.Millisecond)
			}
		})
		return g
	}
	stable := group(circuitbreaker.Settings{Name: "stable"})
	s.tenants = group(circuitbreaker.Settings{Name: "tenants", ConsecutiveFailures: 2})
	for key, call := range calls(t, w.up, stable) {
		s.paths = append(s.paths, &path{cb: stable.Get(key), call: call})
	}
	s.paths = append(s.paths, s.workerPath(t, w.up),
		sqlPath(t, s.breakers.Breaker("sql"), w.postgres.URL), redisPath(t, s.breakers.Breaker("redis"), w.cache.Addr))
	s.overloaded = queuePath(s.breakers.Breaker("overloaded"), &w.queue)

	metrics, reader := prometheus.NewRegistry(), sdk.NewManualReader()
	metrics.MustRegister(breakerprom.NewCollector(s.breakers.All()))
	_, err := breakerotel.Register(sdk.NewMeterProvider(sdk.WithReader(reader)), s.breakers.All())
	check(t, err)
	status := breakerhttp.StatusHandler(s.breakers.All())
	s.scrape = func() {
		w := httptest.NewRecorder()
		status.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		_, err := metrics.Gather()
		if err = errors.Join(err, reader.Collect(context.Background(), new(metricdata.ResourceMetrics))); err != nil || w.Code != http.StatusOK {
			t.Errorf("scrape: %v, status %d", err, w.Code)
		}
	}

	// breakerotel remembers at least the last 42,624 names that have gone. They take minutes to gather, which would look like
	// a leak.
	for i := range 43_000 {
		if s.tenants.Get(fmt.Sprint("old", i)); i%100 == 0 {
			check(t, reader.Collect(t.Context(), new(metricdata.ResourceMetrics)))
		}
	}
	return s
}

// workerPath waits before each call. It gives up on one wait early, so that waiters also leave the line.
func (s *service) workerPath(t *testing.T, up *upstream) *path {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "worker", OpenTimeout: 50 * time.Millisecond, MaxOpenTimeout: time.Second})
	check(t, s.breakers.Add(cb))
	wait := func(ctx context.Context, d time.Duration) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return cb.Wait(ctx)
	}
	return &path{cb: cb, call: func(ctx context.Context) error {
		if wait(ctx, rand.N(50*time.Millisecond)) != nil {
			if s.waits.Add(1); wait(ctx, time.Minute) != nil {
				t.Errorf("Wait did not return for a minute: %+v", cb.Snapshot())
			}
		}
		return cb.Run(ctx, up.work)
	}}
}

func queuePath(cb *circuitbreaker.CircuitBreaker, q *queue) *path {
	return &path{cb: cb, call: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		return cb.Run(ctx, q.work)
	}}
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
	switch rand.IntN(100) {
	case 0:
		cb.Trip(0)
	case 1:
		cb.ForceOpen()
		time.Sleep(100 * time.Millisecond)
		cb.Reset()
	case 2, 3:
		s.reload(t)
	case 4, 5, 6, 7, 8, 9:
		if err := cb.Configure(variants[rand.IntN(len(variants))]); err != nil {
			t.Error(err)
		}
	}
}

func (s *service) reload(t *testing.T) {
	wrong := false
	pick := func() string {
		i := rand.IntN(len(fileVariants))
		wrong = wrong || i == len(fileVariants)-1
		return fileVariants[i]
	}
	file := fmt.Appendf(nil, `{"overrides": {"stable": %s, "tenants": %s, "worker": %s, "sql": %s, "redis": %s}}`, pick(), pick(), pick(), pick(), pick())
	var config registry.Config
	if err := errors.Join(json.Unmarshal(file, &config), s.breakers.Configure(config)); (err != nil) != wrong {
		t.Errorf("reloading %s: %v", file, err)
	}
	s.reloads.Add(1)
}
