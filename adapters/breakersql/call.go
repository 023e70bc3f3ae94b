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

// A call is a statement that the breaker has admitted.
type call struct {
	permit *circuitbreaker.Permit
	cancel context.CancelFunc // of the context that the driver was given; nil without CallTimeout
}

// release frees the driver's context, once nothing that the step returned uses it.
func (k call) release() {
	if k.cancel != nil {
		k.cancel()
	}
}

// complete runs the last step of a call.
func complete[T any](ctx context.Context, c *conn, s step[T]) (T, error) {
	value, k, err := start(ctx, c, s)
	if err == nil {
		k.release()
		c.settle(k.permit, nil)
	}
	return value, err
}

// start runs a step of a statement. If it succeeds, the caller must release the call, and settle its permit or hand it
// on.
func start[T any](ctx context.Context, c *conn, s step[T]) (value T, k call, err error) {
	permit, err := c.admit(ctx)
	if err != nil {
		return value, k, err
	}
	if c.openRows > 0 {
		c.unit.spoiled = true
	}
	return run(ctx, c, permit, s)
}

// run is [start] for a step that has its permit. The driver gets the step's own context, and never the permit's, which
// may be an earlier step's or essential.
func run[T any](ctx context.Context, c *conn, permit *circuitbreaker.Permit, s step[T]) (T, call, error) {
	k := call{permit: permit}
	stepCtx := ctx
	if limit := permit.Context(); limit.Done() != ctx.Done() {
		// CallTimeout ends the context only while the step runs, because rows and transactions keep it.
		stepCtx, k.cancel = context.WithCancel(ctx)
		stop := context.AfterFunc(limit, k.cancel)
		defer stop()
	}
	returned := false
	defer func() {
		if !returned {
			permit.Fail(nil)
		}
	}()
	value, err := s(stepCtx)
	returned = true
	if err == nil {
		return value, k, nil
	}
	defer k.release()
	if err == driver.ErrSkip { //nolint:errorlint // as database/sql compares it, before it prepares the statement
		c.unit.handOn(ctx, permit, nil)
		return value, k, err
	}
	if ctx.Err() != nil {
		c.unit.spoiled = true
	} else if stepCtx.Err() != nil {
		err = c.timedOut(err)
	}
	c.settle(permit, err)
	return value, k, err
}

// timedOut gives up the connection of a step that CallTimeout has cut short. The step may have been an unlock or a
// rollback, and only the end of the session is sure to make up for that. It returns the error for the caller.
func (c *conn) timedOut(err error) error {
	c.broken = true
	// After ErrBadConn, database/sql would spend CallTimeout twice more.
	if errors.Is(err, context.Canceled) || errors.Is(err, driver.ErrBadConn) {
		return context.DeadlineExceeded
	}
	return err
}

// settle ends a call on this connection.
func (c *conn) settle(permit *circuitbreaker.Permit, err error) {
	outcome := circuitbreaker.Success
	if err != nil {
		outcome = c.outcome(permit.Context(), err)
	}
	if outcome != circuitbreaker.Failure {
		err = circuitbreaker.Mark(err, outcome) // which keeps it from Settings.Classify
	}
	outcome = permit.Done(err)
	if outcome == circuitbreaker.Failure {
		c.connector.epoch.Add(1)
	}
	c.epoch = c.connector.epoch.Load()
	c.unit.counted = c.unit.counted || outcome != circuitbreaker.Ignored
}

// outcome is [Classify], with what the connection knows besides the error.
func (c *conn) outcome(ctx context.Context, err error) circuitbreaker.Outcome {
	if outcome, says := circuitbreaker.OutcomeOf(err); says {
		return outcome
	}
	kind := kindOf(err)
	if kind == unknown && (c.inner == nil || !c.valid()) {
		kind = connectionLost // whatever the driver calls it, the dial failed or the connection has gone
	}
	if c.txCtx != nil && errors.Is(c.txCtx.Err(), context.Canceled) {
		return circuitbreaker.Ignored // lib/pq then cancels the statement, whatever the statement's own context is
	}
	if kind != connectionLost || ctx.Err() != nil {
		return kind.outcome()
	}
	return c.countLoss(err)
}

// countLoss returns Ignored if the loss of this connection says nothing new about the server, and otherwise Failure.
func (c *conn) countLoss(err error) circuitbreaker.Outcome {
	if c.unit.spoiled {
		return circuitbreaker.Ignored
	}
	if c.txCtx != nil || !errors.Is(err, driver.ErrBadConn) {
		// A restart breaks every pooled connection, and the pool finds them one by one when the server is well again. So
		// connections that last worked before the same failure count as that one. New dials tell if the server is down.
		first := c.connector.epoch.CompareAndSwap(c.epoch, c.epoch+1)
		if c.pooled && !first {
			return circuitbreaker.Ignored
		}
		return circuitbreaker.Failure
	}
	// database/sql tries again, and does not say which attempt this is. One in three counts, if it had a new connection.
	badConns := c.connector.badConns.Add(1)
	if badConns < attempts || c.pooled {
		return circuitbreaker.Ignored
	}
	c.connector.badConns.Store(0)
	return circuitbreaker.Failure
}
