// Package plaintext shows users' text to people, so that it cannot act on a terminal and JSON does not alter it. It is
// for tools that print what a fleet's Admin reads, where a name or a note is anyone's text. The status page uses it too.
package plaintext

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text returns s as it is if all of it prints, and otherwise as a Go string literal.
func Text(s string) string {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

// Name is [Text] for a breaker's name. It also quotes one that starts with a quote or has a space at either end, so
// that different names never look the same.
func Name(s string) string {
	if strings.HasPrefix(s, `"`) || strings.TrimSpace(s) != s {
		return strconv.Quote(s)
	}
	return Text(s)
}
