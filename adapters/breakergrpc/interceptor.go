// Package breakergrpc guards a gRPC client's calls and streams with circuit breakers.
package breakergrpc

import (
	"context"
	"errors"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
)

// An Interceptor gives a client the two interceptors [Interceptor.Unary] and [Interceptor.Stream], which share
// their breakers. The zero value keeps a breaker with default settings for each target. Do not copy or change an
// Interceptor after its first call.
//
// A refusal has the code Unavailable, and wraps the [*circuitbreaker.RejectedError]. Calls to the standard health
// service are neither refused nor counted.
type Interceptor struct {
	// Breakers holds a breaker for each key. Default: a group of the interceptor's own.
	Breakers *circuitbreaker.Group
	// Key chooses a call's breaker. method has the form "/package.Service/Method". Default: cc.Target().
	Key func(ctx context.Context, cc *grpc.ClientConn, method string) string
	// IsFailure reports whether an error is the server's fault, which the breaker then judges with Classify. Any other
	// reply is a success. It is not asked about an error that says how it counts, nor about the client's own doing: a
	// cancellation, a request that gRPC would not send, or a message that is too large. Default: [IsFailure].
	IsFailure func(error) bool
	// IsLongPoll picks the unary methods that the server holds until it has news, so that their silence is not
	// taken for a hang. That is so for every stream already. SlowCall and CallTimeout still apply. Default: none.
	IsLongPoll func(method string) bool

	once      sync.Once
	group     *circuitbreaker.Group
	isFailure func(error) bool
}

// Unary is a [grpc.UnaryClientInterceptor].
func (i *Interceptor) Unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if isHealthCheck(method) {
		return invoker(ctx, method, req, reply, cc, opts...)
	}
	permit, err := i.breaker(ctx, cc, method).Allow(ctx)
	if err != nil {
		return asStatus(err)
	}
	defer permit.Fail(nil) // counts only after a panic
	if i.IsLongPoll != nil && i.IsLongPoll(method) {
		permit.AllowSilence()
	}
	c := &call{interceptor: i, conn: cc}
	err = invoker(permit.Context(), method, req, reply, cc, c.observe(opts, c.finished)...)
	c.settle(permit, err)
	return err
}

// isHealthCheck spares the calls whose purpose is to learn the truth about the server.
func isHealthCheck(method string) bool { return strings.HasPrefix(method, "/grpc.health.v1.Health/") }

func (i *Interceptor) breaker(ctx context.Context, cc *grpc.ClientConn, method string) *circuitbreaker.CircuitBreaker {
	i.once.Do(i.fillDefaults)
	if i.Key != nil {
		return i.group.Get(i.Key(ctx, cc, method))
	}
	return i.group.Get(cc.Target())
}

func (i *Interceptor) fillDefaults() {
	i.group = i.Breakers
	if i.group == nil {
		i.group, _ = circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0) // the zero settings are valid
	}
	i.isFailure = i.IsFailure
	if i.isFailure == nil {
		i.isFailure = IsFailure
	}
}

// asStatus gives an error of Allow the code that a gRPC caller expects.
func asStatus(err error) error {
	if rejected, ok := errors.AsType[*circuitbreaker.RejectedError](err); ok {
		return refusal{rejected}
	}
	return status.FromContextError(err).Err()
}

type refusal struct{ rejected *circuitbreaker.RejectedError }

func (r refusal) Error() string { return r.GRPCStatus().String() }
func (r refusal) Unwrap() error { return r.rejected }
func (r refusal) GRPCStatus() *status.Status {
	return status.New(codes.Unavailable, r.rejected.Error())
}
