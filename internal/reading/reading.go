// Package reading turns breakers into the numbers that the metrics exporters publish, under names that are valid
// and distinct, since one bad or repeated label fails an application's whole scrape.
package reading

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/circuitbreaker/circuitbreaker"
)

// What each metric means, in the same words for every exporter.
const (
	StateHelp    = "1 for the state that the circuit breaker is in, and 0 for the others."
	CallsHelp    = "Calls that the circuit breaker admitted and that have ended, by outcome."
	RefusalsHelp = "Calls that the circuit breaker refused or, in a dry run, would have refused."
	TripsHelp    = "Times that the circuit breaker went from closed to open."
	InFlightHelp = "Calls that the circuit breaker admitted and that have no outcome yet."
)

// A Reading is the sum over the breakers of one name, which are usually one.
type Reading struct {
	Name     string    // valid UTF-8
	InState  [3]uint64 // how many are in each circuitbreaker.State
	Calls    [3]uint64 // by circuitbreaker.Outcome
	Refusals uint64
	Trips    uint64
	InFlight uint64
}

// Sources are the breakers of one exporter.
type Sources []iter.Seq[*circuitbreaker.CircuitBreaker]

// Validate reports a mistake that would otherwise show only at the first collection, or never.
func (s Sources) Validate() error {
	if len(s) == 0 {
		return errors.New("no sequence of breakers was given")
	}
	if i := slices.IndexFunc(s, func(seq iter.Seq[*circuitbreaker.CircuitBreaker]) bool { return seq == nil }); i >= 0 {
		return fmt.Errorf("sequence %d of breakers is nil", i+1)
	}
	return nil
}

// Read returns a reading for each name, sorted by name. A breaker that is yielded twice counts once.
func (s Sources) Read() []Reading {
	type member struct {
		name string
		cb   *circuitbreaker.CircuitBreaker
	}
	var members []member
	seen := map[*circuitbreaker.CircuitBreaker]bool{nil: true}
	for _, seq := range s {
		for cb := range seq {
			if !seen[cb] {
				seen[cb] = true
				members = append(members, member{escape(cb.Name()), cb})
			}
		}
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })

	readings := make([]Reading, 0, len(members))
	for i, m := range members {
		if i == 0 || m.name != members[i-1].name {
			readings = append(readings, Reading{Name: m.name})
		}
		readings[len(readings)-1].add(m.cb.Snapshot())
	}
	return readings
}

func (r *Reading) add(s circuitbreaker.Snapshot) {
	r.InState[s.Generation.State]++
	r.Calls[circuitbreaker.Success] += s.Totals.Successes
	r.Calls[circuitbreaker.Failure] += s.Totals.Failures
	r.Calls[circuitbreaker.Ignored] += s.Totals.Ignored
	r.Refusals += s.Totals.Rejected
	r.Trips += s.Trips
	r.InFlight += s.Totals.InFlight()
}

// escape writes each byte that is not UTF-8 as U+FFFD and two hex digits. It does the same to the bytes of U+FFFD
// itself, so different names stay different, and no ordinary name changes.
func escape(name string) string {
	if !strings.ContainsRune(name, utf8.RuneError) { // which also finds invalid bytes
		return name
	}
	var b strings.Builder
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError {
			fmt.Fprintf(&b, "%c%02x", r, name[0])
			size = 1
		} else {
			b.WriteRune(r)
		}
		name = name[size:]
	}
	return b.String()
}
