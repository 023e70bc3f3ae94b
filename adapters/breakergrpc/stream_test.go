package breakergrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	bidi   = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	watch  = &grpc.StreamDesc{ServerStreams: true}
	upload = &grpc.StreamDesc{ClientStreams: true}

	errDown = status.Error(codes.Unavailable, "down")
)

func (r *rig) open(ctx context.Context, desc *grpc.StreamDesc, opts ...grpc.CallOption) grpc.ClientStream {
	r.Helper()
	s, err := r.conn.NewStream(ctx, desc, method, opts...)
	if err != nil {
		r.Fatal(err)
	}
	return s
}

func recv(s grpc.ClientStream) error { return s.RecvMsg(&testpb.Empty{}) }

// drain returns the stream's status.
func drain(s grpc.ClientStream) error {
	for {
		if err := recv(s); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func sendHeader(s grpc.ServerStream) error { return s.SendHeader(nil) }

func TestEveryEndingSettlesOnce(t *testing.T) {
	type use func(ctx context.Context, cancel func(), r *rig) error
	drained := func(ctx context.Context, _ func(), r *rig) error { return drain(r.open(ctx, bidi)) }
	oneReply := func(ctx context.Context, _ func(), r *rig) error { return recv(r.open(ctx, upload)) }
	headerOnly := func(ctx context.Context, _ func(), r *rig) error {
		_, err := r.open(ctx, bidi).Header()
		return err
	}
	quit := func(grpc.ServerStream) error { return nil }

	for name, tt := range map[string]struct {
		server handler
		client use
		code   codes.Code
		want   circuitbreaker.Counts
	}{
		"messages, then OK":      {answer(nil).then(answer(nil)), drained, codes.OK, success},
		"no message":             {quit, drained, codes.OK, success},
		"error at once":          {answer(errDown), drained, codes.Unavailable, failure},
		"breaks off":             {answer(nil).then(answer(errDown)), drained, codes.Unavailable, failure},
		"not found":              {answer(status.Error(codes.NotFound, "")), drained, codes.NotFound, success},
		"one reply":              {answer(nil), oneReply, codes.OK, success},
		"error for a reply":      {answer(errDown), oneReply, codes.Unavailable, failure},
		"two replies for one":    {answer(nil).then(answer(nil)), oneReply, codes.Internal, failure},
		"error, Header only":     {answer(errDown), headerOnly, codes.OK, failure},
		"no header, Header only": {quit, headerOnly, codes.OK, success},
		"Header, then the error": {answer(errDown), func(ctx context.Context, _ func(), r *rig) error {
			s := r.open(ctx, bidi)
			_, _ = s.Header()
			return recv(s)
		}, codes.Unavailable, failure},
		"cancelled and left": {answer(nil).then(hang), func(ctx context.Context, cancel func(), r *rig) error {
			defer cancel()
			return recv(r.open(ctx, bidi))
		}, codes.OK, ignored},
		"connection closed and left": {hang, func(ctx context.Context, _ func(), r *rig) error {
			r.open(ctx, bidi)
			return r.conn.Close()
		}, codes.OK, ignored},
		"cannot be created": {hang, func(ctx context.Context, _ func(), r *rig) error {
			_, err := r.conn.NewStream(ctx, bidi, method, grpc.UseCompressor("none such"))
			return err
		}, codes.Internal, ignored},
		"cannot marshal, after the headers": {handler(sendHeader).then(hang), func(ctx context.Context, _ func(), r *rig) error {
			s := r.open(ctx, bidi)
			_, _ = s.Header()
			return s.SendMsg(notUTF8)
		}, codes.Internal, ignored},
		"SendMsg fails": {hang, func(ctx context.Context, _ func(), r *rig) error {
			return r.open(ctx, bidi, grpc.MaxCallSendMsgSize(1)).SendMsg(&testpb.Payload{Body: []byte("long")})
		}, codes.ResourceExhausted, ignored},
		"SendMsg meets EOF": {answer(status.Error(codes.NotFound, "")), func(ctx context.Context, _ func(), r *rig) error {
			s := r.open(ctx, bidi)
			r.await("EOF", func() bool { return errors.Is(s.SendMsg(&testpb.Empty{}), io.EOF) })
			return recv(s)
		}, codes.NotFound, success},
	} {
		// With CallTimeout, settling the permit cancels the stream's context, which must not hide its status.
		for _, timeout := range []time.Duration{0, time.Hour} {
			t.Run(name+"/"+timeout.String(), func(t *testing.T) {
				r := newRig(t, circuitbreaker.Settings{CallTimeout: timeout}, tt.server)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if err := tt.client(ctx, cancel, r); status.Code(err) != tt.code {
					t.Errorf("got %v, want %v", err, tt.code)
				}
				r.wantTotals(tt.want)
			})
		}
	}
}

func TestTimeoutsEndAStreamThatNobodyReads(t *testing.T) {
	t.Run("CallTimeout", func(t *testing.T) {
		r := newRig(t, circuitbreaker.Settings{CallTimeout: 50 * time.Millisecond}, hang)
		_, _ = r.conn.NewStream(t.Context(), bidi, method)
		r.wantTotals(failure)
	})
	t.Run("service config", func(t *testing.T) {
		r := newRig(t, circuitbreaker.Settings{}, hang, grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "timeout": "0.05s"}]}`))
		_, _ = r.conn.NewStream(t.Context(), bidi, method)
		r.wantTotals(failure)
	})
}

func TestLongStreamAsProbeClosesWhenItAnswers(t *testing.T) {
	for name, begin := range map[string]handler{"message": answer(nil), "headers alone": sendHeader} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{}, begin.then(hang))
			r.cb.Trip(time.Nanosecond)
			r.await("half-open", func() bool { return r.cb.State() == circuitbreaker.StateHalfOpen })
			s := r.open(t.Context(), bidi)
			if got := r.cb.State(); got != circuitbreaker.StateHalfOpen {
				t.Errorf("%v before the client has seen an answer", got)
			}
			go func() { _ = drain(s) }()
			r.await("closed", func() bool { return r.cb.State() == circuitbreaker.StateClosed })
			if n := r.cb.Snapshot().Totals.InFlight(); n != 1 {
				t.Errorf("%d calls in flight, want the stream", n)
			}
		})
	}
}

func TestStreamsThatAlwaysBreakOffTrip(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{OpenTimeout: time.Hour}, answer(nil).then(answer(errDown)))
	for range 6 {
		_ = drain(r.open(t.Context(), bidi))
	}
	if got := r.cb.State(); got != circuitbreaker.StateOpen {
		t.Errorf("state is %v", got)
	}
}

// failOnce fails its first call, and answers the others.
func failOnce(code codes.Code) handler {
	var failed atomic.Bool
	return func(s grpc.ServerStream) error {
		if !failed.Swap(true) {
			return status.Error(code, "once")
		}
		return answer(nil)(s)
	}
}

type retryingStream struct {
	grpc.ClientStream
	again func() (grpc.ClientStream, error)
}

func (s *retryingStream) RecvMsg(m any) (err error) {
	if err = s.ClientStream.RecvMsg(m); status.Code(err) != codes.Unavailable {
		return err
	}
	if s.ClientStream, err = s.again(); err != nil {
		return err
	}
	return s.ClientStream.RecvMsg(m)
}

func TestRetriesFurtherInAreOneCall(t *testing.T) {
	for name, opt := range map[string]grpc.DialOption{
		"service config": grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2,
			"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`),
		"interceptor": grpc.WithChainStreamInterceptor(
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				again := func() (grpc.ClientStream, error) { return streamer(ctx, desc, cc, method, opts...) }
				first, err := again()
				return &retryingStream{first, again}, err
			}),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{CallTimeout: time.Hour}, failOnce(codes.Unavailable), opt)
			if err := drain(r.open(t.Context(), bidi)); err != nil {
				t.Error(err)
			}
			r.wantTotals(success)
		})
	}
}

func TestRetryFurtherInIsNotCutShortByTheFirstAttempt(t *testing.T) {
	for _, code := range []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Canceled} {
		for _, readsHeader := range []bool{false, true} {
			t.Run(fmt.Sprint(code, "/header=", readsHeader), func(t *testing.T) {
				r := newRig(t, circuitbreaker.Settings{CallTimeout: time.Hour}, failOnce(code), grpc.WithChainStreamInterceptor(
					retry.StreamClientInterceptor(retry.WithMax(3), retry.WithPerRetryTimeout(time.Hour), retry.WithBackoff(retry.BackoffLinear(time.Millisecond)))))
				s := r.open(t.Context(), watch)
				if err := s.SendMsg(&testpb.Empty{}); err != nil {
					t.Fatal(err)
				}
				if readsHeader {
					_, _ = s.Header()
				}
				if err := drain(s); err != nil {
					t.Error(err)
				}
				r.wantTotals(success)
			})
		}
	}
}

func TestClosingTheConnectionEndsAWrappedStream(t *testing.T) {
	r := newRig(t, circuitbreaker.Settings{}, hang, grpc.WithChainStreamInterceptor(retry.StreamClientInterceptor(retry.WithMax(3))))
	r.open(t.Context(), watch)
	r.conn.Close()
	r.wantTotals(ignored)
}

// A cannedStream never reaches gRPC, so OnFinish never fires.
type cannedStream struct{ grpc.ClientStream }

func (cannedStream) Header() (metadata.MD, error) { return nil, errDown }

func TestStreamMadeByAnInnerInterceptor(t *testing.T) {
	canned := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return cannedStream{}, nil
	}
	r := newRig(t, circuitbreaker.Settings{}, hang)
	opts := make([]grpc.CallOption, 0, 1)

	ctx, cancel := context.WithCancel(t.Context())
	_, _ = r.interceptor.Stream(ctx, bidi, r.conn, method, canned, opts...)
	cancel()
	r.wantTotals(ignored)

	s, _ := r.interceptor.Stream(t.Context(), bidi, r.conn, method, canned, opts...)
	_, _ = s.Header()
	r.wantTotals(circuitbreaker.Counts{Requests: 2, Ignored: 1, Failures: 1})
	if opts[:1][0] != nil {
		t.Error("the caller's slice of options was written to")
	}
}

func TestRacingEndingsFreeEverySlot(t *testing.T) {
	const streams = 200
	r := newRig(t, circuitbreaker.Settings{MaxConcurrent: 1}, answer(nil))
	for range streams {
		ctx, cancel := context.WithCancel(t.Context())
		s := r.open(ctx, bidi)
		var wg sync.WaitGroup
		wg.Go(func() { _ = drain(s) })
		wg.Go(func() { _ = s.SendMsg(&testpb.Empty{}) })
		wg.Go(func() { _, _ = s.Header(); cancel() })
		wg.Wait()
		r.await("the slot", func() bool { return r.cb.Snapshot().Totals.InFlight() == 0 })
	}
	if c := r.cb.Snapshot().Totals; c.Successes+c.Ignored != streams || c.Failures != 0 {
		t.Errorf("totals are %+v", c)
	}
}
