package breakerhttp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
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
	if !isRefusal(err) && r.Context().Err() != context.Canceled {
		slog.WarnContext(r.Context(), "proxy request failed", "host", r.URL.Host, "error", err)
	}
	writeError(w, err)
}

func isRefusal(err error) bool {
	return errors.Is(err, circuitbreaker.ErrOpenState) || errors.Is(err, circuitbreaker.ErrMaxConcurrent)
}

func writeError(w http.ResponseWriter, err error) {
	var (
		refusal  *circuitbreaker.RejectedError
		tooLarge *http.MaxBytesError
		timeout  interface{ Timeout() bool }
	)
	code := http.StatusBadGateway
	switch {
	case errors.As(err, &refusal):
		code = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", formatRetryAfter(refusal.RetryAt))
		excuse(w)
	case errors.As(err, &tooLarge):
		code = http.StatusRequestEntityTooLarge
	case errors.As(err, &timeout) && timeout.Timeout():
		code = http.StatusGatewayTimeout
	}
	writeStatus(w, code)
}

func writeStatus(w http.ResponseWriter, code int) { http.Error(w, http.StatusText(code), code) }

// formatRetryAfter rounds up, so that a client that obeys is not refused again. An unknown time is one second.
func formatRetryAfter(at time.Time) string {
	wait := max(time.Until(at), 1)
	return strconv.FormatInt(int64((wait-1)/time.Second)+1, 10)
}
