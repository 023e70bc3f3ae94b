package breakerhttp

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"time"
)

// mayQueue reports whether base might keep a request waiting for a free connection or a free HTTP/2 stream.
func mayQueue(base http.RoundTripper) bool {
	std, ok := base.(*http.Transport)
	return !ok || std.MaxConnsPerHost > 0 || std.HTTP2 != nil
}

// A trace is the context of a request that may be queued, and times its wait. The request is queued from asking for a
// connection until it dials, and from having one until its headers are written.
type trace struct {
	context.Context
	call *exchange
	req  http.Request // the one that has this context, kept here to save an allocation

	begin     sync.Once // when Base first looks for hooks
	began     time.Duration
	withHooks context.Context

	mu       sync.Mutex // Base calls the hooks from goroutines of its own
	isQueued bool
	queuedAt time.Duration
	waited   time.Duration // in the queues that it has left
	wait     waitTimer
}

func withTrace(req *http.Request, x *exchange) *http.Request {
	t := &trace{Context: x.ctx, call: x}
	t.req = *req.WithContext(t)
	return &t.req
}

// traceKeys has a value for each key under which httptrace keeps hooks.
var traceKeys = httptrace.WithClientTrace(context.Background(), &httptrace.ClientTrace{ConnectStart: func(_, _ string) {}})

func (t *trace) Value(key any) any {
	if traceKeys.Value(key) == nil {
		return t.Context.Value(key)
	}
	t.begin.Do(t.addHooks)
	return t.withHooks.Value(key)
}

func (t *trace) addHooks() {
	t.began = clock()
	t.withHooks = httptrace.WithClientTrace(t.Context, &httptrace.ClientTrace{
		GetConn:      func(string) { t.enterQueue() },
		DNSStart:     func(httptrace.DNSStartInfo) { t.leaveQueue() },
		ConnectStart: func(_, _ string) { t.leaveQueue() },
		GotConn:      func(httptrace.GotConnInfo) { t.enterQueue() },
		WroteHeaders: t.leaveQueue,
	})
}

func (t *trace) enterQueue() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.isQueued {
		t.isQueued, t.queuedAt = true, clock()
		t.wait.start(t.excuseWait)
	}
}

func (t *trace) leaveQueue() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isQueued {
		t.isQueued = false
		t.waited += clock() - t.queuedAt
		t.wait.stop()
	}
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
	t, ok := ctx.(*trace)
	if !ok || t.call.cb.Counts().ConsecutiveFailures > 0 {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.isQueued || t.waited > 0 && t.waited > (clock()-t.began)/2 // began is set once it has waited
}

var epoch = time.Now()

// clock reads the monotonic clock alone, which is cheaper than time.Now. Only differences mean anything.
func clock() time.Duration { return time.Since(epoch) }
