package breakerhttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// stallLimit is how long a Read must have waited for Close to count against the upstream.
const stallLimit = 10 * time.Second

var (
	errNoResponse = errors.New("breakerhttp: Base returned neither a response nor an error")
	errStalled    = errors.New("breakerhttp: the caller gave up waiting for the response body")
)

// An exchange follows one admitted request to its end, and wraps the response body to see that end. Several ends
// may race, such as Read, Close and a cancellation; the permit counts the first.
type exchange struct {
	*circuitbreaker.Permit
	cb     *circuitbreaker.CircuitBreaker
	caller context.Context
	ctx    context.Context    // caller, with CallTimeout
	cancel context.CancelFunc // of ctx; nil without CallTimeout
	out    *http.Request      // the caller's request, or a copy with another context or the upload
	upload *upload            // nil if the request has no body, or a small one

	resp          *http.Response
	body          io.ReadCloser
	frames        *webFrames // nil unless it is gRPC-Web
	slot          *atomic.Pointer[exchange]
	stopLingering atomic.Pointer[func()]
	left          int64        // what has yet to come of the body's declared length
	readingSince  atomic.Int64 // by clock; 0 until it lingers
	reading       atomic.Bool  // the caller is waiting in Read
	gotByte       atomic.Bool
	mayPause      atomic.Bool // nothing is overdue: the body is complete, a stream that has delivered, or one that may be quiet
	longPoll      bool
	isStream      bool // it has no declared length, and answers with its first byte
}

func newExchange(permit *circuitbreaker.Permit, cb *circuitbreaker.CircuitBreaker, base http.RoundTripper, req *http.Request) *exchange {
	x := &exchange{Permit: permit, cb: cb, caller: req.Context(), out: req}
	x.ctx, x.cancel = requestContext(x.caller, permit)
	uploads := hasBody(req) && !hasSmallBody(req)
	if mayQueue(base) {
		x.out = withTrace(req, x)
	} else if uploads || isChild(x.ctx, x.caller) {
		x.out = req.WithContext(x.ctx)
	}
	if uploads {
		x.upload = &upload{permit: permit, body: req.Body, caller: x.caller, declared: req.ContentLength}
		x.out.Body = x.upload
	}
	return x
}

// requestContext returns the context for a request and, with CallTimeout, what ends it. In that case the permit's
// context will not do: it ends with the permit, and the body of a 503 is read after that.
func requestContext(caller context.Context, permit *circuitbreaker.Permit) (context.Context, context.CancelFunc) {
	ctx := permit.Context()
	if deadline, ok := ctx.Deadline(); ok && ctx.Done() != caller.Done() {
		return context.WithDeadline(caller, deadline)
	}
	return ctx, nil
}

// unanswered ends an exchange that got no response, and returns the error for the caller.
func (x *exchange) unanswered(req *http.Request, err error) error {
	defer x.release()
	_, says := circuitbreaker.OutcomeOf(err)
	switch {
	case says:
	case expired(x.caller):
		if x.upload.stalled() || waitedLocally(x.out.Context()) {
			x.Cancel()
		}
	case !expired(x.ctx) && isMalformed(req, err):
		x.Cancel()
		return circuitbreaker.Mark(err, circuitbreaker.Ignored) // for any breaker further out
	}
	x.settle(cmp.Or(err, errNoResponse))
	return err
}

// gotHeaders takes the response's headers, and its body too unless nothing is left to learn from that or to free.
func (x *exchange) gotHeaders(fault error, open *openBodies) {
	resp := x.resp
	// The body of an upgrade is the connection, with all its methods. No context governs it.
	over := resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols
	// HTTP/2 has an empty body of its own. Callers often leave one unclosed, but a gRPC client reads on to its trailers.
	empty := x.out.Method == http.MethodHead || resp.ProtoMajor >= 2 && resp.ContentLength == 0 && !hasType(resp, grpcType)
	if fault == nil && !over && !empty {
		x.awaitBody(open)
		resp.Body = x
		return
	}
	x.settle(fault)
	if over {
		x.release()
	} else if x.cancel != nil {
		resp.Body = x
	}
}

func (x *exchange) awaitBody(open *openBodies) {
	x.left = x.resp.ContentLength
	if hasType(x.resp, grpcWebType) {
		x.frames = new(webFrames)
	}
	if x.longPoll || x.left <= 0 && (hasType(x.resp, eventStream) || hasType(x.resp, grpcType)) {
		x.mayPause.Store(true)
	}
	// SlowCall stops at the headers, or it would blame every stream that is quiet.
	x.isStream = (x.left <= 0 || x.frames != nil) && x.cb.Settings().SlowCall == 0
	if !x.isStream {
		x.Answered()
	}
	open.add(x)
}

func (x *exchange) Read(p []byte) (int, error) {
	if x.ctx.Err() != nil {
		x.contextEnded()
	}
	if x.readingSince.Load() != 0 {
		x.readingSince.Store(int64(clock()))
	}
	x.reading.Store(true)
	n, err := x.body.Read(p)
	if n > 0 {
		x.got(p[:n])
	}
	if err == io.EOF {
		x.Done(grpcError(x.resp, x.resp.Trailer))
		x.release()
	} else if err != nil {
		x.readFailed(err)
		x.release()
	}
	x.reading.Store(false) // only now, or contextEnded could take a timeout for the caller's own delay
	return n, err
}

func (x *exchange) got(data []byte) {
	x.left -= int64(len(data))
	if x.left <= 0 {
		x.mayPause.Store(true)
	}
	if x.frames != nil {
		if trailer := x.frames.scan(data); trailer != nil {
			x.Done(grpcError(x.resp, trailer))
		}
	}
	if x.gotByte.Load() || x.frames.inTrailer() {
		return
	}
	x.gotByte.Store(true)
	if x.isStream {
		x.Answered()
	}
}

// Close settles the call first, since closing makes a Read under way fail.
func (x *exchange) Close() error {
	reading, since := x.reading.Load(), time.Duration(x.readingSince.Load())
	switch {
	case reading && since != 0 && !x.mayPause.Load() && clock()-since >= stallLimit:
		x.settle(errStalled)
	case reading && x.isStream && !x.gotByte.Load():
		x.Cancel()
	default:
		x.Done(nil)
	}
	defer x.release()
	return x.body.Close()
}

// contextEnded settles a call whose body may never be touched again. The caller's deadline is held against the
// upstream only if the caller was waiting for it.
func (x *exchange) contextEnded() {
	if x.caller.Err() != nil && !x.reading.Load() {
		x.Cancel()
	} else {
		x.readFailed(x.ctx.Err())
	}
}

// readFailed takes a cancellation whose cause is a deadline for the timeout that it is, if something was due: the rest
// of the body, or a stream's first byte. The breaker would ignore it.
func (x *exchange) readFailed(err error) {
	isWatch := x.longPoll && !acceptsEvents(x.out)
	due := !x.mayPause.Load() || !x.gotByte.Load() && !isWatch
	cause := context.Cause(x.caller)
	if due && x.caller.Err() == context.Canceled && isDeadline(cause) && !x.upload.unsendable() {
		x.Fail(cause)
	}
	x.settle(err)
}

func isDeadline(err error) bool {
	defer func() { _ = recover() }() // the methods of a typed-nil error may panic
	return errors.Is(err, context.DeadlineExceeded)
}

// crash ends an exchange in which Base or IsFailure panicked.
func (x *exchange) crash() {
	x.Fail(nil)
	if x.body != nil {
		x.body.Close()
	}
	x.release()
}

func (x *exchange) settle(err error) {
	if x.upload.unsendable() {
		x.Cancel()
	} else {
		x.Done(err)
	}
}
