package outagesim

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var (
	seeds    = flag.Uint64("seeds", 0, "run TestReport, over this many seeds")
	rateList = flag.String("rates", "10,200", "calls a second in the scenarios")
	plotPath = flag.String("plot", "", "write the plot of an outage to this PNG file")
)

// A row holds one figure for each contender.
type row []float64

func (r row) ours() float64    { return r[0] }
func (r row) peers() []float64 { return r[1 : len(r)-1] }

// mean measures each contender, over all seeds.
func mean(measure func(c contender, seed uint64) float64) row {
	r := make(row, len(contenders))
	for i, c := range contenders {
		for seed := range *seeds {
			r[i] += measure(c, seed) / float64(*seeds)
		}
	}
	return r
}

func printHeader(title string) {
	fmt.Printf("\n| %s |", title)
	for _, c := range contenders {
		fmt.Printf(" %s |", c.name)
	}
	fmt.Printf("\n|---|%s\n", strings.Repeat("--:|", len(contenders)))
}

// print writes a line of Markdown, with the figures that read as best does in bold.
func (r row) print(label, format string, best func(row) float64) {
	fmt.Printf("| %s |", label)
	for _, v := range r {
		cell := fmt.Sprintf(format, v)
		if cell == fmt.Sprintf(format, best(r)) {
			cell = "**" + cell + "**"
		}
		fmt.Printf(" %s |", cell)
	}
	fmt.Println()
}

func TestReport(t *testing.T) {
	if *seeds == 0 {
		t.Skip("the whole simulation runs with -seeds")
	}
	score := reportScenarios(t)
	share := reportOverload(t)
	printHeader("calls refused")
	shed := mean(func(c contender, seed uint64) float64 { return 100 * fiveMinutes.refusedShare(t, c, seed, 200) })
	shed.print("during the 5 min outage at 200/s", "%.1f%%", slices.Max)

	scoreRatio, shareRatio := score.ours()/slices.Min(score.peers()), share.ours()/slices.Max(share.peers())
	fmt.Printf("\nOurs over the best peer: score %.3f, share under overload %.2f.\n", scoreRatio, shareRatio)
	if scoreRatio > 0.5 || shareRatio < 1.5 || shed.ours() < 98 {
		t.Error("want at most half the best peer's score, 1.5 times its share, and 98% refused")
	}
	if *plotPath != "" {
		plotOutage(t, *plotPath)
	}
}

func reportScenarios(t *testing.T) (score row) {
	printHeader("wrong decisions")
	rates := strings.Split(*rateList, ",")
	score = slices.Repeat(row{1}, len(contenders))
	for _, s := range scenarios {
		for _, text := range rates {
			rate, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			if err != nil || !(rate > 0) {
				t.Fatalf("-rates: %q is not a positive number", text)
			}
			wrong := mean(func(c contender, seed uint64) float64 { return s.wrongDecisions(t, c, seed, rate) })
			wrong.print(fmt.Sprintf("%s, %g/s", s.name, rate), "%.0f", slices.Min)
			for i := range score {
				score[i] *= math.Pow(wrong[i]+10, 1/float64(len(scenarios)*len(rates)))
			}
		}
	}
	score.print("**score**", "%.0f", slices.Min)
	return score
}

func reportOverload(t *testing.T) (average row) {
	printHeader("capacity answered in time")
	loads := []float64{1.5, 2, 3, 5}
	average = make(row, len(contenders))
	for _, load := range loads {
		share := mean(func(c contender, seed uint64) float64 { return 100 * overloadShare(t, c, seed, load) })
		share.print(fmt.Sprintf("offered %g times", load), "%.0f%%", slices.Max)
		for i := range average {
			average[i] += share[i] / float64(len(loads))
		}
	}
	average.print("**mean**", "%.0f%%", slices.Max)
	return average
}

// TestScoring holds the simulation to figures that can be worked out by hand.
func TestScoring(t *testing.T) {
	ours, gobreaker, none := contenders[0], contenders[1], contenders[len(contenders)-1]
	edges := halfMinute.timeline(1)
	down := (edges[1] - edges[0]).Seconds()
	for _, c := range []struct {
		what      string
		got       float64
		want, tol float64
	}{
		{"no breaker sends every call of an outage", halfMinute.wrongDecisions(t, none, 1, 50), 50 * down, 150},
		{"gobreaker refuses for the rest of its minute", halfMinute.wrongDecisions(t, gobreaker, 1, 50), 50 * (60 - down), 150},
		{"an upstream with room answers all it is offered", overloadShare(t, none, 1, 0.5), 0.5, 0.03},
		{"ours refuses nearly all of a long outage", fiveMinutes.refusedShare(t, ours, 1, 200), 1, 0.02},
	} {
		if math.Abs(c.got-c.want) > c.tol {
			t.Errorf("%s: got %g, want %g ± %g", c.what, c.got, c.want, c.tol)
		}
	}
}
