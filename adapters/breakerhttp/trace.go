package breakerhttp

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// mayQueue reports whether base might keep a request waiting for a free connection or a free HTTP/2 stream.
func mayQueue(base http.RoundTripper) bool {
	std, ok := base.(*http.Transport)
	return !ok || std.MaxConnsPerHost > 0 || std.HTTP2 != nil
}

// A tracedContext is the context of a request that may be queued. It makes its trace when Base first looks for one.
type tracedContext struct {
	context.Context
	call  *call
	trace atomic.Pointer[trace]
	req   http.Request // the one that has this context, kept here to save an allocation
}

func withTrace(ctx context.Context, req *http.Request, c *call) *http.Request {
	traced := &tracedContext{Context: ctx, call: c}
	traced.req = *req.WithContext(traced)
	return &traced.req
}

// traceKeys has a value for each key under which httptrace keeps hooks.
var traceKeys = httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{ConnectStart: func(_, _ string) {}})

func (c *tracedContext) Value(key any) any {
	if traceKeys.Value(key) == nil {
		return c.Context.Value(key)
	}
	if c.trace.Load() == nil {
		c.trace.CompareAndSwap(nil, newTrace(c.Context, c.call))
	}
	return c.trace.Load().hooks.Value(key)
}

// A stage is how far a request has come on its way out.
type stage int

const (
	unreported stage = iota // Base has not asked for a connection
	queued                  // it has asked for one, and may be waiting because of MaxConnsPerHost
	dialing                 // it is resolving the host's name, connecting, or in the TLS handshake
	connected               // it has a connection, and over HTTP/2 may be waiting for a free stream
	sent                    // it has written the headers
)

// isLocal reports whether a request at this stage is held up by its own process.
func (s stage) isLocal() bool { return s == queued || s == connected }

// A trace times the stages of a request. Base calls the hooks from goroutines of its own.
type trace struct {
	hooks context.Context // the request's context, with our hooks beside the caller's
	call  *call

	mu    sync.Mutex
	stage stage
	since time.Duration // when the stage began
	lead  time.Duration // the time spent in local stages, less that spent in the others
	wait  waitTimer
}

func newTrace(ctx context.Context, c *call) *trace {
	t := &trace{call: c, since: clock()}
	t.hooks = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:      func(string) { t.enter(queued) },
		DNSStart:     func(httptrace.DNSStartInfo) { t.enter(dialing) },
		ConnectStart: func(_, _ string) { t.enter(dialing) },
		GotConn:      func(httptrace.GotConnInfo) { t.enter(connected) },
		WroteHeaders: func() { t.enter(sent) },
	})
	return t
}

// enter returns the stage that has ended. It may go back one, when Base tries another connection, but a dial goes on
// for others after its request has been given a connection, and a request that was once sent stays so.
func (t *trace) enter(next stage) (ended stage, lead time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ended, now := t.stage, clock()
	if ended.isLocal() {
		t.lead += now - t.since
	} else {
		t.lead -= now - t.since
	}
	t.since = now
	if ended != sent && (next != dialing || ended == queued) {
		t.stage = next
	}
	if t.stage.isLocal() {
		t.wait.start(t.excuseWait)
	} else {
		t.wait.stop()
	}
	return ended, t.lead
}

// excuseWait keeps a long wait in the queue from counting as silence, if the queue is known to move.
func (t *trace) excuseWait() {
	if c := t.call.cb.Counts(); c.Successes > 0 && c.ConsecutiveFailures == 0 {
		t.call.AllowSilence()
	}
}

// waitedLocally reports whether the request is in a queue of its own process, or has spent most of its time there. That
// is no excuse once calls are failing: the queue then waits for an upstream that hangs, in its answers or in its dials.
func waitedLocally(ctx context.Context) bool {
	c, ok := ctx.(*tracedContext)
	if !ok || c.trace.Load() == nil {
		return false
	}
	ended, lead := c.trace.Load().enter(sent)
	return (ended.isLocal() || lead > 0) && c.call.cb.Counts().ConsecutiveFailures == 0
}

var epoch = time.Now()

// clock reads the monotonic clock alone, which is cheaper than time.Now. Only differences mean anything.
func clock() time.Duration { return time.Since(epoch) }
