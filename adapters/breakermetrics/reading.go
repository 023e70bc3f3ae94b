package breakermetrics

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// What each metric means, in the same words for every exporter.
const (
	StateHelp       = "1 for the state that the circuit breaker is in, and 0 for the others."
	CallsHelp       = "Calls that the circuit breaker admitted and that have ended, by outcome."
	RefusalsHelp    = "Calls that the circuit breaker refused or, in a dry run, would have refused."
	TripsHelp       = "Times that the circuit breaker went from closed to open."
	InFlightHelp    = "Calls that the circuit breaker admitted and that have no outcome yet."
	ForcedHelp      = "1 while the circuit breaker is forced open or closed, and otherwise 0."
	DryRunHelp      = "1 while the circuit breaker is in a dry run, and otherwise 0."
	LimitHelp       = "The limit that the circuit breaker has put on calls in flight during overload, or 0 if there is none."
	OutageHelp      = "1 while an outage is going on, and otherwise 0."
	OutageStartHelp = "When the outage that is going on began, in seconds since 1970, by the rule that began it."
)

// A Reading is the sum over the breakers of one name. There is usually one, so a number of breakers is 0 or 1.
type Reading struct {
	// Name is valid UTF-8. Each byte that is not, or is part of U+FFFD, is written as U+FFFD and two hex digits.
	Name string
	Counters
	InFlight uint64
	InState  [3]uint64 // how many breakers are in each circuitbreaker.State
	Forced   uint64    // how many are forced open or closed
	DryRun   uint64    // how many are in a dry run
	Limit    uint64    // the adaptive limit on calls in flight, or 0 if there is none

	InOutage    uint64              // how many are in an outage
	OutageBegan time.Time           // when the earliest of those outages began; zero if there is none
	OutageRule  circuitbreaker.Rule // what began it
}

// Counters are the numbers that never go down, for as long as each [Reader.Read] finds their name.
type Counters struct {
	Calls    [3]uint64 // by circuitbreaker.Outcome
	Refusals uint64
	Trips    uint64
}

func (r *Reading) add(cb *circuitbreaker.CircuitBreaker) {
	s := cb.Snapshot()
	r.Counters.add(s)
	r.InFlight += s.Totals.InFlight()
	r.InState[s.Generation.State]++
	if s.Forced {
		r.Forced++
	}
	if s.DryRun {
		r.DryRun++
	}
	r.Limit += uint64(s.Limit)
	if outage, ok := cb.Outage(); ok {
		r.InOutage++
		if r.InOutage == 1 || outage.Began.Before(r.OutageBegan) {
			r.OutageBegan = outage.Began
			r.OutageRule = outage.Rule
		}
	}
}

func (c *Counters) add(s circuitbreaker.Snapshot) {
	c.Calls[circuitbreaker.Success] += s.Totals.Successes
	c.Calls[circuitbreaker.Failure] += s.Totals.Failures
	c.Calls[circuitbreaker.Ignored] += s.Totals.Ignored
	c.Refusals += s.Totals.Rejected
	c.Trips += s.Trips
}
