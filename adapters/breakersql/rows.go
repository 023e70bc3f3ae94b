package breakersql

import (
	"context"
	"database/sql/driver"
	"io"
	"reflect"

	"github.com/circuitbreaker/circuitbreaker"
)

// query runs the last step of a call that returns rows. The call has then answered, and is counted when they end,
// since the server may yet fail. With CallTimeout it is counted at once, or a slow reader would run out its time.
func (c *conn) query(ctx context.Context, s step[driver.Rows]) (driver.Rows, error) {
	permit, err := c.admit(ctx)
	if err != nil {
		return nil, err
	}
	inner, release, err := runLasting(ctx, c, permit, s)
	if err != nil {
		return nil, err
	}
	if release == nil {
		permit.Answered()
	} else {
		c.settle(permit, nil)
		permit = nil
	}
	return c.spareRows.reuseFor(&rows{Rows: inner, conn: c, ctx: ctx, permit: permit, release: release}), nil
}

type rows struct {
	driver.Rows
	conn    *conn
	ctx     context.Context
	permit  *circuitbreaker.Permit // nil if the call was counted at once
	release func()                 // may be nil
	ended   bool
}

func (r *rows) Next(dest []driver.Value) error { return r.watch(r.Rows.Next(dest)) }

func (r *rows) NextResultSet() error {
	if sets, ok := r.Rows.(driver.RowsNextResultSet); ok {
		return r.watch(sets.NextResultSet())
	}
	return io.EOF
}

func (r *rows) watch(err error) error {
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a lost connection, and not the last row
		r.end(err)
	}
	return err
}

func (r *rows) Close() error {
	defer r.end(nil)
	if r.release != nil {
		defer r.release()
	}
	err := r.Rows.Close()
	if err != nil && r.ctx.Err() == nil { // a context that ended between two rows is the reader's own affair
		r.end(err)
	}
	r.conn.spareRows.keep(r)
	return err
}

// end counts the rows' first error, or their success.
func (r *rows) end(err error) {
	if r.ended {
		return
	}
	r.ended = true
	if r.permit == nil && Classify(err) == circuitbreaker.Failure {
		r.permit, _ = r.conn.allow(r.ctx) // the failure counts as a further call
	}
	if r.permit != nil {
		r.conn.settle(r.permit, err)
	}
}

// The methods below return what database/sql assumes of rows that lack them.

func (r *rows) HasNextResultSet() bool {
	sets, ok := r.Rows.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	if types, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return types.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string {
	if types, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return types.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	if types, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return types.ColumnTypeLength(i)
	}
	return 0, false
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	if types, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return types.ColumnTypeNullable(i)
	}
	return false, false
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	if types, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return types.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}
