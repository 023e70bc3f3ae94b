// Package figure writes numbers for the sentences in which a breaker says why it acted.
package figure

import (
	"math"
	"strconv"
	"time"
)

// Number writes x as a whole number or, if it is under ten, to two digits.
func Number(x float64) string {
	if x >= 10 {
		return strconv.FormatFloat(math.Round(x), 'f', 0, 64)
	}
	return strconv.FormatFloat(x, 'g', 2, 64)
}

// Duration writes d as "2.1 s" or "40 ms".
func Duration(d time.Duration) string {
	if d < 100*time.Millisecond {
		return Number(d.Seconds()*1000) + " ms"
	}
	return Number(d.Seconds()) + " s"
}
