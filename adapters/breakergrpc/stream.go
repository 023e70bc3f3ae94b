package breakergrpc

import (
	"context"
	"io"
	"reflect"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
)

// Stream is a [grpc.StreamClientInterceptor]. A stream is one call, which has answered once the client has seen
// the server's headers, and is counted when it ends. A watch may have no message for hours, so a stream's silence
// is not taken for a hang. CallTimeout and MaxConcurrent apply to its whole life.
func (i *Interceptor) Stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if isHealthCheck(method) {
		return streamer(ctx, desc, cc, method, opts...)
	}
	permit, err := i.breaker(ctx, cc, method).Allow(ctx)
	if err != nil {
		return nil, asStatus(err)
	}
	permit.AllowSilence()
	ctx = permit.Context()
	s := &stream{call: call{interceptor: i, conn: cc}, permit: permit, oneReply: !desc.ServerStreams}
	defer func() {
		if !s.open.Load() {
			permit.Fail(nil) // counts only after a panic
		}
	}()
	s.ClientStream, err = streamer(ctx, desc, cc, method, s.observe(opts, s.finished)...)
	if err != nil {
		s.settle(permit, err)
		return nil, err
	}
	s.claim = context.AfterFunc(ctx, func() { s.settle(permit, status.FromContextError(ctx.Err()).Err()) })
	s.open.Store(true)
	s.endUnread()
	return s, nil
}

// A stream settles its permit with the ending that its caller sees, which an interceptor further in may have
// changed or retried. An ending that no method returns comes from the context or from [grpc.OnFinish].
type stream struct {
	grpc.ClientStream
	call
	permit    *circuitbreaker.Permit
	oneReply  bool
	claim     func() bool // true once, and never if the context has ended first
	open      atomic.Bool // ClientStream and claim are set
	sending   atomic.Bool // SendMsg is under way
	receiving bool        // RecvMsg has been called; gRPC forbids two such calls at once
}

func (s *stream) end(err error) {
	if s.claim() {
		defer s.permit.Fail(nil) // counts only if IsFailure panics
		s.settle(s.permit, err)
	}
}

func (s *stream) finished(err error) {
	if s.sending.Load() && status.Code(err) == codes.Internal {
		s.last.Store(&attempt{err: err}) // SendMsg fails only for a message that it would not send
	} else {
		s.call.finished(err)
	}
	s.endUnread()
}

// endUnread ends a stream that gRPC has finished with an error, which the caller may never ask for: the connection
// was closed, the service config's timeout passed, or the caller read only the headers.
func (s *stream) endUnread() {
	if last := s.last.Load(); last.err != nil && s.open.Load() && s.isLastAttempt() {
		s.end(last.err)
	}
}

// isLastAttempt is false if an interceptor further in has wrapped the stream, since it may try again in RecvMsg.
func (s *stream) isLastAttempt() bool {
	t := reflect.TypeOf(s.ClientStream)
	unwrapped := t.Kind() == reflect.Pointer && t.Elem().PkgPath() == reflect.TypeFor[grpc.ClientConn]().PkgPath()
	return unwrapped || s.connIs(connectivity.Shutdown)
}

func (s *stream) Header() (metadata.MD, error) {
	md, err := s.ClientStream.Header()
	switch {
	case err != nil:
		s.end(err)
	case md != nil:
		s.permit.Answered()
	case s.last.Load() == succeeded:
		s.end(nil) // gRPC has ended the stream, and the caller may never call RecvMsg
	}
	return md, err
}

func (s *stream) SendMsg(m any) error {
	s.sending.Store(true)
	err := s.ClientStream.SendMsg(m)
	s.sending.Store(false)
	if err != nil && err != io.EOF { //nolint:errorlint // a bare EOF only says that RecvMsg has the status
		s.end(err)
	}
	return err
}

func (s *stream) RecvMsg(m any) error {
	if !s.receiving {
		// RecvMsg waits for the headers anyway. Seeing them lets a watch with no news yet close the breaker.
		s.receiving = true
		if md, _ := s.ClientStream.Header(); md != nil {
			s.permit.Answered()
		}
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
