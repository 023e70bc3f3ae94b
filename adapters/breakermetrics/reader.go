// Package breakermetrics turns circuit breakers into the numbers that a metrics exporter publishes. The Prometheus
// and OpenTelemetry exporters are built on it, and yours can be too.
//
// It takes care of what would spoil an application's metrics: a name that is not UTF-8, two breakers of one name,
// and a counter that goes down because a group's member was evicted and made again.
package breakermetrics

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/circuitbreaker/circuitbreaker"
)

// A Reader reads the breakers of one exporter. Make one with [NewReader]. It is safe for concurrent use.
type Reader struct {
	sources []iter.Seq[*circuitbreaker.CircuitBreaker]
	last    atomic.Pointer[collection]
}

// A collection is the result of one Read. It does not change once it is published.
type collection struct {
	readings []Reading
	breakers map[*circuitbreaker.CircuitBreaker]bool
	// inherited holds the final counts of breakers that are gone, for the names that are still in use.
	inherited map[string]Counters
}

// NewReader returns a reader that ranges over the sequences at each [Reader.Read], so that it also finds breakers
// that are added later. It returns an error if there is no sequence, or one is nil.
func NewReader(breakers ...iter.Seq[*circuitbreaker.CircuitBreaker]) (*Reader, error) {
	if len(breakers) == 0 {
		return nil, errors.New("no sequence of breakers was given")
	}
	for i, seq := range breakers {
		if seq == nil {
			return nil, fmt.Errorf("sequence %d of breakers is nil", i+1)
		}
	}
	r := &Reader{sources: slices.Clone(breakers)}
	r.last.Store(&collection{})
	return r, nil
}

// Read returns a reading for each name, sorted by name. A breaker that is yielded twice counts once. Calls that
// overlap may get the same slice, so do not modify it.
//
// When a breaker is gone and another has its name, the name's counters carry on. A name that a Read does not find is
// forgotten.
func (r *Reader) Read() []Reading {
	last := r.last.Load()
	// Of Reads that overlap, the first to finish decides. The others may have seen an older set of breakers.
	r.last.CompareAndSwap(last, r.collect(last))
	return r.last.Load().readings
}

func (r *Reader) collect(last *collection) *collection {
	type member struct {
		name string
		cb   *circuitbreaker.CircuitBreaker
	}
	members := make([]member, 0, len(last.breakers))
	found := make(map[*circuitbreaker.CircuitBreaker]bool, len(last.breakers))
	for _, seq := range r.sources {
		for cb := range seq {
			if cb != nil && !found[cb] {
				found[cb] = true
				members = append(members, member{escape(cb.Name()), cb})
			}
		}
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.name, b.name) })

	gone := map[string][]*circuitbreaker.CircuitBreaker{}
	for cb := range last.breakers {
		if !found[cb] {
			name := escape(cb.Name())
			gone[name] = append(gone[name], cb)
		}
	}

	next := &collection{readings: make([]Reading, 0, len(members)), breakers: found, inherited: map[string]Counters{}}
	for i, m := range members {
		if i == 0 || m.name != members[i-1].name {
			inherited := last.inherited[m.name]
			for _, cb := range gone[m.name] {
				inherited.add(cb.Snapshot())
			}
			if inherited != (Counters{}) {
				next.inherited[m.name] = inherited
			}
			next.readings = append(next.readings, Reading{Name: m.name, Counters: inherited})
		}
		next.readings[len(next.readings)-1].add(m.cb)
	}
	return next
}
