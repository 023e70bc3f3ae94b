package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// maxSuggested is how many similar names an error quotes.
const maxSuggested = 3

var errOneName = usagef(`this command takes one breaker, and not a pattern; write a name that has a * as '"a*b"'`)

// names returns the stored names in order. With an error, they are those that could be read.
func (s *store) names(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	names, err := s.records.List(ctx)
	slices.Sort(names)
	return names, err
}

// suggestion names the stored breakers that n may have been meant for, or is empty.
func (s *store) suggestion(ctx context.Context, n name) string {
	stored, _ := s.names(ctx) // it is only advice
	similar := slices.DeleteFunc(stored, func(other string) bool { return !n.resembles(other) })
	if len(similar) == 0 {
		return ""
	}
	var shown []string
	for _, other := range similar[:min(len(similar), maxSuggested)] {
		shown = append(shown, printable(other))
	}
	if more := len(similar) - len(shown); more > 0 {
		shown = append(shown, fmt.Sprintf("one of %d more", more))
	}
	group := strings.TrimRight(n.text, "/") + "/"
	if strings.HasPrefix(similar[0], group) && similar[0] != group {
		shown = append(shown, fmt.Sprintf("the pattern '%s*'", printable(group)))
	}
	return "did you mean " + strings.Join(shown, " or ") + "?"
}

// get is [fleet.Admin.Get], with advice about a name that is unknown.
func (s *store) get(ctx context.Context, n name) (fleet.Status, error) {
	status, err := s.do(ctx, (*fleet.Admin).Get, n.text)
	if errors.Is(err, fleet.ErrUnknown) {
		err = unknown(n, cmp.Or(s.suggestion(ctx, n), "see list, or set it with --create"))
	}
	return status, err
}

func unknown(n name, advice string) error {
	return fmt.Errorf("%s: %w (%s)", n, fleet.ErrUnknown, advice)
}

// getOrNew is get for a name that may be created. That is unknown only if it looks like a slip for a stored name:
// a twin of the breaker that was meant would take the command, and no process would follow it.
func (s *store) getOrNew(ctx context.Context, n name) (fleet.Status, error) {
	status, err := s.do(ctx, (*fleet.Admin).Get, n.text)
	if !errors.Is(err, fleet.ErrUnknown) {
		return status, err
	}
	if !n.quoted {
		if suggestion := s.suggestion(ctx, n); suggestion != "" {
			return status, unknown(n, fmt.Sprintf(`%s If it is a new breaker, write it as '%q'`, suggestion, conceal(n.text)))
		}
	}
	return fleet.Status{Name: n.text}, nil
}

// verify returns nil if n can be set or watched. A damaged record can, as setting replaces it.
func (s *store) verify(ctx context.Context, n name, create bool) error {
	get := s.get
	if create {
		get = s.getOrNew
	}
	if _, err := get(ctx, n); !errors.Is(err, fleet.ErrDamaged) {
		return err
	}
	return nil
}

// resolve returns the breakers that names and patterns stand for, each once, or an error if any stands for none.
func (s *store) resolve(ctx context.Context, given []name, create bool) ([]string, error) {
	var found []string
	for _, n := range given {
		if !n.isPattern() {
			if err := s.verify(ctx, n, create); err != nil {
				return nil, err
			}
			found = append(found, n.text)
			continue
		}
		stored, err := s.names(ctx)
		if err != nil {
			return nil, fmt.Errorf("matching %s: %w", n, err)
		}
		matching := slices.DeleteFunc(stored, func(other string) bool { return !n.matches(other) })
		if len(matching) == 0 {
			return nil, unknown(n, "a pattern matches only what list shows, and case matters")
		}
		found = append(found, matching...)
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}
