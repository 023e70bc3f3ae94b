package breakergrpc_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
)

var notUTF8 = &testpb.EchoStatus{Message: "\xff"}

// eachKind runs a test with a unary call, and with a stream that is read to its end.
func eachKind(t *testing.T, test func(t *testing.T, do func(context.Context, *rig) error)) {
	t.Run("unary", func(t *testing.T) { test(t, func(ctx context.Context, r *rig) error { return call(ctx, r.conn) }) })
	t.Run("stream", func(t *testing.T) {
		test(t, func(ctx context.Context, r *rig) error {
			s, err := r.conn.NewStream(ctx, bidi, method)
			if err != nil {
				return err
			}
			return drain(s)
		})
	})
}

type brokenCredentials struct{}

func (brokenCredentials) RequireTransportSecurity() bool { return false }

func (brokenCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return nil, errors.New("no token")
}

// Some of these faults are told by their text, so this test fails if grpc-go rewords them.
func TestABadMessageIsNotTheServersFault(t *testing.T) {
	sized := func(n int) *testpb.Payload { return &testpb.Payload{Body: make([]byte, n)} }
	for name, tt := range map[string]struct {
		req    any
		header []string
		opts   []grpc.CallOption
		code   codes.Code
	}{
		"too large to send":        {req: sized(100), opts: []grpc.CallOption{grpc.MaxCallSendMsgSize(10)}, code: codes.ResourceExhausted},
		"too large to receive":     {req: sized(100), opts: []grpc.CallOption{grpc.MaxCallRecvMsgSize(10)}, code: codes.ResourceExhausted},
		"too large for the server": {req: sized(5 << 20), code: codes.ResourceExhausted},
		"too large once unpacked":  {req: sized(10_000), opts: []grpc.CallOption{grpc.UseCompressor(gzip.Name), grpc.MaxCallRecvMsgSize(1000)}, code: codes.ResourceExhausted},
		"not UTF-8":                {req: &testpb.EchoStatus{Message: "\xff"}, code: codes.Internal},
		"unknown compressor":       {req: sized(1), opts: []grpc.CallOption{grpc.UseCompressor("none such")}, code: codes.Internal},
		"credentials that fail":    {req: sized(1), opts: []grpc.CallOption{grpc.PerRPCCredentials(brokenCredentials{})}, code: codes.Internal},
		"bad header value":         {req: sized(1), header: []string{"user", "zoë"}, code: codes.Internal},
		"bad header key":           {req: sized(1), header: []string{"a b", "c"}, code: codes.Internal},
		"empty header key":         {req: sized(1), header: []string{"", "c"}, code: codes.Internal},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{}, func(s grpc.ServerStream) error {
				var p testpb.Payload
				if err := s.RecvMsg(&p); err != nil {
					return err
				}
				return s.SendMsg(&p)
			})
			ctx := metadata.AppendToOutgoingContext(t.Context(), tt.header...)
			if err := r.conn.Invoke(ctx, method, tt.req, &testpb.Payload{}, tt.opts...); status.Code(err) != tt.code {
				t.Errorf("got %v, want %v", err, tt.code)
			}
			r.wantTotals(ignored)
		})
	}
}

func TestMetadataOverTheServersLimitIsIgnored(t *testing.T) {
	eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
		target, stop := serve(answer(nil), grpc.MaxHeaderListSize(1000))
		r := rigFor(t, circuitbreaker.Settings{}, target, stop)
		if err := do(metadata.AppendToOutgoingContext(t.Context(), "user", strings.Repeat("a", 2000)), r); status.Code(err) != codes.Internal {
			t.Errorf("got %v", err)
		}
		r.wantTotals(ignored)
	})
}

func TestTooLargeInOtherServersWords(t *testing.T) {
	for message, want := range map[string]circuitbreaker.Counts{
		"gRPC message exceeds maximum size 4194304: 5118829":            ignored, // Java
		"Received message larger than max (17777780 vs. 4194304)":       ignored, // C, and so Python and Ruby
		"received metadata size exceeds soft limit (12333 vs. 8192)":    ignored,
		"Received message exceeds the maximum configured message size.": ignored, // .NET
		"message size 100 is larger than configured max 10":             ignored, // connect-go
		"message rate exceeds the quota":                                failure,
		"the queue is too large":                                        failure,
	} {
		t.Run(message, func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{}, answer(status.Error(codes.ResourceExhausted, message)))
			_ = call(t.Context(), r.conn)
			r.wantTotals(want)
		})
	}
}

func TestServersOwnFaultsAreFailuresWhateverTheyLookLike(t *testing.T) {
	badReply := handler(func(s grpc.ServerStream) error { return s.SendMsg(notUTF8) })
	cancels := answer(status.FromContextError(context.Canceled).Err())
	eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
		for name, server := range map[string]handler{
			"cannot marshal":                badReply,
			"cannot marshal, after headers": handler(sendHeader).then(badReply),
			"Canceled":                      cancels,
			"Canceled, after headers":       handler(sendHeader).then(cancels),
			"its own bad metadata":          answer(status.Error(codes.Internal, `header key "a b" contains illegal characters`)),
		} {
			t.Run(name, func(t *testing.T) {
				r, asked := newRig(t, circuitbreaker.Settings{}, server), 0
				r.interceptor.IsFailure = func(err error) bool { asked++; return breakergrpc.IsFailure(err) }
				if err := do(t.Context(), r); err == nil || asked != 1 {
					t.Errorf("got %v, and IsFailure was asked %d times", err, asked)
				}
				r.wantTotals(failure)
			})
		}
	})
}

func TestStreamThatTheServerResetsIsAFailure(t *testing.T) {
	eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
		server.Config.Protocols = new(http.Protocols)
		server.Config.Protocols.SetUnencryptedHTTP2(true)
		server.Start()
		r := rigFor(t, circuitbreaker.Settings{}, server.Listener.Addr().String(), server.Close)
		if err := do(t.Context(), r); status.Code(err) != codes.Internal {
			t.Errorf("got %v", err)
		}
		r.wantTotals(failure)
	})
}

func TestClosingTheConnectionIsIgnored(t *testing.T) {
	eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
		reached := make(chan struct{})
		r := newRig(t, circuitbreaker.Settings{}, handler(sendHeader).then(func(s grpc.ServerStream) error {
			close(reached)
			return hang(s)
		}))
		go func() { <-reached; r.conn.Close() }()
		if err := do(t.Context(), r); err == nil {
			t.Error("no error")
		}
		r.wantTotals(ignored)
	})
}

func TestWhoIsToBlameForACallThatIsNeverSent(t *testing.T) {
	briefly := func(t *testing.T) context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	t.Run("no free stream", func(t *testing.T) {
		target, stop := serve(hang, grpc.MaxConcurrentStreams(1))
		r := rigFor(t, circuitbreaker.Settings{}, target, stop)
		ctx, cancel := context.WithCancel(t.Context())
		r.open(ctx, bidi)
		if err := call(briefly(t), r.conn); status.Code(err) != codes.DeadlineExceeded {
			t.Errorf("got %v", err)
		}
		cancel()
		r.wantTotals(circuitbreaker.Counts{Requests: 2, Ignored: 2})
	})
	for code, wait := range map[codes.Code]bool{codes.Unavailable: false, codes.DeadlineExceeded: true} {
		t.Run(fmt.Sprint("no connection, ", code), func(t *testing.T) {
			r := newRig(t, circuitbreaker.Settings{}, hang, grpc.WithDefaultCallOptions(grpc.WaitForReady(wait)))
			r.stopServer()
			ctx := t.Context()
			if wait {
				ctx = briefly(t)
			}
			if err := call(ctx, r.conn); status.Code(err) != code {
				t.Errorf("got %v", err)
			}
			r.wantTotals(failure)
		})
	}
}

func TestErrorsOfAnInnerInterceptor(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want circuitbreaker.Counts
	}{
		"plain":             {status.Error(codes.Internal, ""), failure},
		"its own answer":    {status.Error(codes.InvalidArgument, ""), ignored},
		"marked ignored":    {circuitbreaker.Mark(errDown, circuitbreaker.Ignored), ignored},
		"marked a failure":  {circuitbreaker.Mark(status.Error(codes.NotFound, ""), circuitbreaker.Failure), failure},
		"typed nil":         {(*fs.PathError)(nil), failure},
		"wrapped typed nil": {fmt.Errorf("open: %w", (*fs.PathError)(nil)), failure},
	} {
		t.Run(name, func(t *testing.T) {
			eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
				r := newRig(t, circuitbreaker.Settings{}, hang,
					grpc.WithChainUnaryInterceptor(func(context.Context, string, any, any, *grpc.ClientConn, grpc.UnaryInvoker, ...grpc.CallOption) error {
						return c.err
					}),
					grpc.WithChainStreamInterceptor(func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
						return nil, c.err
					}))
				if err := do(t.Context(), r); err != c.err { //nolint:errorlint // it must be the very same
					t.Errorf("got %v", err)
				}
				r.wantTotals(c.want)
			})
		})
	}
	if !breakergrpc.IsFailure((*fs.PathError)(nil)) {
		t.Error("a typed nil is no failure")
	}
}

func TestServersWaitIsHonoured(t *testing.T) {
	retryInfo := func(wait time.Duration) handler {
		s, _ := status.New(codes.Unavailable, "down").WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
		return answer(s.Err())
	}
	pushback := func(ms string) handler {
		return func(s grpc.ServerStream) error {
			s.SetTrailer(metadata.Pairs("grpc-retry-pushback-ms", ms))
			return errDown
		}
	}
	const usual, longest = 10 * time.Second, time.Minute
	eachKind(t, func(t *testing.T, do func(context.Context, *rig) error) {
		for name, c := range map[string]struct {
			server handler
			want   time.Duration
		}{
			"RetryInfo":          {retryInfo(25 * time.Second), 25 * time.Second},
			"RetryInfo, long":    {retryInfo(time.Hour), longest},
			"pushback":           {pushback("25000"), 25 * time.Second},
			"pushback, long":     {pushback("99999999999999999999999"), longest},
			"pushback, negative": {pushback("-25000"), usual},
			"pushback, in words": {pushback("soon"), usual},
		} {
			t.Run(name, func(t *testing.T) {
				var heard *status.Status
				r := newRig(t, circuitbreaker.Settings{
					ConsecutiveFailures: 1, OpenTimeout: usual, MaxOpenTimeout: longest,
					Classify: func(err error) circuitbreaker.Outcome {
						heard = status.Convert(err)
						return circuitbreaker.Failure
					},
				}, c.server)
				_ = do(t.Context(), r)
				s := r.cb.Snapshot()
				if got := s.RetryAt.Sub(s.Generation.Start); got != c.want && (c.want != usual || got <= 0 || got > 2*usual) {
					t.Errorf("open for %v, want %v", got, c.want)
				}
				if heard.Code() != codes.Unavailable || heard.Message() != "down" {
					t.Errorf("Classify heard %v", heard)
				}
			})
		}
	})
}
