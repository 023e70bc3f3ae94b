package breakergrpc

import (
	"errors"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// A retryAfterError is a failure with the wait that the server asked for. Only the breaker sees it.
type retryAfterError struct {
	error
	wait time.Duration
}

func (e *retryAfterError) Unwrap() error              { return e.error }
func (e *retryAfterError) GRPCStatus() *status.Status { return statusOf(e.error) }
func (e *retryAfterError) RetryAfter() time.Duration  { return e.wait }

// withRetryAfter returns err, with the longer of the waits in a RetryInfo detail and in the pushback trailer.
func withRetryAfter(err error, trailer metadata.MD) error {
	var wait time.Duration
	for _, detail := range statusOf(err).Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok {
			wait = max(wait, info.GetRetryDelay().AsDuration())
		}
	}
	for _, value := range trailer["grpc-retry-pushback-ms"] {
		// ParseUint clamps to 32 bits, and that many milliseconds fit a Duration. A negative value names no wait.
		if ms, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
			wait = max(wait, time.Duration(ms)*time.Millisecond)
		}
	}
	if wait == 0 {
		return err
	}
	return &retryAfterError{err, wait}
}
