package breakergrpc_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
)

func TestEveryCode(t *testing.T) {
	outcomes := map[codes.Code]circuitbreaker.Counts{
		codes.OK: success, codes.InvalidArgument: success, codes.NotFound: success, codes.AlreadyExists: success,
		codes.PermissionDenied: success, codes.FailedPrecondition: success, codes.Aborted: success,
		codes.OutOfRange: success, codes.Unimplemented: success, codes.Unauthenticated: success,
		codes.Unknown: failure, codes.DeadlineExceeded: failure, codes.ResourceExhausted: failure,
		codes.Internal: failure, codes.Unavailable: failure, codes.DataLoss: failure,
		codes.Canceled: failure,
	}
	for code, want := range outcomes {
		t.Run(code.String(), func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{}, answer(status.Error(code, "because")))
			if err := call(t.Context(), r.conn); status.Code(err) != code {
				t.Errorf("got %v", err)
			}
			r.wantTotals(want)
		})
	}
}

func TestRefusal(t *testing.T) {
	var served atomic.Int32
	r := newRig(t, circuitbreaker.Settings{OpenTimeout: time.Hour}, func(grpc.ServerStream) error {
		served.Add(1)
		return errors.New("secret")
	})
	for range 6 {
		_ = call(t.Context(), r.conn)
	}
	_, streamErr := r.conn.NewStream(t.Context(), bidi, method)
	for _, err := range []error{call(t.Context(), r.conn), streamErr} {
		rejected, ok := errors.AsType[*circuitbreaker.RejectedError](err)
		if !ok || rejected.RetryAt.IsZero() || status.Code(err) != codes.Unavailable ||
			!errors.Is(err, circuitbreaker.ErrOpenState) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want a refusal that is Unavailable", err)
		}
	}
	if n := served.Load(); n != 6 {
		t.Errorf("the server saw %d calls, want 6", n)
	}
	r.wantTotals(circuitbreaker.Counts{Requests: 6, Failures: 6, Rejected: 2})
}

func TestZeroValueKeepsTargetsApart(t *testing.T) {
	i := &breakergrpc.Interceptor{}
	sickTarget, stopSick := serve(answer(errors.New("down")))
	defer stopSick()
	wellTarget, stopWell := serve(answer(nil))
	defer stopWell()
	sick, well := dial(t, sickTarget, i), dial(t, wellTarget, i)
	(&rig{T: t}).await("a refusal", func() bool {
		refused := errors.Is(call(t.Context(), sick), circuitbreaker.ErrOpenState)
		if err := call(t.Context(), well); err != nil {
			t.Fatal(err)
		}
		return refused
	})
}

func TestStoppedServerIsAFailure(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, hang)
	s := r.open(t.Context(), bidi)
	r.stopServer()
	if err := recv(s); status.Code(err) != codes.Unavailable {
		t.Errorf("got %v", err)
	}
	r.wantTotals(failure)
}

func TestHealthChecksPassAnOpenBreakerUncounted(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, hang)
	r.cb.ForceOpen()
	client := healthpb.NewHealthClient(r.conn)
	if reply, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{}); reply.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("Check: %v, %v", reply, err)
	}
	watch, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	if err != nil {
		t.Fatal(err)
	}
	if reply, err := watch.Recv(); reply.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Errorf("Watch: %v, %v", reply, err)
	}
	r.wantTotals(circuitbreaker.Counts{})
}

func TestContexts(t *testing.T) {
	t.Run("done beforehand", func(t *testing.T) {
		r := newRig(t, circuitbreaker.Settings{}, hang)
		ctx, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		if err := call(ctx, r.conn); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("got %v", err)
		}
		r.wantTotals(circuitbreaker.Counts{})
	})
	t.Run("cancelled", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		r := newRig(t, circuitbreaker.Settings{}, func(s grpc.ServerStream) error { cancel(); return hang(s) })
		r.interceptor.IsFailure = func(error) bool { return false }
		if err := call(ctx, r.conn); status.Code(err) != codes.Canceled {
			t.Errorf("got %v", err)
		}
		r.wantTotals(ignored)
	})
	t.Run("CallTimeout", func(t *testing.T) {
		r := newRig(t, circuitbreaker.Settings{CallTimeout: 20 * time.Millisecond}, hang)
		if err := call(t.Context(), r.conn); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("got %v", err)
		}
		r.wantTotals(failure)
	})
}

func TestOwnRules(t *testing.T) {
	t.Run("IsFailure", func(t *testing.T) {
		r := newRig(t, circuitbreaker.Settings{}, answer(status.Error(codes.Aborted, "")))
		r.interceptor.IsFailure = func(err error) bool { return status.Code(err) == codes.Aborted }
		_ = call(t.Context(), r.conn)
		r.wantTotals(failure)
	})
	t.Run("Classify", func(t *testing.T) {
		ignore := func(error) circuitbreaker.Outcome { return circuitbreaker.Ignored }
		r := newRig(t, circuitbreaker.Settings{Classify: ignore}, answer(status.Error(codes.Internal, "")))
		_ = call(t.Context(), r.conn)
		r.wantTotals(ignored)
	})
}

func TestInnerRefusalIsIgnored(t *testing.T) {
	group, _ := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
	inner := &breakergrpc.Interceptor{Breakers: group}
	r := newRig(t, circuitbreaker.Settings{}, hang, grpc.WithChainUnaryInterceptor(inner.Unary), grpc.WithChainStreamInterceptor(inner.Stream))
	r.interceptor.IsFailure = func(error) bool { return false }
	group.Get(r.conn.Target()).ForceOpen()
	_, streamErr := r.conn.NewStream(t.Context(), bidi, method)
	for _, err := range []error{call(t.Context(), r.conn), streamErr} {
		if !errors.Is(err, circuitbreaker.ErrOpenState) {
			t.Errorf("got %v", err)
		}
	}
	r.wantTotals(circuitbreaker.Counts{Requests: 2, Ignored: 2})
}

func TestPanicIsAFailureAndTravelsOn(t *testing.T) {
	for name, run := range map[string]func(*rig){
		"unary": func(r *rig) {
			_ = r.interceptor.Unary(r.Context(), method, nil, nil, r.conn,
				func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { panic("boom") })
		},
		"stream": func(r *rig) {
			_, _ = r.interceptor.Stream(r.Context(), bidi, r.conn, method,
				func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
					panic("boom")
				})
		},
		"IsFailure": func(r *rig) {
			r.interceptor.IsFailure = func(error) bool { panic("boom") }
			_ = recv(r.open(r.Context(), bidi))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{}, answer(status.Error(codes.NotFound, "")))
			defer func() {
				if v := recover(); v != "boom" {
					t.Errorf("recovered %v", v)
				}
				r.wantTotals(failure)
			}()
			run(r)
		})
	}
}

func TestUnaryAllocations(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, hang)
	invoker := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
	ctx := t.Context()
	for limit, enter := range map[float64]func(){4: r.cb.Reset, 1: r.cb.ForceOpen} {
		enter()
		if n := testing.AllocsPerRun(1000, func() { _ = r.interceptor.Unary(ctx, method, nil, nil, r.conn, invoker) }); n > limit {
			t.Errorf("%v: %v allocations", r.cb.State(), n)
		}
	}
}

func TestAReplyFromACacheFurtherInDoesNotCloseTheBreaker(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, hang, grpc.WithChainUnaryInterceptor(
		func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
			return nil
		}))
	r.cb.Trip(time.Nanosecond)
	r.await("half-open", func() bool { return r.cb.State() == circuitbreaker.StateHalfOpen })
	if err := call(t.Context(), r.conn); err != nil || r.cb.State() != circuitbreaker.StateHalfOpen {
		t.Errorf("got %v, and the breaker is %v", err, r.cb.State())
	}
	r.wantTotals(ignored)
}

func TestAnAdmittedStreamRunsToItsEndUnderAForce(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, func(s grpc.ServerStream) error {
		if err := s.RecvMsg(&testpb.Empty{}); err != nil {
			return err
		}
		return answer(nil)(s)
	})
	s := r.open(t.Context(), bidi)
	r.cb.ForceOpen()
	if err := errors.Join(s.SendMsg(&testpb.Empty{}), drain(s)); err != nil {
		t.Error(err)
	}
	r.wantTotals(success)
}

func TestTheCallersPriorityReachesTheBreaker(t *testing.T) {
	eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
		r := newRig(t, circuitbreaker.Settings{}, answer(nil))
		r.cb.ForceOpen()
		if err := do(circuitbreaker.WithPriority(t.Context(), circuitbreaker.PriorityEssential), r); err != nil {
			t.Error(err)
		}
		r.wantTotals(success)
	})
}
