package breakermetrics

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// escape writes each byte that is not UTF-8 as U+FFFD and two hex digits. It does the same to the bytes of U+FFFD
// itself, so different names stay different, and no ordinary name changes.
func escape(name string) string {
	if !strings.ContainsRune(name, utf8.RuneError) { // which also finds invalid bytes
		return name
	}
	var b strings.Builder
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError {
			fmt.Fprintf(&b, "%c%02x", r, name[0])
			size = 1
		} else {
			b.WriteRune(r)
		}
		name = name[size:]
	}
	return b.String()
}
