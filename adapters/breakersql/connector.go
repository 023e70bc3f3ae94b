// Package breakersql guards a database/sql pool with a circuit breaker, by wrapping its driver's connector.
//
// The breaker may refuse the start of a unit of work, and never its middle. A unit is one checkout of a connection: a
// statement on the pool, a Tx or a Conn. Once it has been admitted, its statements run as
// [circuitbreaker.PriorityEssential] calls.
//
// Each statement is one call. The steps that lead up to it are part of that call: dialling, resetting a pooled
// connection's session, BEGIN and preparing. Waiting for the pool comes before the call, and counts as nothing.
// [Classify] says which errors are failures. Callers get the driver's own errors, or a [*circuitbreaker.RejectedError].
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

// Connect begins the call of the connection's first statement. Its success is not counted: a server that accepts
// connections and then times out on every query is not half well.
func (c *connector) Connect(ctx context.Context) (driver.Conn, error) {
	guarded := &conn{connector: c}
	inner, k, err := start(ctx, guarded, c.Connector.Connect)
	if err != nil {
		return nil, err
	}
	k.release()
	guarded.unit.admitted = false // the pool also dials by itself, and may keep the connection for a much later caller
	guarded.unit.handOn(ctx, k.permit, nil)
	guarded.inner, guarded.epoch = inner, c.epoch.Load()
	guarded.resetter, _ = inner.(driver.SessionResetter)
	guarded.validator, _ = inner.(driver.Validator)
	switch inner.(type) {
	case driver.ExecerContext, driver.QueryerContext, oldExecer, oldQueryer:
		return directConn{guarded}, nil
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
