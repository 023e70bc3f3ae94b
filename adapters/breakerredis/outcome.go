package breakerredis

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
)

// unwellReplies begin the replies of a server that cannot do its work, whatever it is asked.
var unwellReplies = []string{
	"LOADING ", "CLUSTERDOWN ", "MASTERDOWN ", "TRYAGAIN ", "BUSY ", "READONLY ", "NOREPLICAS ", "OOM ", "MISCONF ",
	"max number of clients",
}

// noServerTexts are in the errors of a client that has no server to ask. go-redis does not export them.
var noServerTexts = []string{
	"redis: all sentinels specified in configuration are unreachable",
	"redis: all ring shards are down",
	"redis: cluster has no nodes",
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
	if _, replied := errors.AsType[redis.Error](err); replied {
		if slices.ContainsFunc(unwellReplies, func(reply string) bool { return redis.HasErrorPrefix(err, reply) }) {
			return circuitbreaker.Failure
		}
		return circuitbreaker.Success
	}
	if isUnreachable(err) {
		return circuitbreaker.Failure
	}
	return circuitbreaker.Ignored
}

func isUnreachable(err error) bool {
	_, network := errors.AsType[net.Error](err) // which a context's DeadlineExceeded is too
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return network || untrusted || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, redis.ErrClusterTopologyUnhealthy) ||
		slices.ContainsFunc(noServerTexts, func(text string) bool { return strings.Contains(err.Error(), text) })
}
