package breakergrpc

import (
	"context"
	"errors"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/circuitbreaker/circuitbreaker"
)

// IsFailure reports whether err's code is Unknown, DeadlineExceeded, ResourceExhausted, Internal, Unavailable or
// DataLoss. Any other code is the answer of a working server.
func IsFailure(err error) bool { return slices.Contains(serverFaults, status.Code(err)) }

var serverFaults = []codes.Code{
	codes.Unknown, codes.DeadlineExceeded, codes.ResourceExhausted, codes.Internal, codes.Unavailable, codes.DataLoss,
}

// messageFaults are how grpc-go's complaints about a single message begin. They share their codes with a server's
// faults, so only the text tells them apart, and one user's bad input must not open the breaker for all.
var messageFaults = map[codes.Code][]string{
	codes.ResourceExhausted: {
		"trying to send message larger than max",
		"grpc: received message larger than max",
		"grpc: received message after decompression larger than max",
		"grpc: message after decompression larger than max",
		"grpc: message too large",
	},
	codes.Internal: {"grpc: error while marshaling", "header key ", "there is an empty key in the header"},
}

func isMessageFault(s *status.Status) bool {
	return slices.ContainsFunc(messageFaults[s.Code()], func(start string) bool { return strings.HasPrefix(s.Message(), start) })
}

// settle ends the permit of a call that ended with err.
func (i *Interceptor) settle(permit *circuitbreaker.Permit, err error) {
	if err == nil {
		permit.Done(nil)
		return
	}
	isFailure := i.IsFailure
	if isFailure == nil {
		isFailure = IsFailure
	}
	_, refused := errors.AsType[*circuitbreaker.RejectedError](err)
	s, ended := status.Convert(err), permit.Context().Err()
	switch {
	case refused, errors.Is(ended, context.Canceled), ended != nil && s.Code() == codes.Canceled:
		permit.Done(err) // the breaker has its own rules for these
	case s.Code() == codes.Canceled, isMessageFault(s):
		permit.Cancel() // Canceled with a live context is a connection that the client has closed
	case isFailure(err):
		permit.Done(err)
	default:
		permit.Done(nil)
	}
}
