package breakersql

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/circuitbreaker/circuitbreaker"
)

// attempts is how often database/sql tries a statement that gets [driver.ErrBadConn]. The last attempt dials, unless
// the pool is full.
const attempts = 3

// A step is one request to the driver.
type step[T any] func(context.Context) (T, error)

// leadUp runs a step that only prepares for a statement, and hands the permit on to that statement. Its success is
// not counted: a server that accepts connections and then times out on every query is not half well.
func leadUp[T any](ctx context.Context, c *conn, s step[T]) (value T, err error) {
	permit, err := c.admit(ctx)
	if err != nil {
		return value, err
	}
	if value, err = run(ctx, c, permit, permit.Context(), s); err == nil {
		c.handoff.put(ctx, permit)
	}
	return value, err
}

// complete runs the last step of a call.
func complete[T any](ctx context.Context, c *conn, s step[T]) (value T, err error) {
	permit, err := c.admit(ctx)
	if err != nil {
		return value, err
	}
	if value, err = run(ctx, c, permit, permit.Context(), s); err == nil {
		c.settle(permit, nil)
	}
	return value, err
}

// admit returns the permit for the connection's next step: the one that the last step handed on, or a new one.
func (c *conn) admit(ctx context.Context) (*circuitbreaker.Permit, error) {
	permit, err := c.handoff.take(ctx)
	if permit == nil && err == nil {
		if c.broken {
			return nil, driver.ErrBadConn
		}
		permit, err = c.allow(ctx)
	}
	if err == nil && c.needsReset {
		c.needsReset = false
		_, err = run(ctx, c, permit, permit.Context(), c.reset)
	}
	if err != nil {
		return nil, err
	}
	return permit, nil
}

// allow asks the breaker. A permit has to outlive the step that asked for it, and allocating one would be half of a
// statement's cost, so it is moved before its first use into the place of the last one.
func (c *conn) allow(ctx context.Context) (*circuitbreaker.Permit, error) {
	permit, err := c.connector.cb.Allow(ctx)
	if err != nil {
		return nil, err
	}
	return c.sparePermit.reuseFor(permit), nil
}

// run gives a step stepCtx. The permit is still the caller's to settle only if the step succeeds.
func run[T any](ctx context.Context, c *conn, permit *circuitbreaker.Permit, stepCtx context.Context, s step[T]) (T, error) { //nolint:revive // two contexts
	returned := false
	defer func() {
		if !returned {
			permit.Fail(nil)
		}
	}()
	value, err := s(stepCtx)
	returned = true
	if err == nil {
		return value, nil
	}
	if err == driver.ErrSkip { //nolint:errorlint // as database/sql compares it, before it prepares the statement
		c.handoff.put(ctx, permit)
		return value, err
	}
	timeout := stepCtx.Err()
	c.settle(permit, err)
	if timeout != nil && ctx.Err() == nil && errors.Is(err, driver.ErrBadConn) {
		return value, timeout // or database/sql would spend CallTimeout twice more
	}
	return value, err
}

// settle ends a call on this connection.
func (c *conn) settle(permit *circuitbreaker.Permit, err error) {
	outcome := circuitbreaker.Success
	if err != nil {
		outcome = c.outcome(permit.Context(), err)
		c.broken = c.broken || errors.Is(err, driver.ErrBadConn)
	}
	if outcome != circuitbreaker.Failure {
		err = circuitbreaker.Mark(err, outcome) // which keeps it from Settings.Classify
	}
	if permit.Done(err) == circuitbreaker.Failure {
		c.connector.epoch.Add(1)
	}
	c.epoch = c.connector.epoch.Load()
	c.sparePermit.keep(permit)
}

// outcome is [Classify], with what the connection knows besides the error.
func (c *conn) outcome(ctx context.Context, err error) circuitbreaker.Outcome {
	if outcome, says := circuitbreaker.OutcomeOf(err); says {
		return outcome
	}
	kind := kindOf(err)
	if kind == unknown && (c.inner == nil || !c.IsValid()) {
		kind = connectionLost // whatever the driver calls it, the dial failed or the connection has gone
	}
	if kind == connectionLost && ctx.Err() == nil && c.countedElsewhere(err) {
		return circuitbreaker.Ignored
	}
	return kind.outcome()
}

// countedElsewhere reports whether the loss of this connection says nothing new about the server.
func (c *conn) countedElsewhere(err error) bool {
	if c.inTx || !errors.Is(err, driver.ErrBadConn) {
		// A restart breaks every pooled connection, and the pool finds them one by one when the server is well again. So
		// connections that last worked before the same failure count as that one. New dials tell if the server is down.
		return c.pooled && !c.connector.epoch.CompareAndSwap(c.epoch, c.epoch+1)
	}
	// database/sql tries again, and does not say which attempt this is. One in three counts, if it had a new connection.
	if c.connector.badConns.Add(1) < attempts || c.pooled {
		return true
	}
	c.connector.badConns.Store(0)
	return false
}
