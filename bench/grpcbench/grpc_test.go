package grpcbench

import (
	"context"
	"fmt"
	"io"
	"testing"

	fsbreaker "github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc"
)

const method = "/shop.Prices/Get"

// idle returns a connection that only lends its target: the stubs never make it dial.
func idle(b *testing.B) *grpc.ClientConn {
	conn, err := grpc.NewClient("127.0.0.1:50051", grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	return conn
}

func stub(_ context.Context, _ string, _, _ any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	finish(opts)
	return nil
}

// finish reports a success as gRPC does. Without that the interceptor would take the reply for one from a cache.
func finish(opts []grpc.CallOption) {
	for _, opt := range opts {
		if o, ok := opt.(grpc.OnFinishCallOption); ok {
			o.OnFinish(nil)
		}
	}
}

func bare(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoker(ctx, method, req, reply, cc, opts...)
}

func BenchmarkUnary(b *testing.B) {
	for _, c := range []struct {
		name string
		ctx  context.Context
	}{{"background", context.Background()}, {"cancellable", b.Context()}} {
		for _, i := range []struct {
			name      string
			intercept grpc.UnaryClientInterceptor
		}{
			{"bare", bare},
			{"breakergrpc", new(breakergrpc.Interceptor).Unary},
			{"failsafegrpc", failsafegrpc.NewUnaryClientInterceptor(fsbreaker.NewWithDefaults[any]())},
		} {
			b.Run(c.name+"/"+i.name, func(b *testing.B) {
				b.ReportAllocs()
				conn := idle(b)
				for b.Loop() {
					if err := i.intercept(c.ctx, method, nil, nil, conn, stub); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

type stubStream struct {
	grpc.ClientStream
	left int
	opts []grpc.CallOption
}

var header = metadata.MD{}

func (s *stubStream) Header() (metadata.MD, error) { return header, nil }

func (s *stubStream) RecvMsg(any) error {
	if s.left--; s.left < 0 {
		finish(s.opts)
		return io.EOF
	}
	return nil
}

func BenchmarkStream(b *testing.B) {
	for _, messages := range []int{10, 100} {
		b.Run(fmt.Sprint(messages, "messages"), func(b *testing.B) {
			b.ReportAllocs()
			ctx, conn, desc, i := b.Context(), idle(b), &grpc.StreamDesc{ServerStreams: true}, new(breakergrpc.Interceptor)
			streamer := func(_ context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				return &stubStream{left: messages, opts: opts}, nil
			}
			for b.Loop() {
				s, err := i.Stream(ctx, desc, conn, method, streamer)
				for err == nil {
					err = s.RecvMsg(nil)
				}
				if err != io.EOF { //nolint:errorlint // gRPC never wraps it
					b.Fatal(err)
				}
			}
		})
	}
}
