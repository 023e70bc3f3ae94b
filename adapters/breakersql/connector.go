// Package breakersql guards a database/sql pool with a circuit breaker, by wrapping its driver's connector.
//
// Each statement is one call. The steps that lead up to it are part of that call: dialling, resetting a pooled
// connection's session, and preparing. Waiting for the pool comes before the call, and counts as nothing. [Classify]
// says which errors are failures. Callers get the driver's own errors, or a [*circuitbreaker.RejectedError].
//
// Commit, rollback and close are never refused. Rows and transactions outlive the call that made them, so CallTimeout
// does not end them.
package breakersql

import (
	"context"
	"database/sql/driver"
	"io"
	"sync/atomic"

	"github.com/circuitbreaker/circuitbreaker"
)

// Connector returns c guarded by cb, for [database/sql.OpenDB]. The breaker's Settings.Classify is asked only about
// the errors that would otherwise be failures. Connector panics if c or cb is nil.
func Connector(c driver.Connector, cb *circuitbreaker.CircuitBreaker) driver.Connector {
	if c == nil || cb == nil {
		panic("breakersql: the connector or the breaker is nil")
	}
	return &connector{Connector: c, cb: cb}
}

type connector struct {
	driver.Connector
	cb *circuitbreaker.CircuitBreaker

	epoch    atomic.Uint64 // grows with each failure on any connection
	badConns atomic.Int64  // ErrBadConn results since the last one that counted
}

func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	guarded := &conn{connector: c}
	inner, err := leadUp(ctx, guarded, c.Connector.Connect)
	if err != nil {
		return nil, err
	}
	guarded.inner, guarded.epoch = inner, c.epoch.Load()
	guarded.resetter, _ = inner.(driver.SessionResetter)
	guarded.validator, _ = inner.(driver.Validator)
	guarded.checker, _ = inner.(driver.NamedValueChecker)
	if direct := newDirectConn(guarded); direct != nil {
		return direct, nil
	}
	return guarded, nil
}

// Close is called by [database/sql.DB.Close].
func (c *connector) Close() error {
	if closer, ok := c.Connector.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
