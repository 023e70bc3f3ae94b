package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/plaintext"
)

// A name is a breaker's name, which may be any bytes. It is read and printed as it stands if it is plain text, and
// as a Go string literal otherwise, so different names never look the same and each can be typed back.
type name string

// Decode is the inverse of String.
func (n *name) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("name")
	if err != nil {
		return err
	}
	s := strings.TrimSpace(fmt.Sprint(token.Value))
	if strings.HasPrefix(s, `"`) {
		if s, err = strconv.Unquote(s); err != nil {
			return errors.New(`a name that starts with " must be a Go string literal, as list prints it`)
		}
	}
	if s == "" || len(s) > fleet.MaxNameSize {
		return fmt.Errorf("a name has from 1 to %d bytes, and this one has %d", fleet.MaxNameSize, len(s))
	}
	*n = name(s)
	return nil
}

func (n name) String() string { return plaintext.Name(string(n)) }

// explainUnknown returns err, unless that says that n is unknown. Then n may be a URL typed in the wrong place.
func (s *store) explainUnknown(ctx context.Context, n name, err error) error {
	if !errors.Is(err, fleet.ErrUnknown) {
		return err
	}
	advice := "see list, or set it with --create"
	others, _ := s.records.List(ctx) // only for the advice
	for _, other := range others {
		if strings.EqualFold(strings.TrimSpace(other), string(n)) {
			advice = fmt.Sprintf("did you mean %s?", name(other))
		}
	}
	return fmt.Errorf("%s: %w (%s)", name(conceal(string(n))), fleet.ErrUnknown, advice)
}
