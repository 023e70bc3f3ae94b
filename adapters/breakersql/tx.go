package breakersql

import (
	"context"
	"database/sql/driver"
	"errors"
)

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx leads up to the transaction's first statement, as a dial does. A server that can run no statement still
// answers BEGIN, and would otherwise seem to serve every second call.
func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	beginner := withContext[driver.ConnBeginTx](c.inner, oldConn{c.inner})
	inner, begin, err := start(ctx, c, func(ctx context.Context) (driver.Tx, error) { return beginner.BeginTx(ctx, options) })
	if err != nil {
		return nil, err
	}
	c.unit.handOn(ctx, begin.permit, nil)
	c.txCtx, c.epoch = ctx, c.connector.epoch.Load()
	return &tx{inner: inner, conn: c, begin: begin}, nil
}

type tx struct {
	inner driver.Tx
	conn  *conn
	begin call
}

// Commit takes no context, so CallTimeout can count it as a failure, but never interrupts it. On a broken connection it
// returns ErrBadConn, and the transaction is rolled back as database/sql closes that.
func (t *tx) Commit() error {
	defer t.end()
	_, err := complete(t.conn.txCtx, t.conn, func(context.Context) (struct{}, error) { return struct{}{}, t.inner.Commit() })
	return err
}

// Rollback is never counted. It usually follows an error that was.
func (t *tx) Rollback() error {
	defer t.end()
	err := t.inner.Rollback()
	// When a transaction's context ends, database/sql keeps only a connection that can be both reset and validated. It
	// sees the wrapper's methods and not the driver's, so the wrapper must apply that rule.
	if t.conn.txCtx.Err() != nil && (t.conn.resetter == nil || t.conn.validator == nil) {
		return errors.Join(err, driver.ErrBadConn)
	}
	return err
}

func (t *tx) end() {
	t.conn.txCtx = nil
	t.begin.release()
}
