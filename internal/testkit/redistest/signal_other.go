//go:build !unix

package redistest

import "os"

var freeze, thaw os.Signal
