//go:build go1.27

package breakersql

import "database/sql/driver"

// withScanner lets the driver scan into the caller's values, if it can.
func withScanner(r *rows) driver.Rows {
	if scanner, ok := r.Rows.(driver.RowsColumnScanner); ok {
		return &scanningRows{r, scanner}
	}
	return r
}

// scanningRows are a type of their own because database/sql never calls Next of rows that have these methods.
type scanningRows struct {
	*rows
	scanner driver.RowsColumnScanner
}

func (r *scanningRows) NextRow() error { return r.watch(r.scanner.NextRow()) }

func (r *scanningRows) ScanColumn(scan driver.ScanContext, index int, dest any) error {
	return r.scanner.ScanColumn(scan, index, dest)
}
