package breakerhttp

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"
)

// A stage is how far a request has come on its way out.
type stage int

const (
	unreported stage = iota // Base has not asked for a connection, or does not report through httptrace
	queued                  // it has asked for one, and may be waiting because of MaxConnsPerHost
	dialing                 // it is resolving the host's name, connecting, or in the TLS handshake
	connected               // it has a connection, and over HTTP/2 may be waiting for a free stream
	sent                    // it has written the headers
)

// isLocal reports whether a request at this stage is held up by its own process.
func (s stage) isLocal() bool { return s == queued || s == connected }

// progress is what has happened to a request.
type progress struct {
	stage           stage
	since           time.Duration // when the stage began
	local, upstream time.Duration // the time spent in local stages, and in the others
	dialed          bool
	written         bool // Base has written the request, or given up, and no longer reads its body
}

// addTime adds the time since it was last called to the total of the present stage.
func (p *progress) addTime() {
	now := clock()
	if p.stage.isLocal() {
		p.local += now - p.since
	} else if p.stage != unreported {
		p.upstream += now - p.since
	}
	p.since = now
}

// A trace follows a request through Base, so that an error can be judged by what happened and not by its text.
// Base calls the hooks from goroutines of its own.
type trace struct {
	hooks  httptrace.ClientTrace
	values context.Context // holds the hooks, and nothing else

	mu       sync.Mutex
	call     call  // zero between requests
	asked    stage // the stage of a request that asks for a connection
	progress progress
	wait     waitTimer
}

// traces are reused because their hooks take more allocations than all the rest of a call.
var traces = sync.Pool{New: func() any {
	t := new(trace)
	t.hooks = httptrace.ClientTrace{
		GetConn:      t.getConn,
		DNSStart:     func(httptrace.DNSStartInfo) { t.dial() },
		ConnectStart: func(_, _ string) { t.dial() },
		GotConn:      func(httptrace.GotConnInfo) { t.reach(connected) },
		WroteHeaders: func() { t.reach(sent) },
		WroteRequest: t.wroteRequest,
	}
	t.values = httptrace.WithClientTrace(context.Background(), &t.hooks)
	return t
}}

func (t *trace) getConn(string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.enter(t.asked)
}

// dial leaves the stage alone if the request has already been given another connection.
func (t *trace) dial() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.progress.dialed = true; t.progress.stage == queued {
		t.enter(dialing)
	}
}

func (t *trace) reach(next stage) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.enter(next)
}

func (t *trace) wroteRequest(httptrace.WroteRequestInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.progress.written = true
}

// enter may go back a stage, when Base tries another connection. A request that was once sent stays so.
func (t *trace) enter(next stage) {
	p := &t.progress
	if p.stage == sent || t.call.Permit == nil {
		return
	}
	p.addTime()
	if p.stage = next; next.isLocal() {
		t.wait.start(t.call)
	} else {
		t.wait.stop()
	}
}

// A tracedContext is a request's context. It has the hooks of a trace until the round trip is over, and no longer,
// since the trace may then serve another request.
type tracedContext struct {
	context.Context
	hooks context.Context
	trace atomic.Pointer[trace]
}

func (c *tracedContext) Value(key any) any {
	if c.trace.Load() != nil {
		if value := c.hooks.Value(key); value != nil {
			return value
		}
	}
	return c.Context.Value(key)
}

// start makes c the context in which base is to send the request of call.
func (c *tracedContext) start(parent context.Context, call call, base http.RoundTripper) {
	t, asked := traces.Get().(*trace), queued
	if std, ok := base.(*http.Transport); ok && std.MaxConnsPerHost <= 0 {
		asked = dialing // there is no queue, so this holds even for a dialer that reports nothing
	}
	t.mu.Lock()
	t.call, t.asked, t.progress = call, asked, progress{}
	t.mu.Unlock()
	c.Context, c.hooks = parent, t.values
	if httptrace.ContextClientTrace(parent) != nil {
		both := t.hooks // a copy, since WithClientTrace adds the caller's hooks to it
		c.hooks = httptrace.WithClientTrace(parent, &both)
	}
	c.trace.Store(t)
}

// finish returns the progress of a round trip that is over. The trace is not reused if Base may still call its hooks:
// after an error, after a dial, which can outlast its request, or while the request is still being written.
func (c *tracedContext) finish(answered bool) progress {
	t := c.trace.Swap(nil)
	t.mu.Lock()
	p := t.progress
	t.call = call{}
	t.wait.stop()
	t.mu.Unlock()
	if answered && !p.dialed && (p.written || p.stage == unreported) {
		traces.Put(t)
	}
	return p
}

var epoch = time.Now()

// clock reads the monotonic clock alone, which is cheaper than time.Now. Only differences mean anything.
func clock() time.Duration { return time.Since(epoch) }
