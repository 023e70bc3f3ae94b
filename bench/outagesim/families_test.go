package outagesim

import (
	"fmt"
	"slices"
)

// A family is a set of rows that are scored in the same way.
type family struct {
	name    string
	rows    []scenario
	print   func(table)
	targets func(table, contender) []target
}

var families = []family{
	{"working", workingRows, printWorking, workingTargets},
	{"outage", outageRows, printOutages, outageTargets},
	{"overload", overloadRows, printOverloads, overloadTargets},
}

// A target is a figure, and the bound that it is held to.
type target struct {
	what    string
	got     float64
	bound   float64
	atLeast bool   // the bound is a floor
	detail  string // the row or peer that decided it, if one did
}

func (g target) met() bool {
	if g.atLeast {
		return g.got >= g.bound
	}
	return g.got <= g.bound
}

func (g target) String() string {
	verdict, side := "MISSED", "at most"
	if g.met() {
		verdict = "met"
	}
	if g.atLeast {
		side = "at least"
	}
	text := fmt.Sprintf("%s: %s is %.4g, want %s %g", verdict, g.what, g.got, side, g.bound)
	if g.detail != "" {
		text += " (" + g.detail + ")"
	}
	return text
}

// ofMean holds the mean of a column to g. It returns no target for a table with no rows, and nor do the others.
func (g target) ofMean(tb table, c contender, m measure) []target {
	if len(tb.rows) == 0 {
		return nil
	}
	g.got = mean(tb.column(c, m))
	return []target{g}
}

// ofWorst holds every row of a column to g.
func (g target) ofWorst(tb table, c contender, m measure) []target {
	values := tb.column(c, m)
	if len(values) == 0 {
		return nil
	}
	missed := 0
	for _, g.got = range values {
		if !g.met() {
			missed++
		}
	}
	if g.got = slices.Max(values); g.atLeast {
		g.got = slices.Min(values)
	}
	g.detail = fmt.Sprintf("%s; %d of %d rows miss", tb.rows[slices.Index(values, g.got)].name, missed, len(values))
	return []target{g}
}

// ofScore holds c's score, over the lowest score of the rivals in the table, to g.
func (g target) ofScore(tb table, c contender, rival func(contender) bool) []target {
	own := score(tb.column(c, wrongDecisions))
	for _, r := range tb.contenders {
		if theirs := score(tb.column(r, wrongDecisions)); rival(r) && own/theirs > g.got {
			g.got, g.detail = own/theirs, fmt.Sprintf("%.1f against %.1f for %s", own, theirs, r.name)
		}
	}
	if g.detail == "" {
		return nil
	}
	return []target{g}
}

func printWorking(tb table) {
	usual := tb.where(not(among(earlyPoison)))
	usual.print(othersRefused)
	usual.printLine("**mean**", othersRefused, mean)
	usual.printLine("**worst**", othersRefused, slices.Max)
	tb.where(among(earlyPoison)).print(othersRefused)
}

func workingTargets(tb table, c contender) []target {
	usual := tb.where(not(among(earlyPoison)))
	return slices.Concat(
		target{what: "the mean % of other callers' calls refused", bound: 0.2}.ofMean(usual, c, othersRefused),
		target{what: "the worst % of other callers' calls refused", bound: 2}.ofWorst(usual, c, othersRefused),
		target{what: "the % refused beside a poison request that came first", bound: 50}.ofWorst(tb.where(among(earlyPoison)), c, othersRefused),
	)
}

var longOutage = fiveMinutes.at(200)

func printOutages(tb table) {
	tb.print(wrongDecisions)
	tb.where(among(basicOutages)).printLine("**score, the first sixteen rows**", wrongDecisions, score)
	tb.printLine("**score, all rows**", wrongDecisions, score)
	tb.where(among(longOutage)).print(downRefused)
}

func outageTargets(tb table, c contender) []target {
	isPeer := func(r contender) bool { return r.peer }
	isReleased := func(r contender) bool { return r.key == released.key }
	return slices.Concat(
		target{what: "the score over the old defaults'", bound: 1}.ofScore(tb, c, isReleased),
		target{what: "the score over the best peer's", bound: 0.5}.ofScore(tb, c, isPeer),
		target{what: "the score of the first sixteen rows over the best peer's", bound: 0.6}.ofScore(tb.where(among(basicOutages)), c, isPeer),
		target{what: "the % of a long outage's calls refused", bound: 98, atLeast: true}.ofMean(tb.where(among(longOutage)), c, downRefused),
	)
}

func printOverloads(tb table) {
	tb.print(inTime)
	tb.printLine("**mean**", inTime, mean)
	tb.printLine("**worst**", inTime, slices.Min)
	tb.print(medianWait)
	tb.print(lateRefusals)
}

func overloadTargets(tb table, c contender) []target {
	const waitBound = 25
	// No breaker can keep the wait under the bound where the service time alone exceeds it.
	quick := tb.where(func(r row) bool { return r.figures[c.key][leastWait] < waitBound })
	return slices.Concat(
		target{what: "the mean % of possible answers", bound: 90, atLeast: true}.ofMean(tb, c, inTime),
		target{what: "the worst % of possible answers", bound: 70, atLeast: true}.ofWorst(tb, c, inTime),
		target{what: "the worst median wait, in % of the deadline", bound: waitBound}.ofWorst(quick, c, medianWait),
		target{what: "the most refusals over 5 s after an overload", bound: 0}.ofWorst(tb, c, lateRefusals),
	)
}
