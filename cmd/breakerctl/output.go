package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/plaintext"
)

// An output is printed as text, or as one line of JSON.
type output interface{ writeText(io.Writer) }

func (g *globals) print(o output) error {
	w := bufio.NewWriter(os.Stdout) // it keeps the first error for Flush
	if !g.JSON {
		o.writeText(w)
		return w.Flush()
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return cmp.Or(encoder.Encode(o), w.Flush())
}

// A report is a breaker's status, with all of its text fit to print.
type report struct {
	Name        string    `json:"name"`
	State       string    `json:"state"`
	Forced      bool      `json:"forced"`
	Manual      bool      `json:"manual"`
	Since       time.Time `json:"since,omitzero"`
	By          string    `json:"by,omitzero"`
	Note        string    `json:"note,omitzero"`
	RetryAt     time.Time `json:"retry_at,omitzero"`
	LeftMS      int64     `json:"left_ms"`
	Prober      string    `json:"prober,omitzero"`
	Failures    uint64    `json:"failures"`
	LastFailure time.Time `json:"last_failure,omitzero"`
	Error       string    `json:"error,omitzero"`
}

func reportOf(s fleet.Status) report {
	r := report{
		Name: printable(s.Name), State: s.State.String(), Forced: s.Forced, Manual: s.Manual,
		Since: s.Since.UTC(), By: plaintext.Text(s.By), RetryAt: s.RetryAt.UTC(), LeftMS: s.Left.Milliseconds(),
		Note: plaintext.Text(s.Note), Prober: plaintext.Text(s.Prober), Failures: s.Failures, LastFailure: s.LastFailure.UTC(),
	}
	if errors.Is(s.Err, fleet.ErrUnknown) {
		r.State = "gone"
	} else if s.Err != nil {
		r.State = "unreadable"
		r.Error = message(s.Err)
	}
	return r
}

func (r report) label() string {
	if r.Forced {
		return "forced-" + r.State
	}
	return r.State
}

func (r report) left() string {
	if r.RetryAt.IsZero() {
		return ""
	}
	left := time.Duration(r.LeftMS) * time.Millisecond
	return cmp.Or(left.Round(time.Second), left).String()
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func (r report) writeText(w io.Writer) {
	by := r.By
	if r.Manual {
		by += " (manual)"
	}
	for _, field := range [][2]string{
		{"name", r.Name}, {"state", r.label()}, {"since", stamp(r.Since)}, {"by", by}, {"note", r.Note},
		{"retry at", stamp(r.RetryAt)}, {"left", r.left()}, {"prober", r.Prober},
		{"failures", fmt.Sprint(r.Failures)}, {"last failure", stamp(r.LastFailure)},
	} {
		if field[1] != "" {
			fmt.Fprintf(w, "%-13s %s\n", field[0], field[1])
		}
	}
}

// The name and its note come last, so the columns have fixed widths: a watch can print row by row, and one long
// name does not pad every other.
const (
	rowFormat    = "%-13s  %-9s  %-8v  %-20s  %s"
	changeFormat = "%-20s  %s\n"
)

var heading = fmt.Sprintf(rowFormat, "STATE", "LEFT", "FAILURES", "SINCE", "NAME")

func (r report) row() string {
	return fmt.Sprintf(rowFormat, r.label(), cmp.Or(r.left(), "-"), r.Failures, cmp.Or(stamp(r.Since), "-"), r.Name) + r.comment()
}

func (r report) comment() string {
	if r.Note == "" {
		return ""
	}
	return "  # " + r.Note
}

// summary says in a few words what state the breaker is in.
func (r report) summary() string {
	if left := r.left(); left != "" {
		return fmt.Sprintf("%s is %s for %s", r.Name, r.label(), left)
	}
	return fmt.Sprintf("%s is %s", r.Name, r.label())
}

type table []report

func (t table) writeText(w io.Writer) {
	fmt.Fprintln(w, heading)
	for _, r := range t {
		fmt.Fprintln(w, r.row())
	}
}

type change struct {
	Time time.Time `json:"time"`
	report
}

func (c change) writeText(w io.Writer) { fmt.Fprintf(w, changeFormat, stamp(c.Time), c.row()) }

type checkResult struct {
	Time    time.Time `json:"time"`
	Healthy bool      `json:"healthy"`
	Error   string    `json:"error,omitzero"`
	Breaker report    `json:"breaker"`
}

func (c checkResult) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s  %s: %s\n", stamp(c.Time), c.Breaker.summary(), cmp.Or(c.Error, "health check passed"))
}
