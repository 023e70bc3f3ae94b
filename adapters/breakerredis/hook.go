// Package breakerredis guards a go-redis client with a circuit breaker.
//
// A command is one call, and so is a pipeline or a MULTI transaction, with the client's own retries and any dial and
// handshake that it needs. Callers get the client's own errors, or a [*circuitbreaker.RejectedError].
//
// A lost connection, a failed dial, a timeout and a reply such as LOADING or CLUSTERDOWN are failures. Any other reply
// is a success: [redis.Nil], WRONGTYPE, [redis.TxFailedErr]. Waiting in vain for the client's pool counts as nothing.
// A blocking command such as BLPOP waits by design, so its wait is neither a hang nor a slow call.
package breakerredis

import (
	"context"
	"errors"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
)

// Hook returns a hook for a client's AddHook. The breaker's Settings.Classify is asked only about the errors that
// would otherwise be failures. Hook panics if cb is nil.
func Hook(cb *circuitbreaker.CircuitBreaker) redis.Hook {
	if cb == nil {
		panic("breakerredis: the breaker is nil")
	}
	return &hook{cb: cb}
}

type hook struct {
	cb          *circuitbreaker.CircuitBreaker
	lastDialErr atomic.Pointer[error] // a dialer's errors can be of any type
}

// DialHook refuses nothing: the pool dials in the background, and the command that waits for it is the call.
func (h *hook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			h.lastDialErr.Store(&err)
		}
		return conn, err
	}
}

func (h *hook) isDialError(err error) bool {
	last := h.lastDialErr.Load()
	return last != nil && errors.Is(err, *last)
}

func (h *hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		_, err := h.guard(ctx, roleOf(cmd), nil, func(ctx context.Context) error { return next(ctx, cmd) })
		return err
	}
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		role := housekeeping
		for _, cmd := range cmds {
			role = max(role, roleOf(cmd))
		}
		sent, err := h.guard(ctx, role, cmds, func(ctx context.Context) error { return next(ctx, cmds) })
		if !sent {
			for _, cmd := range cmds {
				cmd.SetErr(err) // the client does this only for a single command
			}
		}
		return err
	}
}

// guard runs send as one call, unless it is refused. pipeline is nil for a single command.
func (h *hook) guard(ctx context.Context, role role, pipeline []redis.Cmder, send func(context.Context) error) (sent bool, err error) {
	if outer, ok := ctx.Value(callKey{h.cb}).(*call); ok {
		// The commands of a handshake and of OnConnect pass through the hooks again, within the call that dialled.
		if err = send(ctx); err != nil && outcomeOf(err) == circuitbreaker.Failure {
			outer.handshakeFailed.Store(true)
		}
		return true, err
	}
	if role == housekeeping {
		return true, send(ctx)
	}
	permit, err := h.cb.Allow(ctx)
	if err != nil {
		return false, err
	}
	returned := false
	defer func() {
		if !returned {
			permit.Fail(nil)
		}
	}()
	if role == blocking {
		permit.LongPoll()
	}
	c := &call{Context: permit.Context(), hook: h, blocking: role == blocking}
	err = send(c)
	permit.Done(c.result(err, pipeline))
	returned = true
	return true, err
}
