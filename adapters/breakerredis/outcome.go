package breakerredis

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	// unwellReplies begin the replies of a server that cannot do its work, whatever it is asked.
	unwellReplies = []string{"LOADING ", "CLUSTERDOWN ", "MASTERDOWN ", "TRYAGAIN ", "BUSY ", "max number of clients"}
	// noWriteReplies begin those of a server that refuses writes at once and still reads. An open breaker would only
	// lose the reads too.
	noWriteReplies = []string{"READONLY ", "NOREPLICAS ", "OOM ", "MISCONF "}
)

// noServerTexts are in the errors of a client that has no server to ask. go-redis does not export them.
var noServerTexts = []string{
	"redis: all sentinels specified in configuration are unreachable",
	"redis: all ring shards are down",
	"redis: cluster has no nodes",
}

// result returns the error with which to settle the call: its first failure, else the first that is ignored, else nil.
func (c *call) result(err error, cmds []redis.Cmder) error {
	outcome := c.outcome(err)
	if len(cmds) > 1 { // a pipeline's own error is its first, and a miss may come before a failure
		for _, cmd := range cmds {
			next := c.outcome(cmd.Err())
			if outcome != circuitbreaker.Failure && next != circuitbreaker.Success {
				outcome, err = next, cmd.Err()
			}
		}
	}
	switch outcome {
	case circuitbreaker.Success:
		return nil
	case circuitbreaker.Ignored:
		return circuitbreaker.Mark(err, outcome)
	}
	return err
}

// outcome is [outcomeOf], with what the call knows besides the error.
func (c *call) outcome(err error) circuitbreaker.Outcome {
	outcome, dialErr := outcomeOf(err), c.hook.lastDialErr.Load()
	switch {
	case outcome == circuitbreaker.Success:
	case c.handshakeFailed.Load(), dialErr != nil && errors.Is(err, *dialErr):
		return circuitbreaker.Failure
	case c.blocking && isReadTimeout(err):
		return circuitbreaker.Ignored
	case err == context.DeadlineExceeded && dialErr == nil && c.hook.blocked.Load() > 0: //nolint:errorlint // a wrapped one is from the network
		// Blocking commands may have taken the whole pool. If the server hangs instead, the next handshake fails.
		return circuitbreaker.Ignored
	}
	return outcome
}

// outcomeOf says how an error of the client counts. One that neither the server nor the network caused is ignored:
// a pool timeout, a closed client, an argument that cannot be encoded.
func outcomeOf(err error) circuitbreaker.Outcome {
	if err == nil || err == redis.Nil { //nolint:errorlint // the short way for a miss; a wrapped one is a reply below
		return circuitbreaker.Success
	}
	if outcome, says := circuitbreaker.OutcomeOf(err); says {
		return outcome
	}
	_, replied := errors.AsType[redis.Error](err)
	switch {
	case isUnreachable(err), isReply(err, unwellReplies): // the first may wrap a Sentinel's reply
		return circuitbreaker.Failure
	case !replied, isReply(err, noWriteReplies), errors.Is(err, redis.ErrCrossSlot): // the client makes the last itself
		return circuitbreaker.Ignored
	}
	return circuitbreaker.Success
}

// isReply also finds the reply that a script got, which Redis 6 quotes after a hyphen inside an ERR.
func isReply(err error, beginnings []string) bool {
	return slices.ContainsFunc(beginnings, func(text string) bool {
		return redis.HasErrorPrefix(err, text) ||
			redis.HasErrorPrefix(err, "Error running script") && strings.Contains(err.Error(), " -"+text)
	})
}

func isReadTimeout(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "read" && op.Timeout()
}

func isUnreachable(err error) bool {
	_, network := errors.AsType[net.Error](err) // which a context's DeadlineExceeded is too
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return network || untrusted || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, redis.ErrClusterTopologyUnhealthy) ||
		slices.ContainsFunc(noServerTexts, func(text string) bool { return strings.Contains(err.Error(), text) })
}
