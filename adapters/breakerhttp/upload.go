package breakerhttp

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// An upload stands in for a request body, to tell the caller's faults from the upstream's. Without it, a few
// clients of a proxy that break off their uploads would open the breaker for all the others.
type upload struct {
	body     io.ReadCloser
	caller   context.Context
	declared int64 // the length, if positive
	sent     int64

	closed, broken atomic.Bool
	waiting        atomic.Bool // a Read is under way, or was when the caller's time ran out
}

// bodyCanFail is false for a body that can be had again. That is nearly always one in memory, which net/http
// sends in one packet with the headers only as long as it recognises the type.
func bodyCanFail(req *http.Request) bool {
	return req.Body != nil && req.Body != http.NoBody && req.GetBody == nil
}

func (u *upload) Read(p []byte) (int, error) {
	u.waiting.Store(true)
	n, err := u.body.Read(p)
	u.waiting.Store(expired(u.caller))
	u.sent += int64(n)
	wrongLength := u.declared > 0 && (u.sent > u.declared || err == io.EOF && u.sent < u.declared)
	// Base closes the body when the upstream fails, and that makes a Read fail too.
	if (wrongLength || err != nil && err != io.EOF) && !u.closed.Load() {
		u.broken.Store(true)
	}
	return n, err
}

func (u *upload) Close() error {
	u.closed.Store(true)
	return u.body.Close()
}

// broke reports whether the body failed by itself. u may be nil.
func (u *upload) broke() bool { return u != nil && u.broken.Load() }

// stalled reports whether the caller gave up while the upstream was waiting for more of the body. u may be nil.
func (u *upload) stalled() bool { return u != nil && u.waiting.Load() && expired(u.caller) }

// expired reads the clock as well, because [http.Client.Timeout] can end a request just before its context.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}

// malformed holds the beginnings of net/http's errors for a request that it will not send. They have no type.
var malformed = []string{
	"net/http: invalid header ",
	"net/http: invalid trailer ",
	"net/http: invalid method ",
	"net/http: can't write control character in Request.URL",
	"http: ContentLength=",
	"http: Request.ContentLength=",
	"http2: request body larger than specified content length",
	"request header list larger than peer's advertised limit",
}

// isMalformed keeps one user's input, such as a line break in a header, from opening the breaker for all.
func isMalformed(req *http.Request, err error) bool {
	if errors.Is(err, net.ErrClosed) {
		// HTTP/1 closes the connection on which it could not write a request, and may report that in place of why.
		err = rehearse(req)
	}
	for ; err != nil; err = errors.Unwrap(err) {
		text := err.Error()
		if slices.ContainsFunc(malformed, func(start string) bool { return strings.HasPrefix(text, start) }) {
			return true
		}
	}
	return false
}

// rehearse writes a copy of req to nowhere. A body that cannot be had again is left out: an upload has watched it.
func rehearse(req *http.Request) (err error) {
	again := req.WithContext(context.Background()) // which has no trace hooks
	switch {
	case req.Body == nil || req.Body == http.NoBody:
	case req.GetBody == nil:
		again.Body, again.ContentLength = nil, 0
	default:
		if again.Body, err = req.GetBody(); err != nil {
			return err
		}
	}
	return again.Write(io.Discard)
}
