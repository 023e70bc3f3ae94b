package breakerredis

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
)

// A call is the context that the client gets for an admitted command. It notes how far the command came.
type call struct {
	context.Context
	hook     *hook
	blocking bool

	leftQueue       atomic.Bool // it has had its turn in the client's pool
	handshakeFailed atomic.Bool
}

// A callKey is the context key of a call through one breaker.
type callKey struct {
	cb *circuitbreaker.CircuitBreaker
}

// Value lets the commands of a handshake find the call that they are part of.
func (c *call) Value(key any) any {
	if key == (callKey{c.hook.cb}) {
		return c
	}
	return c.Context.Value(key)
}

// Err is the only sign that a hook gets of a command's turn in the pool. The client returns the context's bare error
// both from the pool's queue and from a dial or the pause before a retry. But in the queue it only waits on Done, and
// it asks Err as soon as it has a turn. TestDeadlines holds go-redis to that.
func (c *call) Err() error {
	err := c.Context.Err()
	if err == nil && !c.leftQueue.Load() {
		c.leftQueue.Store(true)
	}
	return err
}

// result returns the error with which to settle the call: its first failure, or an error that says how it counts.
func (c *call) result(err error, pipeline []redis.Cmder) error {
	outcome := c.outcome(err)
	if outcome == circuitbreaker.Failure {
		return err
	}
	// A pipeline's own error is its first, and a miss may come before a failure.
	for _, cmd := range pipeline {
		if c.outcome(cmd.Err()) == circuitbreaker.Failure {
			return cmd.Err()
		}
	}
	if outcome == circuitbreaker.Success {
		return nil
	}
	return circuitbreaker.Mark(err, outcome)
}

// outcome is [outcomeOf], with what the call knows besides the error.
func (c *call) outcome(err error) circuitbreaker.Outcome {
	outcome := outcomeOf(err)
	switch {
	case outcome == circuitbreaker.Success:
	case err == context.DeadlineExceeded && !c.leftQueue.Load(): //nolint:errorlint // a wrapped one is from the network
		return circuitbreaker.Ignored
	case c.handshakeFailed.Load(), c.hook.isDialError(err):
		return circuitbreaker.Failure
	case c.blocking && isReadTimeout(err):
		return circuitbreaker.Ignored
	}
	return outcome
}

func isReadTimeout(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "read" && op.Timeout()
}
