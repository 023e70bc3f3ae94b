//go:build !go1.27

package breakersql

import "database/sql/driver"

func withScanner(r *rows) driver.Rows { return r }
