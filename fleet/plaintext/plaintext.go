// Package plaintext is for tools that print what a fleet's Admin reads. A stored name or note is anyone's text, and
// these functions show it as the status page does: it cannot act on a terminal, and JSON does not alter it.
package plaintext

import "github.com/circuitbreaker/circuitbreaker/internal/plaintext"

// Text returns s as it is if all of it prints, and otherwise as a Go string literal.
func Text(s string) string { return plaintext.Text(s) }

// Name is [Text] for a breaker's name. It also quotes one that starts with a quote or has a space at either end, so
// that different names never look the same.
func Name(s string) string { return plaintext.Name(s) }
