package breakersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// Raw is [sql.Conn.Raw] for a pool made with [Connector], where that method gives f this package's wrapper. Raw gives
// f the driver's own connection, and counts f as a statement of c. It fails for any other pool.
func Raw(ctx context.Context, c *sql.Conn, f func(ctx context.Context, driverConn any) error) error {
	return withConn(c, func(c *conn) error {
		_, err := complete(ctx, c, func(ctx context.Context) (struct{}, error) { return struct{}{}, f(ctx, c.inner) })
		return err
	})
}

// RawUncounted is [Raw] for work that says nothing about the server, such as waiting for a notification. The call is
// ignored before f runs, so f holds no slot and has no CallTimeout. It can be refused only as the first use of c.
func RawUncounted(ctx context.Context, c *sql.Conn, f func(ctx context.Context, driverConn any) error) error {
	return withConn(c, func(c *conn) error {
		permit, err := c.admit(ctx)
		if err != nil {
			return err
		}
		permit.Cancel()
		return f(ctx, c.inner)
	})
}

// A connSearch is an argument that a conn answers with itself. Wrappers around it, such as otelsql, have no common way
// to be unwrapped, but they pass on arguments to be checked.
type connSearch struct{ found *conn }

func withConn(c *sql.Conn, f func(*conn) error) error {
	return c.Raw(func(outermost any) error {
		var search connSearch
		if checker, ok := outermost.(driver.NamedValueChecker); ok {
			_ = checker.CheckNamedValue(&driver.NamedValue{Value: &search}) // only a driver with no breaker objects
		}
		if search.found == nil {
			return errors.New("breakersql: the connection did not come from breakersql.Connector")
		}
		return f(search.found)
	})
}
