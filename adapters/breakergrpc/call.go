package breakergrpc

import (
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
)

// A call records what happened to an RPC. Its status alone does not tell: client and server use the same codes.
type call struct {
	interceptor     *Interceptor
	conn            *grpc.ClientConn
	header, trailer metadata.MD // gRPC sets both just before OnFinish, if it opened a stream to the server
	last            atomic.Pointer[attempt]
}

// An attempt is one RPC that gRPC has finished. An interceptor further in may make several for one call.
type attempt struct {
	err     error
	sent    bool // the request's headers went out
	replied bool // the server sent headers or trailers
	trailer metadata.MD
}

// observe returns opts with the options that fill in c. onFinish must call c.finished.
func (c *call) observe(opts []grpc.CallOption, onFinish func(error)) []grpc.CallOption {
	c.last.Store(noAttempt)
	return append(slices.Clip(opts), grpc.Header(&c.header), grpc.Trailer(&c.trailer), grpc.OnFinish(onFinish))
}

var (
	succeeded = &attempt{sent: true, replied: true}
	noAttempt = &attempt{sent: true} // whatever an interceptor further in returns by itself is like a lost request
)

func (c *call) finished(err error) {
	last := succeeded
	if err != nil {
		// A status that comes without headers has a content type among its trailers.
		last = &attempt{err, c.trailer != nil, len(c.header)+len(c.trailer) > 0, c.trailer}
	}
	c.header, c.trailer = nil, nil
	c.last.Store(last)
}

func (c *call) connIs(state connectivity.State) bool {
	return c.conn != nil && c.conn.GetState() == state
}
