package breakerhttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/circuitbreaker/circuitbreaker"
)

var errNoResponse = errors.New("breakerhttp: Base returned neither a response nor an error")

// An exchange follows one admitted request to its end, and stands in for the response body to see that end. Several
// ends may race, such as Read, Close and a cancellation; the permit counts the first.
type exchange struct {
	permit *circuitbreaker.Permit
	caller context.Context
	ctx    context.Context    // caller, with CallTimeout
	cancel context.CancelFunc // of ctx; nil if that is caller
	upload *upload            // nil unless the request body can fail

	body    io.ReadCloser
	reading atomic.Bool // the caller is waiting for the upstream
	watch   watch
}

// newExchange also returns the request to send: req, or a copy if something in it has to change.
func newExchange(permit *circuitbreaker.Permit, req *http.Request) (*exchange, *http.Request) {
	caller := req.Context()
	ctx, cancel := callTimeout(caller, permit)
	if cancel == nil && !bodyCanFail(req) {
		return &exchange{permit: permit, caller: caller, ctx: ctx}, req
	}
	// One allocation holds all three.
	all := &struct {
		exchange exchange
		upload   upload
		out      http.Request
	}{
		exchange{permit: permit, caller: caller, ctx: ctx, cancel: cancel},
		upload{body: req.Body, caller: caller, declared: req.ContentLength},
		*req.WithContext(ctx),
	}
	if bodyCanFail(req) {
		all.exchange.upload, all.out.Body = &all.upload, &all.upload
	}
	return &all.exchange, &all.out
}

// callTimeout returns the context for a request and, if that is a new one for CallTimeout, what ends it. The
// permit's context will not do: it ends with the permit, and the body of a 503 is read after that.
func callTimeout(caller context.Context, permit *circuitbreaker.Permit) (context.Context, context.CancelFunc) {
	if !hasEarlierDeadline(permit.Context(), caller) {
		return caller, nil
	}
	deadline, _ := permit.Context().Deadline()
	return context.WithDeadline(caller, deadline)
}

// hasEarlierDeadline compares deadlines because == on two contexts can panic.
func hasEarlierDeadline(child, parent context.Context) bool {
	deadline, ok := child.Deadline()
	if !ok {
		return false
	}
	inherited, _ := parent.Deadline()
	return !deadline.Equal(inherited)
}

// unanswered ends an exchange that got no response.
func (x *exchange) unanswered(req *http.Request, err error) {
	if x.upload.stalled() || isMalformed(req, err) {
		x.permit.Cancel()
	}
	x.settle(cmp.Or(err, errNoResponse))
	x.release()
}

// answered takes the response's headers, and its body too unless nothing is left to learn from that or to free.
func (x *exchange) answered(resp *http.Response, method string, failed bool, unfinished *watchlist) {
	// The body of an upgrade is the connection, with all its methods. No context governs it.
	over := resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols
	switch {
	case failed:
		x.settle(newStatusError(resp.StatusCode, resp.Header))
	case over || method == http.MethodHead || resp.ProtoMajor >= 2 && resp.ContentLength == 0:
		// HTTP/2 has an empty body of its own. Callers often leave an empty body unclosed.
		x.permit.Done(nil)
	default:
		x.permit.Answered()
		resp.Body = x
		unfinished.add(x)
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
	x.reading.Store(true)
	n, err := x.body.Read(p)
	if err == io.EOF {
		x.permit.Done(nil)
		x.release()
	} else if err != nil {
		x.settle(err)
		x.release()
	}
	x.reading.Store(false) // only now, or contextEnded could take a timeout for the caller's own delay
	return n, err
}

func (x *exchange) Close() error {
	x.permit.Done(nil) // first, since closing makes a Read under way fail
	defer x.release()
	return x.body.Close()
}

// contextEnded settles a call whose body may never be touched again. The caller's deadline is held against the
// upstream only if the caller was waiting for it.
func (x *exchange) contextEnded() {
	if x.caller.Err() != nil && !x.reading.Load() {
		x.permit.Cancel()
	}
	x.settle(x.ctx.Err())
}

// crash ends an exchange in which Base or IsFailure panicked.
func (x *exchange) crash() {
	x.permit.Fail(nil)
	if x.body != nil {
		x.body.Close()
	}
	x.release()
}

func (x *exchange) settle(err error) {
	if x.upload.broke() {
		x.permit.Cancel()
	} else {
		x.permit.Done(err)
	}
}

func (x *exchange) release() {
	x.watch.end()
	if x.cancel != nil {
		x.cancel()
	}
}
