// Package breakerredis guards a go-redis client with a circuit breaker.
//
// A command is one call, and so is a pipeline, a MULTI transaction or a whole Watch, with the client's own retries and
// any dial and handshake. Callers get the client's own errors, or one that matches [circuitbreaker.ErrRejected].
package breakerredis

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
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
	cb            *circuitbreaker.CircuitBreaker
	sessions      sessions
	lastDialErr   atomic.Pointer[error] // nil once a dial succeeds; a dialer's errors can be of any type
	blocked       atomic.Int32          // blocking commands in flight, each with a connection of the pool
	reached       atomic.Bool           // a dial has succeeded
	readsReplicas atomic.Bool           // a handshake has said READONLY, as on each node of a Cluster that reads from replicas
	caches        atomic.Bool           // a handshake has said CLIENT TRACKING, as with a client-side cache
}

// DialHook refuses nothing: the pool dials in the background, and the command that waits for it is the call.
func (h *hook) DialHook(next redis.DialHook) redis.DialHook {
	h.sessions.begin()
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := next(ctx, network, addr)
		if err != nil {
			h.lastDialErr.Store(&err)
		} else {
			h.lastDialErr.Store(nil)
			h.reached.Store(true)
		}
		return conn, err
	}
}

func (h *hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	s := h.sessions.take()
	var first sync.Once
	return func(ctx context.Context, cmd redis.Cmder) error {
		first.Do(func() { h.sessions.withdraw(s) })
		refused, err := h.guard(ctx, s, []redis.Cmder{cmd}, next, func(ctx context.Context) error { return next(ctx, cmd) })
		if refused && (h.readsReplicas.Load() || !h.reached.Load()) {
			return reroute{err}
		}
		return err
	}
}

func (h *hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	s := h.sessions.take()
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.noteHandshake(cmds)
		send := func(ctx context.Context) error { return next(ctx, cmds) }
		refused, err := h.guard(ctx, s, cmds, nil, send)
		if refused && h.readsReplicas.Load() && !errors.Is(err, circuitbreaker.ErrLimited) && !h.cb.Snapshot().Forced {
			// A Cluster takes a pipeline from a dead replica to the master only after trying the replica itself.
			return send(ctx)
		}
		if refused {
			for _, cmd := range cmds {
				cmd.SetErr(err) // the client does this only for a single command
			}
		}
		return err
	}
}

// noteHandshake learns how the client is set up from what it says on a new connection.
func (h *hook) noteHandshake(cmds []redis.Cmder) {
	for _, cmd := range cmds {
		switch name := cmd.Name(); {
		case name == "readonly":
			h.readsReplicas.Store(true)
		case name == "client" && slices.Contains(cmd.Args(), "tracking"):
			h.caches.Store(true)
		}
	}
}

// A reroute is a refusal that passes for a failed dial, after which a Cluster tries another node that has the key.
type reroute struct{ error }

func (r reroute) Unwrap() error { return r.error }

func (r reroute) As(target any) bool {
	return errors.As(&net.OpError{Op: "dial", Err: r.error}, target)
}
