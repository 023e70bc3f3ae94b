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
	call
	caller context.Context
	ctx    tracedContext      // caller, with CallTimeout
	cancel context.CancelFunc // of ctx; nil without CallTimeout
	out    http.Request       // the caller's request, with ctx and the upload
	upload *upload            // nil if the request has no body, or a small one

	body         io.ReadCloser
	stopWatching func() bool  // nil unless ctx is watched
	left         int64        // what has yet to come of the body's declared length
	reading      atomic.Bool  // the caller is waiting in Read
	mayPause     atomic.Bool  // nothing is overdue: the body is complete, a stream that has delivered, or a long poll's
	readingSince atomic.Int64 // by clock, unless mayPause
}

func newExchange(c call, base http.RoundTripper, req *http.Request) *exchange {
	ctx, cancel := requestContext(req.Context(), c.Permit)
	x := &exchange{call: c, caller: req.Context(), cancel: cancel}
	x.ctx.start(ctx, c, base)
	x.out = *req.WithContext(&x.ctx)
	if hasBody(req) && !hasSmallBody(req) {
		x.upload = &upload{call: c, body: req.Body, caller: x.caller, declared: req.ContentLength}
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
	p := x.ctx.finish(false)
	switch _, says := circuitbreaker.OutcomeOf(err); {
	case says:
	case expired(x.caller):
		if x.upload.stalled() || x.waitedLocally(p) {
			x.Cancel()
		}
	case !expired(&x.ctx) && isMalformed(req, p, err):
		x.Cancel()
		return circuitbreaker.Mark(err, circuitbreaker.Ignored) // for any breaker further out
	}
	x.settle(cmp.Or(err, errNoResponse))
	return err
}

// waitedLocally reports whether the caller's time ran out in a queue of its own process, or was mostly spent there.
// Behind an upstream that hangs, nearly every request spends most of its time in the queue, so that is no excuse
// once calls are failing.
func (x *exchange) waitedLocally(p progress) bool {
	p.addTime()
	return p.stage.isLocal() || p.local > p.upstream && x.cb.Counts().ConsecutiveFailures == 0
}

// answered takes the response's headers, and its body too unless nothing is left to learn from that or to free.
func (x *exchange) answered(resp *http.Response, failed bool) {
	x.ctx.finish(true)
	// The body of an upgrade is the connection, with all its methods. No context governs it.
	over := resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols
	switch {
	case failed:
		x.settle(newStatusError(resp.StatusCode, resp.Header))
	case over || x.out.Method == http.MethodHead || resp.ProtoMajor >= 2 && resp.ContentLength == 0:
		// HTTP/2 has an empty body of its own. Callers often leave an empty body unclosed.
		x.Done(nil)
	default:
		x.Answered()
		if x.left = resp.ContentLength; x.left <= 0 && listsItem(resp.Header["Content-Type"], eventStream) {
			x.mayPause.Store(true)
		}
		if x.ctx.Done() != nil {
			x.stopWatching = context.AfterFunc(x.ctx.Context, x.contextEnded)
		}
		resp.Body = x
		return
	}
	if over {
		x.release()
	} else if x.cancel != nil {
		resp.Body = x
	}
}

func (x *exchange) Read(p []byte) (int, error) {
	if x.ctx.Err() != nil {
		x.contextEnded()
	}
	if !x.mayPause.Load() {
		x.readingSince.Store(int64(clock()))
	}
	x.reading.Store(true)
	n, err := x.body.Read(p)
	if x.left -= int64(n); n > 0 && x.left <= 0 {
		x.mayPause.Store(true)
	}
	if err == io.EOF {
		x.Done(nil)
		x.release()
	} else if err != nil {
		x.readFailed(err)
		x.release()
	}
	x.reading.Store(false) // only now, or contextEnded could take a timeout for the caller's own delay
	return n, err
}

// Close settles the call first, since closing makes a Read under way fail.
func (x *exchange) Close() error {
	if x.reading.Load() && !x.mayPause.Load() && clock()-time.Duration(x.readingSince.Load()) >= stallLimit {
		x.settle(errStalled)
	} else {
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

// readFailed takes a cancellation whose cause is a deadline for the timeout that it is. The breaker would ignore it.
func (x *exchange) readFailed(err error) {
	if x.caller.Err() == context.Canceled && !x.mayPause.Load() && !x.upload.unsendable() {
		if cause := context.Cause(x.caller); isDeadline(cause) {
			x.Fail(cause)
		}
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

// release lets go of the contexts, so that one that lives long does not keep the exchange.
func (x *exchange) release() {
	if x.stopWatching != nil {
		x.stopWatching()
	}
	if x.cancel != nil {
		x.cancel()
	}
}
