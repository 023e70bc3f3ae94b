package breakersql

import (
	"context"
	"database/sql/driver"
	"io"
	"reflect"
)

// query runs the last step of a call that returns rows. The call has then answered, and is counted when they end,
// since the server may yet fail.
func (c *conn) query(ctx context.Context, s step[driver.Rows]) (driver.Rows, error) {
	inner, k, err := start(ctx, c, s)
	if err != nil {
		return nil, err
	}
	k.permit.Answered()
	if k.cancel != nil {
		k.permit.LongPoll() // or a slow reader would run out CallTimeout
	}
	c.openRows++
	return withScanner(&rows{Rows: inner, conn: c, ctx: ctx, call: k}), nil
}

type rows struct {
	driver.Rows
	conn *conn
	ctx  context.Context
	call call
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
		r.conn.settle(r.call.permit, err)
	}
	return err
}

// Close counts a success unless an error has settled the permit before it.
func (r *rows) Close() error {
	defer r.call.release()
	defer r.conn.settle(r.call.permit, nil)
	r.conn.openRows--
	err := r.Rows.Close()
	if r.ctx.Err() != nil {
		r.conn.unit.spoiled = true // a context that ended between two rows is the reader's own affair
	} else if err != nil {
		r.conn.settle(r.call.permit, err)
	}
	return err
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
