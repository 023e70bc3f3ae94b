//go:build go1.27

package breakersql_test

import (
	"database/sql"
	"database/sql/driver"
)

func (r *stubRows) NextRow() error { return r.Next(make([]driver.Value, 1)) }

func (*stubRows) ScanColumn(scan driver.ScanContext, _ int, dest any) error {
	return sql.ConvertAssign(scan, dest, int64(1))
}
