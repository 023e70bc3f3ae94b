package breakerredis

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
)

// A call is the context that the client gets for admitted commands. The commands of a handshake and of OnConnect pass
// through the hooks again, and find in it that they are part of the call that dialled.
type call struct {
	context.Context
	hook            *hook
	permit          *circuitbreaker.Permit
	blocking        bool
	handshakeFailed atomic.Bool
}

// A callKey is the context key of a call through one breaker.
type callKey struct {
	cb *circuitbreaker.CircuitBreaker
}

func (c *call) Value(key any) any {
	if key == (callKey{c.hook.cb}) {
		return c
	}
	return c.Context.Value(key)
}

// guard sends cmds as one call, or as a part of the call that they belong to.
func (h *hook) guard(ctx context.Context, s *session, cmds []redis.Cmder, send func(context.Context) error) (refused bool, err error) {
	if outer, ok := ctx.Value(callKey{h.cb}).(*call); ok {
		err = send(ctx)
		if outcomeOf(err) == circuitbreaker.Failure {
			outer.handshakeFailed.Store(true)
		}
		return false, err
	}
	role, unit := greatestRole(cmds), s.unit.Load()
	var permit *circuitbreaker.Permit
	switch {
	case unit != nil:
		permit = unit.permit
	case role == housekeeping:
		return false, send(ctx)
	default:
		permit, err = h.cb.Allow(s.prioritize(ctx))
		if errors.Is(err, circuitbreaker.ErrRejected) {
			return true, err
		}
		if err != nil {
			return false, send(ctx) // ctx is done, but a Tx or a Conn that has its connection does not mind
		}
		if role == blocking {
			permit.LongPoll()
			h.blocked.Add(1)
			defer h.blocked.Add(-1)
		}
		ctx = permit.Context()
	}
	returned := false
	defer func() {
		if !returned {
			permit.Fail(nil)
		}
	}()
	c := &call{Context: ctx, hook: h, permit: permit, blocking: role == blocking}
	err = send(c)
	result := c.result(err, cmds)
	goesOn := s.follow(c, unit, cmds, err)
	if result != nil || !goesOn {
		permit.Done(result)
	}
	returned = true
	return false, err
}
