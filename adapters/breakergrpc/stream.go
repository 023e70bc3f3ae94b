package breakergrpc

import (
	"context"
	"io"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
)

// Stream is a [grpc.StreamClientInterceptor]. A stream is one call, which has answered once the client has seen
// the server's headers, and is counted when it ends. CallTimeout and MaxConcurrent apply to its whole life.
func (i *Interceptor) Stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if isHealthCheck(method) {
		return streamer(ctx, desc, cc, method, opts...)
	}
	permit, err := i.breaker(ctx, cc, method).Allow(ctx)
	if err != nil {
		return nil, asStatus(err)
	}
	ctx = permit.Context()
	s := &stream{interceptor: i, permit: permit, oneReply: !desc.ServerStreams}
	s.claim = context.AfterFunc(ctx, func() { i.settle(permit, status.FromContextError(ctx.Err()).Err()) })

	returned := false
	defer func() {
		if !returned && s.claim() {
			permit.Fail(nil)
		}
	}()
	s.ClientStream, err = streamer(ctx, desc, cc, method, append(slices.Clip(opts), grpc.OnFinish(s.finished))...)
	returned = true
	if err != nil {
		s.end(err)
		return nil, err
	}
	return s, nil
}

// A stream settles its permit with the ending that its caller sees, which an interceptor further in may have
// changed or retried. An ending that no method returns comes from the context or from [grpc.OnFinish].
type stream struct {
	grpc.ClientStream
	interceptor *Interceptor
	permit      *circuitbreaker.Permit
	oneReply    bool
	claim       func() bool           // true once, and never if the context has ended first
	status      atomic.Pointer[error] // as OnFinish last told it
	receiving   bool                  // RecvMsg has been called; gRPC forbids two such calls at once
}

func (s *stream) end(err error) {
	if s.claim() {
		defer s.permit.Fail(nil) // counts only if IsFailure panics
		s.interceptor.settle(s.permit, err)
	}
}

// finished ends the stream for the two codes that gRPC raises while the caller may be in no method: when the
// connection is closed, and at a timeout from the service config.
func (s *stream) finished(err error) {
	s.status.Store(&err)
	if code := status.Code(err); code == codes.Canceled || code == codes.DeadlineExceeded {
		s.end(err)
	}
}

func (s *stream) Header() (metadata.MD, error) {
	md, err := s.header()
	if err != nil {
		s.end(err)
	} else if final := s.status.Load(); md == nil && final != nil {
		s.end(*final) // gRPC has ended the stream, and keeps the error for a RecvMsg that may never come
	}
	return md, err
}

func (s *stream) header() (metadata.MD, error) {
	md, err := s.ClientStream.Header()
	if md != nil && err == nil {
		s.permit.Answered()
	}
	return md, err
}

func (s *stream) SendMsg(m any) error {
	err := s.ClientStream.SendMsg(m)
	if err != nil && err != io.EOF { //nolint:errorlint // a bare EOF only says that RecvMsg has the status
		s.end(err)
	}
	return err
}

func (s *stream) RecvMsg(m any) error {
	if !s.receiving {
		// RecvMsg waits for the headers anyway. Seeing them lets a watch with no news yet close the breaker.
		s.receiving = true
		_, _ = s.header()
	}
	err := s.ClientStream.RecvMsg(m)
	switch {
	case err == io.EOF: //nolint:errorlint // a wrapped EOF is a fault, not the end
		s.end(nil)
	case err != nil || s.oneReply:
		s.end(err)
	default:
		s.permit.Answered()
	}
	return err
}
