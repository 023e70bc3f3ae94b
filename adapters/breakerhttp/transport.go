package breakerhttp

import (
	"net/http"
	"sync"

	"github.com/circuitbreaker/circuitbreaker"
)

// Transport is an [http.RoundTripper] that sends each request through the breaker of its upstream. The zero value
// is ready to use. It is safe for concurrent use; do not copy it or change its fields once it is in use.
//
// The caller gets Base's response or error, so a 503 is a response with a nil error. A request that the breaker
// refuses is not sent, and its error is a [*circuitbreaker.RejectedError].
//
// A call lasts until its response body ends or is closed, and so do CallTimeout and a MaxConcurrent slot. It is a
// failure if Base returns an error, if IsFailure or a Grpc-Status says so, or if the body breaks off or never comes. A
// request is ignored if it is cancelled, cannot read its own body, is one that net/http will not send, or runs out of
// time while it waits for a free connection.
type Transport struct {
	// Base sends the requests. Default: [http.DefaultTransport].
	Base http.RoundTripper
	// Breakers holds the breakers and their settings. Default: a private group with default settings.
	Breakers *circuitbreaker.Group
	// Key chooses a request's breaker in Breakers. Default: the URL's scheme, host and port, in lower case and
	// without a default port, such as "https://api.example" or "http://10.0.0.7:8080".
	Key func(*http.Request) string
	// IsFailure judges a response by its status and headers, and must leave its body alone. The breaker hears of
	// such a failure as a [*StatusError]. Default: 429, and 5xx but 501.
	IsFailure func(*http.Response) bool
	// IsLongPoll picks the requests that the upstream holds until it has news, so that their silence is not taken
	// for a hang. SlowCall and CallTimeout still apply to them. Default: [IsLongPoll].
	IsLongPoll func(*http.Request) bool

	makePrivate sync.Once
	private     *circuitbreaker.Group
	origins     originCache
	open        openBodies
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	cb := t.breaker(req)
	base := t.base()
	longPoll := t.isLongPoll(req)
	ctx := req.Context()
	if t.isMidway(req, cb) {
		ctx = circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityEssential)
	}
	permit, err := cb.Allow(ctx)
	if err != nil {
		if req.Body != nil {
			req.Body.Close()
		}
		return nil, err
	}
	x := newExchange(permit, cb, base, req)
	x.longPoll = longPoll
	if longPoll && acceptsEvents(req) {
		x.allowQuietStream()
	} else if longPoll {
		x.AllowSilence()
	}
	returned := false
	defer func() {
		if !returned {
			x.crash()
		}
	}()
	resp, err := base.RoundTrip(x.out)
	if err != nil || resp == nil {
		err = x.unanswered(req, err)
	} else {
		if resp.Request == x.out {
			resp.Request = req
		}
		x.resp, x.body = resp, resp.Body
		x.gotHeaders(t.fault(resp), &t.open)
	}
	returned = true
	return resp, err
}

// isMidway reports whether req follows a redirect from a request that cb has admitted, or from one that may have
// changed something. A refusal would tell the caller that nothing was sent.
func (t *Transport) isMidway(req *http.Request, cb *circuitbreaker.CircuitBreaker) bool {
	if req.Response == nil || req.Response.Request == nil {
		return false
	}
	earlier := req.Response.Request
	onlyReads := earlier.Method == "" || earlier.Method == http.MethodGet || earlier.Method == http.MethodHead
	return !onlyReads || t.breaker(earlier) == cb || t.isMidway(earlier, cb)
}

// CloseIdleConnections passes the call on to Base, as [http.Client.CloseIdleConnections] expects.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

func (t *Transport) group() *circuitbreaker.Group {
	if t.Breakers != nil {
		return t.Breakers
	}
	t.makePrivate.Do(func() {
		t.private, _ = circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0) // zero settings are valid
	})
	return t.private
}

func (t *Transport) breaker(req *http.Request) *circuitbreaker.CircuitBreaker {
	if t.Key != nil {
		return t.group().Get(t.Key(req))
	}
	if req.URL == nil {
		return t.group().Get("") // Base will say what is wrong
	}
	return t.group().Get(t.origins.key(req.URL))
}

// fault returns what the status and the headers show to be wrong with a response, or nil.
func (t *Transport) fault(resp *http.Response) error {
	failed := resp.StatusCode == http.StatusTooManyRequests || isServerFault(resp.StatusCode)
	if t.IsFailure != nil {
		failed = t.IsFailure(resp)
	}
	if failed {
		return newStatusError(resp.StatusCode, resp.Header)
	}
	return grpcError(resp, resp.Header)
}

func (t *Transport) isLongPoll(req *http.Request) bool {
	if t.IsLongPoll != nil {
		return t.IsLongPoll(req)
	}
	return IsLongPoll(req)
}
