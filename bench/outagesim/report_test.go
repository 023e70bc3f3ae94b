package outagesim

import (
	"flag"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	seeds         = flag.Uint64("seeds", 0, "run TestReport, over this many seeds")
	familyList    = flag.String("family", "", "only these families, with commas between: working, outage, overload")
	rowPattern    = flag.String("rows", "", "only the rows whose names match this regular expression")
	maxRate       = flag.Float64("max-rate", math.Inf(1), "only the rows of at most this many calls a second")
	contenderList = flag.String("contenders", "", "only these contenders, with commas between: "+keysOf(contenders, contenderKey))
	rateScale     = flag.Float64("rate-scale", 1, "multiply every call rate by this")
	timeScale     = flag.Float64("time-scale", 1, "multiply every latency and deadline by this")
)

func contenderKey(c contender) string { return c.key }

func keysOf[T any](all []T, key func(T) string) string {
	var keys []string
	for _, v := range all {
		keys = append(keys, key(v))
	}
	return strings.Join(keys, ", ")
}

// choose returns those of all whose keys are in list, or all if list is empty.
func choose[T any](t *testing.T, list string, all []T, key func(T) string) (chosen []T) {
	if list == "" {
		return all
	}
	for word := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(all, func(v T) bool { return strings.EqualFold(key(v), strings.TrimSpace(word)) })
		if i < 0 {
			t.Fatalf("%q is not one of: %s", word, keysOf(all, key))
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

// chosenFamilies applies -family and -max-rate, and keeps the rows that match pattern.
func chosenFamilies(t *testing.T, pattern string) (chosen []family) {
	re, err := regexp.Compile(pattern)
	check(t, err)
	for _, f := range choose(t, *familyList, families, func(f family) string { return f.name }) {
		f.rows = slices.DeleteFunc(slices.Clone(f.rows), func(s scenario) bool { return !re.MatchString(s.name) || s.rate > *maxRate })
		if len(f.rows) > 0 {
			chosen = append(chosen, f)
		}
	}
	if len(chosen) == 0 {
		t.Fatalf("none of the chosen rows has a name that matches %q", pattern)
	}
	return chosen
}

func chosenScale(t *testing.T) scale {
	if !(*rateScale > 0 && *timeScale > 0) {
		t.Fatalf("-rate-scale %g and -time-scale %g must be positive", *rateScale, *timeScale)
	}
	return scale{rates: *rateScale, times: *timeScale}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// TestReport prints the tables, and holds the first contender to the targets.
func TestReport(t *testing.T) {
	if *seeds == 0 {
		t.Skip("the whole simulation runs with -seeds")
	}
	chosen := choose(t, *contenderList, contenders, contenderKey)
	var targets []target
	for _, f := range chosenFamilies(t, *rowPattern) {
		tb := simulate(t, f.rows, chosen, *seeds, chosenScale(t))
		f.print(tb)
		targets = append(targets, f.targets(tb, chosen[0])...)
	}
	fmt.Printf("\nTargets, for %s:\n\n", chosen[0].name)
	for _, g := range targets {
		fmt.Println("-", g)
		if !g.met() {
			t.Fail()
		}
	}
}
