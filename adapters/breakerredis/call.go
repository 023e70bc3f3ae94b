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

// guard sends cmds as one call, or as a part of the call that they belong to. next is nil for a pipeline.
func (h *hook) guard(ctx context.Context, s *session, cmds []redis.Cmder, next redis.ProcessHook, send func(context.Context) error) (refused bool, err error) {
	if outer, ok := ctx.Value(callKey{h.cb}).(*call); ok {
		err = send(ctx)
		if outcomeOf(err) == circuitbreaker.Failure {
			outer.handshakeFailed.Store(true)
		}
		return false, err
	}
	role, unit := greatestRole(cmds), s.unit.Load()
	if role == housekeeping && unit == nil {
		return false, send(ctx)
	}
	c := &call{Context: ctx, hook: h, blocking: role == blocking}
	if unit != nil {
		c.permit = unit.permit
	} else if err := c.admit(s.prioritize(ctx)); err != nil {
		return true, err
	}
	if c.blocking {
		h.blocked.Add(1)
		defer h.blocked.Add(-1)
	}
	returned := false
	defer func() {
		if !returned {
			c.permit.Fail(nil)
		}
	}()
	err = send(c)
	result := c.result(err, cmds)
	goesOn := s.follow(c, unit, cmds, err)
	if result == nil && unit == nil && !goesOn && next != nil {
		result = c.confirm(next)
	}
	if result != nil || !goesOn {
		c.permit.Done(result)
	}
	returned = true
	return false, err
}

// admit gives c its permit, or returns the refusal. A context that is done is left to the client, since a Tx or a Conn
// that has its connection sends the command anyway.
func (c *call) admit(ctx context.Context) (err error) {
	c.permit, err = c.hook.cb.Allow(ctx)
	if err == nil {
		if c.blocking {
			c.permit.LongPoll()
		}
		c.Context = c.permit.Context()
	} else if !errors.Is(err, circuitbreaker.ErrRejected) {
		c.permit, err = c.hook.cb.Allow(context.WithoutCancel(ctx))
		if err == nil {
			c.permit.Cancel() // an error would be about the context
		}
	}
	return err
}

// confirm returns the result of a command that has succeeded. Nothing tells a hook whether the client's cache answered
// it, so a probe is judged by a PING, which only the server can answer.
func (c *call) confirm(next redis.ProcessHook) error {
	if !c.hook.caches.Load() || c.hook.cb.State() != circuitbreaker.StateHalfOpen {
		return nil
	}
	return c.result(next(c, redis.NewStatusCmd(c, "ping")), nil)
}
