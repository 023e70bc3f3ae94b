package statuspage

import (
	"cmp"
	"strings"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet/plaintext"
)

// A row is what is read of every breaker, in order to count, filter and sort.
type row struct {
	name        string // as it is shown
	cb          *circuitbreaker.CircuitBreaker
	snapshot    circuitbreaker.Snapshot
	failureRate float64
	concern     concern
}

// A concern is a reason to look at a breaker. A greater one is more urgent.
type concern int

const (
	noConcern concern = iota
	forced
	failing // many calls fail, and yet there is no outage
	inOutage
)

var concernNames = [...]string{forced: "forced", failing: "failing", inOutage: "outage"}

func (c concern) MarshalText() ([]byte, error) { return []byte(concernNames[c]), nil }

// failingFrom is the failure rate at which a breaker is failing. The manual's alert has the same.
const failingFrom = 0.25

func readRow(cb *circuitbreaker.CircuitBreaker) *row {
	r := &row{name: plaintext.Name(cb.Name()), cb: cb, snapshot: cb.Snapshot(), failureRate: cb.RecentFailureRate()}
	switch _, outage := cb.Outage(); {
	case r.snapshot.Forced:
		r.concern = forced
	case outage:
		r.concern = inOutage
	case r.failureRate >= failingFrom:
		r.concern = failing
	}
	return r
}

var stateOrder = [...]int{circuitbreaker.StateOpen: 0, circuitbreaker.StateHalfOpen: 1, circuitbreaker.StateClosed: 2}

func byState(a, b *row) int {
	return cmp.Or(stateOrder[a.snapshot.Generation.State]-stateOrder[b.snapshot.Generation.State], strings.Compare(a.name, b.name))
}

// byConcern keeps a breaker in its place throughout an outage, while its state changes with each probe.
func byConcern(a, b *row) int {
	return cmp.Or(cmp.Compare(b.concern, a.concern), strings.Compare(a.name, b.name))
}
