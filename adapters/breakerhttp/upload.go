package breakerhttp

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// An upload wraps a request body, to tell the caller's faults from the upstream's. Without it, a few clients of a
// proxy that break off their uploads, or send them slowly, would open the breaker for all the others.
type upload struct {
	permit   *circuitbreaker.Permit
	body     io.ReadCloser
	caller   context.Context
	declared int64 // the length, if positive
	read     int64
	wait     waitTimer

	closed, failed, wrongLength atomic.Bool
	waiting                     atomic.Bool // a Read is under way, or was when the caller's time ran out
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// hasSmallBody reports whether the body is short and can be had again. That is nearly always one in memory, which
// net/http sends in one packet with the headers only as long as no upload hides its type.
func hasSmallBody(req *http.Request) bool {
	const limit = 64 << 10
	return hasBody(req) && req.GetBody != nil && req.ContentLength > 0 && req.ContentLength <= limit
}

func (u *upload) Read(p []byte) (int, error) {
	if !u.complete() {
		u.wait.start(u.permit.AllowSilence)
	}
	u.waiting.Store(true)
	n, err := u.body.Read(p)
	u.waiting.Store(expired(u.caller))
	u.read += int64(n)
	if err != nil || u.complete() {
		u.wait.stop()
	}
	switch {
	case u.closed.Load(): // Base closes the body when the upstream fails, and that makes a Read fail too
	case err != nil && err != io.EOF:
		u.failed.Store(true)
	case u.declared > 0 && (u.read > u.declared || err == io.EOF && u.read < u.declared):
		u.wrongLength.Store(true)
	}
	return n, err
}

func (u *upload) complete() bool { return u.declared > 0 && u.read >= u.declared }

func (u *upload) Close() error {
	u.closed.Store(true)
	u.wait.stop()
	return u.body.Close()
}

// unreadable reports whether the body failed by itself. u may be nil.
func (u *upload) unreadable() bool { return u != nil && u.failed.Load() }

// unsendable reports whether the body was unreadable, or not of the declared length. u may be nil.
func (u *upload) unsendable() bool { return u.unreadable() || u != nil && u.wrongLength.Load() }

// stalled reports whether the upstream was waiting for more of the body when the caller gave up. u may be nil.
func (u *upload) stalled() bool { return u != nil && u.waiting.Load() }

// expired reads the clock as well, because [http.Client.Timeout] can end a request just before its context.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}
