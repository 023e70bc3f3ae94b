package statuspage

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"slices"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// A report is the status handler's JSON, before the histories are read.
type report struct {
	summary summary
	listed  []*row
}

type summary struct {
	Time     time.Time                    `json:"time"`
	Total    int                          `json:"total"`
	States   map[circuitbreaker.State]int `json:"states"`
	Concerns map[concern]int              `json:"concerns"`
	Matched  int                          `json:"matched"`
}

type breakerJSON struct {
	Name              string               `json:"name"`
	State             circuitbreaker.State `json:"state"`
	Forced            bool                 `json:"forced"`
	DryRun            bool                 `json:"dryRun"`
	Concern           concern              `json:"concern,omitzero"`
	Limit             int                  `json:"limit,omitzero"`
	RecentFailureRate float64              `json:"recentFailureRate"`
	Recent            recentJSON           `json:"recent"`
	WhyClosed         string               `json:"whyClosed,omitzero"`
	Usual             usualJSON            `json:"usual"`
	RetryAt           time.Time            `json:"retryAt,omitzero"`
	Trips             uint64               `json:"trips"`
	InFlight          uint64               `json:"inFlight"`
	Totals            countsJSON           `json:"totals"`
	Outages           []outageJSON         `json:"outages"`
	Generations       []generationJSON     `json:"generations"`
}

type recentJSON struct {
	Successes uint64 `json:"successes"`
	Failures  uint64 `json:"failures"`
	Rejected  uint64 `json:"rejected"`
}

type usualJSON struct {
	Rate    float64 `json:"rate"`
	Latency float64 `json:"latency"` // in seconds
}

type outageJSON struct {
	Began     time.Time `json:"began"`
	Ended     time.Time `json:"ended,omitzero"`
	Recovered time.Time `json:"recovered,omitzero"`
	findingJSON
	Latest  findingJSON `json:"latest"`
	Refused uint64      `json:"refused"`
	Probes  uint64      `json:"probes"`
	Trips   uint64      `json:"trips"`
}

// A findingJSON has no cause, since an error's text may hold secrets.
type findingJSON struct {
	Rule     circuitbreaker.Rule `json:"rule"`
	Evidence string              `json:"evidence,omitzero"`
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
		matched     []*row
		inState     [len(stateOrder)]int
		withConcern [len(concernNames)]int
	)
	for cb := range breakers {
		if cb == nil {
			continue
		}
		r := readRow(cb)
		inState[r.snapshot.Generation.State]++
		withConcern[r.concern]++
		if q.matches(r) {
			matched = append(matched, r)
		}
	}
	slices.SortFunc(matched, q.order)

	s := summary{Time: time.Now().UTC(), States: map[circuitbreaker.State]int{}, Concerns: map[concern]int{}, Matched: len(matched)}
	for state, n := range inState {
		s.States[circuitbreaker.State(state)] = n
		s.Total += n
	}
	for c := noConcern + 1; c <= inOutage; c++ {
		s.Concerns[c] = withConcern[c]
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
	outages := []outageJSON{}
	for _, o := range r.cb.Outages() {
		outages = append(outages, outageJSON{
			Began: o.Began.UTC(), Ended: o.Ended.UTC(), Recovered: o.Recovered.UTC(),
			findingJSON: findingJSON{o.Rule, o.Evidence},
			Latest:      findingJSON{o.Latest.Rule, o.Latest.Evidence},
			Refused:     o.Refused, Probes: o.Probes, Trips: o.Trips,
		})
	}
	return breakerJSON{
		Name:              r.name,
		State:             s.Generation.State,
		Forced:            s.Forced,
		DryRun:            s.DryRun,
		Concern:           r.concern,
		Limit:             s.Limit,
		RecentFailureRate: r.cb.RecentFailureRate(),
		Recent:            recentJSON(s.Recent),
		WhyClosed:         s.WhyClosed,
		Usual:             usualJSON{s.Usual.Rate, s.Usual.Latency.Seconds()},
		RetryAt:           s.RetryAt.UTC(),
		Trips:             s.Trips,
		InFlight:          s.Totals.InFlight(),
		Totals:            countsJSON(s.Totals),
		Outages:           outages,
		Generations:       generations,
	}
}

// endedBefore leaves out what has ended since the snapshot was taken.
func (r *row) endedBefore(number uint64) []circuitbreaker.Generation {
	return slices.DeleteFunc(r.cb.History(), func(g circuitbreaker.Generation) bool { return g.Number >= number })
}
