package breakersql

import (
	"context"
	"database/sql/driver"
	"errors"

	"github.com/circuitbreaker/circuitbreaker"
)

// A conn guards one of the driver's connections. database/sql never uses a connection, or its statements, rows and
// transaction, from two goroutines at once.
type conn struct {
	connector *connector
	unit      unit
	txCtx     context.Context // nil outside a transaction; in one, database/sql does not retry

	inner     driver.Conn // nil while it is being dialled
	resetter  driver.SessionResetter
	validator driver.Validator

	pooled     bool   // it has lain in the pool, where it may have gone stale
	needsReset bool   // its session must be reset before the next step
	broken     bool   // it runs nothing more, and the pool must discard it
	openRows   int    // results that are still being read
	epoch      uint64 // the connector's, when this connection's last call ended
}

// admit returns the permit for the connection's next step, and resets the session if that is due.
func (c *conn) admit(ctx context.Context) (*circuitbreaker.Permit, error) {
	permit, err := c.unit.ask(ctx, c.connector.cb)
	if err != nil {
		return nil, err
	}
	c.unit.admitted = true
	if c.broken {
		permit.Cancel()
		return nil, driver.ErrBadConn
	}
	if !c.needsReset {
		return permit, nil
	}
	c.needsReset = false
	_, k, err := run(ctx, c, permit, c.reset)
	k.release()
	return permit, err
}

func (c *conn) reset(ctx context.Context) (struct{}, error) {
	err := c.resetter.ResetSession(ctx)
	if !errors.Is(err, driver.ErrBadConn) {
		err = nil // as database/sql takes it
	}
	return struct{}{}, err
}

// ResetSession begins a checkout, and the call of its first statement, because a reset may wait for the server: pgx
// pings it. database/sql drops any error but ErrBadConn, so a refusal is handed on for that statement to return.
func (c *conn) ResetSession(ctx context.Context) error {
	c.unit.end()
	c.pooled = true
	if c.resetter == nil {
		return nil
	}
	c.needsReset = true
	permit, err := c.admit(ctx)
	if errors.Is(err, driver.ErrBadConn) {
		return err
	}
	c.unit.handOn(ctx, permit, err)
	return nil
}

// IsValid is called as the connection returns to the pool.
func (c *conn) IsValid() bool {
	c.unit.end()
	return c.valid()
}

func (c *conn) valid() bool { return !c.broken && (c.validator == nil || c.validator.IsValid()) }

func (c *conn) Close() error {
	c.unit.end()
	return c.inner.Close()
}

func (c *conn) Ping(ctx context.Context) error {
	pinger, ok := c.inner.(driver.Pinger)
	if !ok {
		return nil
	}
	_, err := complete(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, pinger.Ping(ctx) })
	return err
}

func (c *conn) CheckNamedValue(v *driver.NamedValue) error {
	if search, ok := v.Value.(*connSearch); ok {
		search.found = c
		return nil
	}
	if checker, ok := c.inner.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(v)
	}
	return driver.ErrSkip
}

// A directConn can also run a statement without preparing it. It is a type of its own because database/sql converts
// arguments differently for such a connection.
type directConn struct{ *conn }

func (c directConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	execer := withContext[driver.ExecerContext](c.inner, oldConn{c.inner})
	return complete(ctx, c.conn, func(ctx context.Context) (driver.Result, error) { return execer.ExecContext(ctx, query, args) })
}

func (c directConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	queryer := withContext[driver.QueryerContext](c.inner, oldConn{c.inner})
	return c.query(ctx, func(ctx context.Context) (driver.Rows, error) { return queryer.QueryContext(ctx, query, args) })
}
