package breakersql

import (
	"context"
	"database/sql/driver"
)

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	preparer := withContext[driver.ConnPrepareContext](c.inner, oldConn{c.inner})
	inner, k, err := start(ctx, c, func(ctx context.Context) (driver.Stmt, error) { return preparer.PrepareContext(ctx, query) })
	if err != nil {
		return nil, err
	}
	k.release()
	c.unit.handOn(ctx, k.permit, nil)
	s := &stmt{inner, c}
	if converter, ok := inner.(columnConverter); ok {
		return convertingStmt{s, converter}, nil
	}
	return s, nil
}

// A stmt guards a prepared statement. database/sql never calls the Exec and Query that it inherits.
type stmt struct {
	driver.Stmt
	conn *conn
}

// A convertingStmt is a type of its own because no converter behaves as database/sql does without one.
type convertingStmt struct {
	*stmt
	columnConverter
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	execer := withContext[driver.StmtExecContext](s.Stmt, oldStmt{s.Stmt})
	return complete(ctx, s.conn, func(ctx context.Context) (driver.Result, error) { return execer.ExecContext(ctx, args) })
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	queryer := withContext[driver.StmtQueryContext](s.Stmt, oldStmt{s.Stmt})
	return s.conn.query(ctx, func(ctx context.Context) (driver.Rows, error) { return queryer.QueryContext(ctx, args) })
}

func (s *stmt) CheckNamedValue(v *driver.NamedValue) error {
	if checker, ok := s.Stmt.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(v)
	}
	return s.conn.CheckNamedValue(v)
}
