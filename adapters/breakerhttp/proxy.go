package breakerhttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// ProxyErrorHandler is an ErrorHandler for [net/http/httputil.ReverseProxy]. It answers a breaker's refusal with
// 503 and Retry-After, a timeout with 504, a request body over the limit of [http.MaxBytesReader] with 413, and any
// other error with 502. The response holds none of the error's text and no breaker's name.
//
// Errors are logged to [slog.Default], except refusals and those of a client that has gone.
func ProxyErrorHandler(w http.ResponseWriter, r *http.Request, err error) {
	if refusal(err) == nil && r.Context().Err() != context.Canceled {
		slog.WarnContext(r.Context(), "proxy request failed", "host", r.URL.Host, "error", err)
	}
	if rejectedUpgrade(r) {
		err = circuitbreaker.Mark(err, circuitbreaker.Ignored)
	}
	writeError(w, err)
}

// rejectedUpgrade reports whether the proxy failed an upgrade without trying the upstream, as it does if the client
// names no valid protocol. It puts a trace on every request that it tries.
func rejectedUpgrade(r *http.Request) bool {
	return r.Header.Get("Upgrade") != "" && httptrace.ContextClientTrace(r.Context()) == nil
}

func writeError(w http.ResponseWriter, err error) {
	if outcome, says := circuitbreaker.OutcomeOf(err); says && outcome != circuitbreaker.Failure {
		reportCause(w, err)
	}
	code := statusOf(err)
	if refused := refusal(err); refused != nil {
		w.Header().Set("Retry-After", formatRetryAfter(refused.RetryAt))
		code = http.StatusServiceUnavailable
	}
	http.Error(w, http.StatusText(code), code)
}

// refusal returns the refusal in err, or nil.
func refusal(err error) (refused *circuitbreaker.RejectedError) {
	defer func() { _ = recover() }() // the methods of a typed-nil error may panic
	errors.As(err, &refused)
	return refused
}

func statusOf(err error) (code int) {
	code = http.StatusBadGateway
	defer func() { _ = recover() }() // the methods of a typed-nil error may panic
	var timeout interface{ Timeout() bool }
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return http.StatusRequestEntityTooLarge
	case errors.As(err, &timeout) && timeout.Timeout():
		return http.StatusGatewayTimeout
	}
	return code
}

// formatRetryAfter rounds up, so that a client that obeys is not refused again. An unknown time is one second.
func formatRetryAfter(at time.Time) string {
	wait := max(time.Until(at), 1)
	return strconv.FormatInt(int64((wait-1)/time.Second)+1, 10)
}
