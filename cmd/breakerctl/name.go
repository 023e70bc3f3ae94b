package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/plaintext"
)

// A name is a breaker's name, or a pattern of them, as the user gave it.
type name struct {
	text   string // any bytes
	quoted bool   // it was a Go string literal, so it is meant exactly: it is neither a pattern nor a slip
}

// parseName is the inverse of printable.
func parseName(typed string) (name, error) {
	n := name{text: strings.TrimSpace(typed)}
	n.quoted = strings.HasPrefix(n.text, `"`)
	if n.quoted {
		var err error
		n.text, err = strconv.Unquote(n.text)
		if err != nil {
			return n, errors.New(`a name that starts with " must be a Go string literal, as list prints it`)
		}
	}
	if n.text == "" || len(n.text) > fleet.MaxNameSize {
		return n, fmt.Errorf("a name has from 1 to %d bytes, and this one has %d", fleet.MaxNameSize, len(n.text))
	}
	return n, nil
}

// printable returns a name as it stands if it is plain text, and as a Go string literal otherwise. So different names
// never look the same, and each can be typed back.
func printable(text string) string {
	if strings.Contains(text, "*") {
		return strconv.Quote(text)
	}
	return plaintext.Name(text)
}

// String is for errors about a name that is not in the store, which may be a URL typed in the wrong place.
func (n name) String() string { return plaintext.Name(conceal(n.text)) }

func (n name) isPattern() bool { return !n.quoted && strings.Contains(n.text, "*") }

// matches lets a pattern's * stand for any text, slashes included. Nothing else is special, as names hold URLs and
// IPv6 addresses.
func (n name) matches(stored string) bool {
	parts := strings.Split(n.text, "*")
	rest, ok := strings.CutPrefix(stored, parts[0])
	for i := 1; ok && i < len(parts)-1; i++ {
		_, rest, ok = strings.Cut(rest, parts[i])
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

// resembles reports whether n is probably a slip for the stored name. Case, and spaces and slashes at the ends,
// aside, n is that name, its group or its key; or n's group differs from that name's in case alone.
func (n name) resembles(stored string) bool {
	fold := func(s string) string { return strings.Trim(strings.ToLower(strings.TrimSpace(s)), "/") }
	typed, other := fold(n.text), fold(stored)
	if typed == other || strings.HasPrefix(other, typed+"/") || strings.HasSuffix(other, "/"+typed) {
		return true
	}
	group, _, isMember := strings.Cut(n.text, "/")
	otherGroup, _, otherIsMember := strings.Cut(stored, "/")
	return isMember && otherIsMember && group != otherGroup && strings.EqualFold(group, otherGroup)
}
