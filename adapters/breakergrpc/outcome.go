package breakergrpc

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
)

// IsFailure reports whether err's code is Canceled, Unknown, DeadlineExceeded, ResourceExhausted, Internal,
// Unavailable or DataLoss. Any other code is the answer of a working server. An [Interceptor] asks about Canceled
// only if the server sent it.
func IsFailure(err error) bool { return slices.Contains(serverFaults, statusOf(err).Code()) }

var serverFaults = []codes.Code{
	codes.Canceled, codes.Unknown, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Internal, codes.Unavailable,
	codes.DataLoss,
}

// statusOf is status.Convert, but for a typed-nil error, whose methods may panic.
func statusOf(err error) (s *status.Status) {
	defer func() {
		if recover() != nil {
			s = status.New(codes.Unknown, "nil error")
		}
	}()
	return status.Convert(err)
}

// settle ends the permit of a call that ended with err.
func (c *call) settle(permit *circuitbreaker.Permit, err error) {
	last, ended := c.last.Load(), permit.Context().Err()
	_, says := circuitbreaker.OutcomeOf(err)
	switch {
	case err == nil && !last.replied:
		permit.Cancel() // as from a cache further in
	case says, ended == context.Canceled, ended != nil && statusOf(err).Code() == codes.Canceled:
		permit.Done(err) // the breaker has its own rules for these
	case c.isClientFault(statusOf(err), last):
		permit.Cancel()
	case c.interceptor.isFailure(err):
		permit.Done(withRetryAfter(err, last.trailer))
	case last.replied:
		permit.Done(circuitbreaker.Mark(err, circuitbreaker.Success))
	default:
		permit.Cancel()
	}
}

// isClientFault reports whether s says nothing about the server. One user's bad input must not open the breaker
// for all.
func (c *call) isClientFault(s *status.Status, last *attempt) bool {
	code := s.Code()
	switch {
	case c.connIs(connectivity.Shutdown):
		return true
	case !last.sent && code == codes.DeadlineExceeded:
		return c.connIs(connectivity.Ready) // it waited for a free stream, and not for the connection
	case !last.sent:
		return code != codes.Unavailable
	case code == codes.Canceled:
		return !last.replied
	case code == codes.Internal:
		// Nothing but the text tells a request that could not be encoded from a stream that the server reset.
		return !last.replied && strings.HasPrefix(s.Message(), "grpc: error while ")
	default:
		return code == codes.ResourceExhausted && tooLarge.MatchString(s.Message())
	}
}

// tooLarge matches how connect-go and gRPC for Go, C, Java and .NET say that one message, or its metadata, is over a
// limit. The protocol gives that the code of an overloaded server, and no other sign. Package breakerhttp has the same
// pattern, since this module cannot import its internals.
var tooLarge = regexp.MustCompile(`(?i)\b(message|metadata)\b.*(larger than|too large|exceeds .*\bsize|size exceeds)`)
