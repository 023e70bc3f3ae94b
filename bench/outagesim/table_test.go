package outagesim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A table holds each contender's figures in each row, as means over the seeds.
type table struct {
	contenders []contender
	rows       []row
}

type row struct {
	scenario
	figures map[string]figures // by the contender's key
}

func simulate(t *testing.T, scenarios []scenario, contenders []contender, seeds uint64, size scale) table {
	tb := table{contenders: contenders}
	for _, s := range scenarios {
		r := row{s, map[string]figures{}}
		for _, c := range contenders {
			var means figures
			for seed := range seeds {
				w := world{contender: c, seed: seed, scale: size}
				for m, v := range w.play(t, s) {
					means[m] += v / float64(seeds)
				}
			}
			r.figures[c.key] = means
		}
		tb.rows = append(tb.rows, r)
	}
	return tb
}

// where returns the table of the rows that keep accepts.
func (tb table) where(keep func(row) bool) table {
	tb.rows = slices.DeleteFunc(slices.Clone(tb.rows), func(r row) bool { return !keep(r) })
	return tb
}

func among(scenarios []scenario) func(row) bool {
	return func(r row) bool {
		return slices.ContainsFunc(scenarios, func(s scenario) bool { return s.name == r.name })
	}
}

func not(f func(row) bool) func(row) bool { return func(r row) bool { return !f(r) } }

func (tb table) column(c contender, m measure) (values []float64) {
	for _, r := range tb.rows {
		values = append(values, r.figures[c.key][m])
	}
	return values
}

// A layout says how to print one measure as a Markdown table.
type layout struct {
	title  string
	format string
	best   func([]float64) float64 // the figure to print in bold; nil for none
}

var layouts = [measures]layout{
	othersRefused:  {"other callers' calls refused", "%.2f%%", nil},
	wrongDecisions: {"wrong decisions", "%.0f", slices.Min[[]float64]},
	downRefused:    {"calls refused while down", "%.1f%%", slices.Max[[]float64]},
	inTime:         {"answers in time, of those possible", "%.0f%%", slices.Max[[]float64]},
	medianWait:     {"median wait, of the deadline", "%.0f%%", nil},
	lateRefusals:   {"refusals over 5 s after the overload", "%.4g", nil},
}

// print prints a header and each row, unless there are none.
func (tb table) print(m measure) {
	if len(tb.rows) == 0 {
		return
	}
	fmt.Printf("\n| %s |", layouts[m].title)
	for _, c := range tb.contenders {
		fmt.Printf(" %s |", c.name)
	}
	fmt.Printf("\n|---|%s\n", strings.Repeat("--:|", len(tb.contenders)))
	for _, r := range tb.rows {
		table{tb.contenders, []row{r}}.printLine(r.name, m, mean)
	}
}

// printLine prints what summarize makes of each column, unless the table has no rows.
func (tb table) printLine(label string, m measure, summarize func([]float64) float64) {
	if len(tb.rows) == 0 {
		return
	}
	var values []float64
	for _, c := range tb.contenders {
		values = append(values, summarize(tb.column(c, m)))
	}
	l := layouts[m]
	fmt.Printf("| %s |", label)
	for _, v := range values {
		cell := fmt.Sprintf(l.format, v)
		if l.best != nil && len(values) > 1 && cell == fmt.Sprintf(l.format, l.best(values)) {
			cell = "**" + cell + "**"
		}
		fmt.Printf(" %s |", cell)
	}
	fmt.Println()
}
