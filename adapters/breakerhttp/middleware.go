package breakerhttp

import (
	"context"
	"fmt"
	"net/http"
	"reflect"

	"github.com/circuitbreaker/circuitbreaker"
)

// Middleware returns a wrapper that runs a handler through cb. A request that cb refuses gets 503 with
// Retry-After, and does not reach the handler.
//
// A call lasts until the handler returns. It is a failure if the handler panics, or answers 5xx but 501, which cb
// hears of as a [*StatusError]. A 429 is no failure here: it is about one client, and cb speaks for all. A request
// whose client leaves before the answer, or breaks off its upload, is ignored. So is one that an inner
// Middleware refuses, or that a reverse proxy with [ProxyErrorHandler] refuses or will not send. If a handler
// returns after CallTimeout with no answer, the client gets 504.
//
// Middleware panics if cb is nil.
func Middleware(cb *circuitbreaker.CircuitBreaker) func(http.Handler) http.Handler {
	if cb == nil {
		panic("breakerhttp: Middleware needs a breaker, and got nil")
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(cb, next, w, r) })
	}
}

func serve(cb *circuitbreaker.CircuitBreaker, next http.Handler, w http.ResponseWriter, r *http.Request) {
	permit, err := cb.Allow(r.Context())
	if err != nil {
		writeError(w, err)
		return
	}
	rec := &recorder{ResponseWriter: w, call: permit}
	if IsLongPoll(r) {
		rec.call.AllowSilence()
	}
	inner := r
	uploads := hasBody(r) && r.ContentLength != 0 // over HTTP/2 an empty body is not NoBody
	if uploads || isChild(permit.Context(), r.Context()) {
		inner = r.WithContext(permit.Context())
		// The server looks in r for temporary files to remove, and outer middleware for the form and the route.
		defer func() {
			r.Form, r.PostForm, r.MultipartForm, r.Pattern = inner.Form, inner.PostForm, inner.MultipartForm, inner.Pattern
		}()
	}
	if uploads {
		rec.upload = watchBody(permit, r, inner)
		defer rec.upload.wait.stop()
	}
	returned := false
	defer func() {
		if !returned {
			crashed(rec, recover())
		}
	}()
	next.ServeHTTP(rec, inner)
	returned = true

	if !rec.committed && permit.Context().Err() == context.DeadlineExceeded {
		writeError(w, context.DeadlineExceeded) // or net/http would send an empty 200
	}
	rec.settle()
}

// isChild reports whether ctx, which is parent or a child of it, is the child. A child is always a pointer, and ==
// on other contexts can panic.
func isChild(ctx, parent context.Context) bool {
	return reflect.TypeOf(ctx).Kind() == reflect.Pointer && ctx != parent
}

// crashed settles the call of a handler that panicked with v, or ended its goroutine, and lets that travel on.
func crashed(rec *recorder, v any) {
	switch {
	case v == nil:
		rec.call.Fail(nil)
		return
	case v == http.ErrAbortHandler && rec.clientGone(): //nolint:errorlint // net/http compares it so too
		// A reverse proxy aborts whichever side broke off.
		rec.settle()
	default:
		rec.call.Fail(fmt.Errorf("handler panicked: %v", v))
	}
	panic(v)
}
