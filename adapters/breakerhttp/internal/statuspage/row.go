package statuspage

import (
	"cmp"
	"strings"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet/plaintext"
)

// A row is what is read of every breaker, in order to count, filter and sort.
type row struct {
	name     string // as it is shown
	cb       *circuitbreaker.CircuitBreaker
	snapshot circuitbreaker.Snapshot
	concern  concern
}

func readRow(cb *circuitbreaker.CircuitBreaker) *row {
	s := cb.Snapshot()
	return &row{name: plaintext.Name(cb.Name()), cb: cb, snapshot: s, concern: concernOf(cb, s)}
}

// A concern is a reason to look at a breaker. A greater one is more urgent.
type concern int

const (
	noConcern concern = iota
	recovered         // it is well, and its outage lasts only because it has relapsed before
	dryRun            // it would be in an outage, or refusing
	forced
	refusing // many calls are refused, and yet there is no outage
	failing  // many calls fail, likewise
	inOutage
)

var concernNames = [...]string{
	recovered: "recovered", dryRun: "dry-run", forced: "forced", refusing: "refusing", failing: "failing", inOutage: "outage",
}

func (c concern) MarshalText() ([]byte, error) { return []byte(concernNames[c]), nil }

func concernOf(cb *circuitbreaker.CircuitBreaker, s circuitbreaker.Snapshot) concern {
	outage, lasts := cb.Outage()
	troubled := lasts && outage.Recovered.IsZero()
	fails := s.WhyClosed != ""
	switch {
	case s.Forced && troubled:
		return forced
	case !s.DryRun && (troubled || lasts && fails): // one that flaps keeps its place while it is closed
		return inOutage
	case fails:
		return failing
	case s.DryRun && (troubled || refusesMany(s)):
		return dryRun
	case refusesMany(s):
		return refusing
	case s.Forced:
		return forced
	case lasts:
		return recovered
	}
	return noConcern
}

// refusingShare is the share of recent calls from which refusals are a concern, as failures are.
const refusingShare = 0.25

// refusesMany leaves out the refusals of earlier generations, which have had their outage.
func refusesMany(s circuitbreaker.Snapshot) bool {
	refused := min(s.Recent.Rejected, s.Generation.Counts.Rejected)
	calls := refused + s.Recent.Successes + s.Recent.Failures
	return refused > 0 && float64(refused) >= refusingShare*float64(calls)
}

var stateOrder = [...]int{circuitbreaker.StateOpen: 0, circuitbreaker.StateHalfOpen: 1, circuitbreaker.StateClosed: 2}

func byState(a, b *row) int {
	return cmp.Or(stateOrder[a.snapshot.Generation.State]-stateOrder[b.snapshot.Generation.State], strings.Compare(a.name, b.name))
}

// byConcern keeps a breaker in its place throughout an outage, while its state changes with each probe.
func byConcern(a, b *row) int {
	return cmp.Or(cmp.Compare(b.concern, a.concern), strings.Compare(a.name, b.name))
}
