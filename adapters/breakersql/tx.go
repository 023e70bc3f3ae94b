package breakersql

import (
	"context"
	"database/sql/driver"

	"github.com/circuitbreaker/circuitbreaker"
)

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx counts only if it fails. A server that can run no statement still answers BEGIN, and would otherwise seem
// to serve every second call.
func (c *conn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	permit, err := c.admit(ctx)
	if err != nil {
		return nil, err
	}
	beginner := withContext[driver.ConnBeginTx](c.inner, oldConn{c.inner})
	inner, release, err := runLasting(ctx, c, permit, func(ctx context.Context) (driver.Tx, error) { return beginner.BeginTx(ctx, options) })
	if err != nil {
		return nil, err
	}
	permit.Cancel()
	c.inTx, c.epoch = true, c.connector.epoch.Load()
	return &tx{inner: inner, conn: c, ctx: ctx, release: release}, nil
}

type tx struct {
	inner   driver.Tx
	conn    *conn
	ctx     context.Context
	release func() // may be nil
}

// Commit is a call if the breaker admits it, and otherwise runs uncounted.
func (t *tx) Commit() error {
	defer t.end()
	c := t.conn
	if c.connector.cb.State() == circuitbreaker.StateOpen {
		return t.inner.Commit() // without asking, which would be counted as a refusal
	}
	permit, err := c.admit(t.ctx)
	if err != nil {
		return t.inner.Commit()
	}
	_, err = run(t.ctx, c, permit, t.ctx, func(context.Context) (struct{}, error) { return struct{}{}, t.inner.Commit() })
	if err == nil {
		c.settle(permit, nil)
	}
	return err
}

// Rollback is never counted. It usually follows an error that was.
func (t *tx) Rollback() error {
	defer t.end()
	// When a transaction's context ends, database/sql keeps only a connection that can be both reset and validated. It
	// sees the wrapper's methods and not the driver's, so the wrapper must apply that rule.
	if c := t.conn; t.ctx.Err() != nil && (c.resetter == nil || c.validator == nil) {
		c.broken = true
	}
	return t.inner.Rollback()
}

func (t *tx) end() {
	t.conn.inTx = false
	if t.release != nil {
		t.release()
	}
}
