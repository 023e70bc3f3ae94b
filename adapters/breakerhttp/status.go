package breakerhttp

import (
	"iter"
	"net/http"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp/internal/statuspage"
)

// StatusHandler returns a read-only view of breakers and their outages: a page that refreshes itself for a browser,
// and JSON for anyone else. It works at any path, and has no access control of its own. It shows names, but no error
// text.
//
// Each request ranges over breakers anew, perhaps concurrently. Pass [circuitbreaker.Group.All], or
// [slices.Values] of a list. StatusHandler panics if breakers is nil.
//
// The query may hold:
//
//	format  "json" or "html", in place of the Accept header
//	q       only breakers whose name contains this, in any letter case
//	only    only breakers in this state, or with this concern: outage, failing, refusing, forced, dry-run or recovered
//	sort    "state" (the default): open, half-open, closed; or "concern", in the order above
//	offset  how many to skip
//	limit   how many to list at most; default: all
func StatusHandler(breakers iter.Seq[*circuitbreaker.CircuitBreaker]) http.Handler {
	if breakers == nil {
		panic("breakerhttp: StatusHandler needs a sequence of breakers, and got nil")
	}
	return statuspage.Handler(breakers)
}
