package statuspage

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/plaintext"
)

// listingOrder puts first what needs attention.
var listingOrder = [...]int{circuitbreaker.StateOpen: 0, circuitbreaker.StateHalfOpen: 1, circuitbreaker.StateClosed: 2}

// A report is the status handler's JSON, before the histories are read.
type report struct {
	summary summary
	listed  []*row
}

type summary struct {
	Time    time.Time                    `json:"time"`
	Total   int                          `json:"total"`
	States  map[circuitbreaker.State]int `json:"states"`
	Matched int                          `json:"matched"`
}

type row struct {
	name     string
	cb       *circuitbreaker.CircuitBreaker
	snapshot circuitbreaker.Snapshot
}

type breakerJSON struct {
	Name        string               `json:"name"`
	State       circuitbreaker.State `json:"state"`
	Forced      bool                 `json:"forced"`
	DryRun      bool                 `json:"dryRun"`
	RetryAt     time.Time            `json:"retryAt,omitzero"`
	Trips       uint64               `json:"trips"`
	InFlight    uint64               `json:"inFlight"`
	Totals      countsJSON           `json:"totals"`
	Generations []generationJSON     `json:"generations"`
}

type generationJSON struct {
	Number uint64                `json:"number"`
	State  circuitbreaker.State  `json:"state"`
	Reason circuitbreaker.Reason `json:"reason"`
	Start  time.Time             `json:"start"`
	End    time.Time             `json:"end,omitzero"`
	Counts countsJSON            `json:"counts"`
}

type countsJSON struct {
	Requests             uint64 `json:"requests"`
	Successes            uint64 `json:"successes"`
	Failures             uint64 `json:"failures"`
	Ignored              uint64 `json:"ignored"`
	Rejected             uint64 `json:"rejected"`
	ConsecutiveSuccesses uint64 `json:"consecutiveSuccesses,omitzero"`
	ConsecutiveFailures  uint64 `json:"consecutiveFailures,omitzero"`
}

func collect(breakers iter.Seq[*circuitbreaker.CircuitBreaker], q query) report {
	var (
		matched []*row
		inState [len(listingOrder)]int
	)
	for cb := range breakers {
		if cb == nil {
			continue
		}
		snapshot := cb.Snapshot()
		inState[snapshot.Generation.State]++
		if name := plaintext.Name(snapshot.Name); q.contains == "" || strings.Contains(strings.ToLower(name), q.contains) {
			matched = append(matched, &row{name, cb, snapshot})
		}
	}
	slices.SortFunc(matched, func(a, b *row) int {
		if order := cmp.Compare(listingOrder[a.snapshot.Generation.State], listingOrder[b.snapshot.Generation.State]); order != 0 {
			return order
		}
		return strings.Compare(a.name, b.name)
	})

	s := summary{Time: time.Now().UTC(), States: map[circuitbreaker.State]int{}, Matched: len(matched)}
	for state, n := range inState {
		s.States[circuitbreaker.State(state)] = n
		s.Total += n
	}
	rest := matched[min(q.offset, len(matched)):]
	return report{s, rest[:min(q.limit, len(rest))]}
}

// write encodes one breaker at a time: the full histories of 10,000 come to tens of megabytes.
func (r report) write(w io.Writer) error {
	head, err := json.Marshal(r.summary)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 32<<10) // it keeps its first error, for Encode or Flush to return
	fmt.Fprintf(out, "%s,\"breakers\":[\n", head[:len(head)-1])
	encoder := json.NewEncoder(out)
	var b breakerJSON
	for i, row := range r.listed {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		b = row.describe(b.Generations[:0])
		if err := encoder.Encode(&b); err != nil {
			return err
		}
	}
	fmt.Fprintln(out, "]}")
	return out.Flush()
}

func (r *row) describe(generations []generationJSON) breakerJSON {
	s := &r.snapshot
	for _, g := range append(r.endedBefore(s.Generation.Number), s.Generation) {
		generations = append(generations,
			generationJSON{g.Number, g.State, g.Reason, g.Start.UTC(), g.End.UTC(), countsJSON(g.Counts)})
	}
	return breakerJSON{
		Name:        r.name,
		State:       s.Generation.State,
		Forced:      s.Forced,
		DryRun:      s.DryRun,
		RetryAt:     s.RetryAt.UTC(),
		Trips:       s.Trips,
		InFlight:    s.Totals.InFlight(),
		Totals:      countsJSON(s.Totals),
		Generations: generations,
	}
}

// endedBefore leaves out what has ended since the snapshot was taken.
func (r *row) endedBefore(number uint64) []circuitbreaker.Generation {
	return slices.DeleteFunc(r.cb.History(), func(g circuitbreaker.Generation) bool { return g.Number >= number })
}
