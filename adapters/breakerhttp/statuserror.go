package breakerhttp

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A StatusError is how a breaker hears of a response that counts as a failure. It reaches Classify,
// [circuitbreaker.Transition.Err] and [circuitbreaker.RejectedError.Cause]. The caller gets the response instead.
type StatusError struct {
	StatusCode int
	GRPCCode   int // the Grpc-Status, if that is what failed

	retryAfter time.Duration
}

func newStatusError(code int, h http.Header) *StatusError {
	return &StatusError{StatusCode: code, retryAfter: parseRetryAfter(h)}
}

func (e *StatusError) Error() string {
	if e.GRPCCode != 0 {
		return "gRPC " + grpcFaults[e.GRPCCode]
	}
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
}

// RetryAfter returns the wait that the response's Retry-After header asked for, or 0. A breaker that this failure
// opens stays open at least that long, up to the longest period that its settings allow.
func (e *StatusError) RetryAfter() time.Duration { return e.retryAfter }

// isServerFault leaves out 501, which is about one method and not about the server's health.
func isServerFault(code int) bool { return code/100 == 5 && code != http.StatusNotImplemented }

// parseWait reads a number of units. It is clamped to 32 bits, and that many seconds fit a Duration.
func parseWait(value string, unit time.Duration) (wait time.Duration, ok bool) {
	n, err := strconv.ParseUint(value, 10, 32)
	return time.Duration(n) * unit, !errors.Is(err, strconv.ErrSyntax)
}

func parseRetryAfter(h http.Header) time.Duration {
	value := strings.TrimSpace(h.Get("Retry-After"))
	if wait, ok := parseWait(value, time.Second); ok || value == "" {
		return wait
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is on the sender's clock, which may differ from ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0)
}
