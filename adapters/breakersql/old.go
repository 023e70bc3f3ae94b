package breakersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
)

// A wrapper that takes contexts hides from database/sql that the driver does not. This file stands in for what
// database/sql does for such a driver.

// These interfaces of package driver are deprecated, but database/sql still honours them.
type (
	oldExecer       = driver.Execer          //nolint:staticcheck
	oldQueryer      = driver.Queryer         //nolint:staticcheck
	columnConverter = driver.ColumnConverter //nolint:staticcheck
)

// withContext returns inner if it implements I, and otherwise the stand-in.
func withContext[I any](inner any, standIn I) I {
	if i, ok := inner.(I); ok {
		return i
	}
	return standIn
}

type oldConn struct{ driver.Conn }

func (c oldConn) PrepareContext(_ context.Context, query string) (driver.Stmt, error) {
	return c.Prepare(query)
}

func (c oldConn) BeginTx(_ context.Context, options driver.TxOptions) (driver.Tx, error) {
	if options.Isolation != driver.IsolationLevel(sql.LevelDefault) {
		return nil, errors.New("sql: driver does not support non-default isolation level")
	}
	if options.ReadOnly {
		return nil, errors.New("sql: driver does not support read-only transactions")
	}
	return c.Begin()
}

func (c oldConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	execer, ok := c.Conn.(oldExecer)
	if !ok {
		return nil, driver.ErrSkip
	}
	return withValues(ctx, args, func(values []driver.Value) (driver.Result, error) { return execer.Exec(query, values) })
}

func (c oldConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	queryer, ok := c.Conn.(oldQueryer)
	if !ok {
		return nil, driver.ErrSkip
	}
	return withValues(ctx, args, func(values []driver.Value) (driver.Rows, error) { return queryer.Query(query, values) })
}

type oldStmt struct{ driver.Stmt }

func (s oldStmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return withValues(ctx, args, s.Exec)
}

func (s oldStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	return withValues(ctx, args, s.Query)
}

func withValues[T any](ctx context.Context, args []driver.NamedValue, f func([]driver.Value) (T, error)) (result T, err error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return result, errors.New("sql: driver does not support the use of Named Parameters")
		}
		values[i] = arg.Value
	}
	if err := ctx.Err(); err != nil {
		return result, err
	}
	return f(values)
}
