package breakersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/circuitbreaker/circuitbreaker"
)

// A conn guards one of the driver's connections. database/sql never uses a connection, or its statements, rows and
// transaction, from two goroutines at once.
type conn struct {
	connector *connector
	handoff   handoff

	sparePermit spare[circuitbreaker.Permit]
	spareRows   spare[rows]

	inner     driver.Conn // nil while it is being dialled
	resetter  driver.SessionResetter
	validator driver.Validator
	checker   driver.NamedValueChecker

	pooled     bool   // it has lain in the pool, where it may have gone stale
	needsReset bool   // its session must be reset before the next step
	inTx       bool   // database/sql does not retry in a transaction
	broken     bool   // the pool must discard it
	epoch      uint64 // the connector's, when this connection's last call ended
}

// ResetSession begins the next statement's call, because a reset may wait for the server: pgx pings it. Any error but
// ErrBadConn would be dropped by database/sql, so it is handed on. After a refusal the next admitted step resets.
func (c *conn) ResetSession(ctx context.Context) error {
	c.pooled = true
	if c.resetter == nil {
		return nil
	}
	c.needsReset = true
	permit, err := c.admit(ctx)
	switch {
	case err == nil:
		c.handoff.put(ctx, permit)
	case errors.Is(err, driver.ErrBadConn):
		return err
	default:
		c.handoff.putError(ctx, err)
	}
	return nil
}

func (c *conn) reset(ctx context.Context) (struct{}, error) {
	if err := c.resetter.ResetSession(ctx); err != nil && errors.Is(err, driver.ErrBadConn) {
		return struct{}{}, err
	}
	return struct{}{}, nil
}

// IsValid is called as the connection returns to the pool.
func (c *conn) IsValid() bool {
	c.handoff.drop()
	return !c.broken && (c.validator == nil || c.validator.IsValid())
}

func (c *conn) Close() error {
	c.handoff.drop()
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
	if c.checker == nil {
		return driver.ErrSkip
	}
	return c.checker.CheckNamedValue(v)
}

// Raw is [sql.Conn.Raw] for a pool made with [Connector], where that method gives f this package's wrapper. Raw gives
// f the driver's own connection, and counts f as one call. It fails for any other pool.
func Raw(ctx context.Context, c *sql.Conn, f func(ctx context.Context, driverConn any) error) error {
	return c.Raw(func(driverConn any) error {
		guarded, ok := driverConn.(interface {
			raw(context.Context, func(context.Context, any) error) error
		})
		if !ok {
			return errors.New("breakersql: Raw needs a connection that came straight from breakersql.Connector")
		}
		return guarded.raw(ctx, f)
	})
}

func (c *conn) raw(ctx context.Context, f func(context.Context, any) error) error {
	_, err := complete(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx, c.inner) })
	return err
}

// A directConn can also run a statement without preparing it. It is a type of its own because database/sql converts
// arguments differently for such a connection.
type directConn struct {
	*conn
	execer  driver.ExecerContext
	queryer driver.QueryerContext
}

// newDirectConn returns nil if the driver must prepare every statement.
func newDirectConn(c *conn) *directConn {
	execer, execs := c.inner.(driver.ExecerContext)
	queryer, queries := c.inner.(driver.QueryerContext)
	old := oldConn{c.inner}
	if !execs && !queries && !old.isDirect() {
		return nil
	}
	if !execs {
		execer = old
	}
	if !queries {
		queryer = old
	}
	return &directConn{c, execer, queryer}
}

func (c *directConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return complete(ctx, c.conn, func(ctx context.Context) (driver.Result, error) { return c.execer.ExecContext(ctx, query, args) })
}

func (c *directConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.query(ctx, func(ctx context.Context) (driver.Rows, error) { return c.queryer.QueryContext(ctx, query, args) })
}
