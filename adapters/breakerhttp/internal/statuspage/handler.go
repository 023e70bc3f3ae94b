// Package statuspage serves the state of breakers as JSON, and as a page that shows that JSON.
package statuspage

import (
	"fmt"
	"iter"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/circuitbreaker/circuitbreaker"
)

// Handler is breakerhttp.StatusHandler, which documents it.
func Handler(breakers iter.Seq[*circuitbreaker.CircuitBreaker]) http.Handler {
	page := newPage()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Cache-Control", "no-store")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Add("Vary", "Accept")
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			h.Set("Allow", "GET, HEAD")
			http.Error(w, http.StatusText(http.StatusMethodNotAllowed), http.StatusMethodNotAllowed)
			return
		}
		q, err := parseQuery(r)
		switch {
		case err != nil:
			http.Error(w, err.Error(), http.StatusBadRequest)
		case q.html:
			page.write(w)
		default:
			h.Set("Content-Type", "application/json")
			_ = collect(breakers, q).write(w) // it fails only if the client has gone
		}
	})
}

type query struct {
	html          bool
	contains      string // folded
	only          string // the name of a state or a concern
	order         func(a, b *row) int
	offset, limit int
}

func parseQuery(r *http.Request) (q query, err error) {
	values := r.URL.Query()
	switch format := fold(values.Get("format")); format {
	case "":
		q.html = strings.Contains(fold(r.Header.Get("Accept")), "text/html")
	case "html", "json":
		q.html = format == "html"
	default:
		return q, fmt.Errorf(`format is %q, and must be "json" or "html"`, format)
	}
	switch sort := fold(values.Get("sort")); sort {
	case "", "state":
		q.order = byState
	case "concern":
		q.order = byConcern
	default:
		return q, fmt.Errorf(`sort is %q, and must be "state" or "concern"`, sort)
	}
	q.contains = fold(values.Get("q"))
	q.only = fold(values.Get("only"))
	if q.only != "" && !slices.Contains(kinds, q.only) {
		return q, fmt.Errorf("only is %q, and must be one of %q", q.only, kinds)
	}
	if q.offset, err = parseCount(values, "offset", 0); err != nil {
		return q, err
	}
	q.limit, err = parseCount(values, "limit", math.MaxInt)
	return q, err
}

// kinds are the values of the parameter "only".
var kinds = append([]string{"open", "half-open", "closed"}, concernNames[noConcern+1:]...)

func (q query) matches(r *row) bool {
	isKind := q.only == "" || q.only == r.snapshot.Generation.State.String() || q.only == concernNames[r.concern]
	return isKind && q.matchesName(r.name, r.cb.Name())
}

// matchesName looks at a name both as it is shown, which may be with escapes, and as the program has it.
func (q query) matchesName(shown, name string) bool {
	return q.contains == "" || strings.Contains(fold(shown), q.contains) || shown != name && strings.Contains(fold(name), q.contains)
}

// fold removes the differences that do not count in what people type: letter case, the kind of a space, and spaces at
// the ends.
func fold(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		}
		return unicode.ToLower(unicode.ToUpper(r)) // some letters have two lower cases
	}, strings.TrimSpace(s))
}

func parseCount(values url.Values, name string, unset int) (int, error) {
	text := strings.TrimSpace(values.Get(name))
	if text == "" {
		return unset, nil
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%s is %q, and must be a whole number from 0 to %d", name, text, math.MaxInt32)
	}
	return int(n), nil
}
