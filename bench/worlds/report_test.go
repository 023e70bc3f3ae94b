package worlds

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"
)

var (
	familyFlag     = flag.String("family", "", "run TestReport on these families, with commas between them, or on all")
	breakerFlag    = flag.String("breaker", "ours", "the breakers to play, with commas between them, or all")
	seedFlag       = flag.Uint64("seed", 1, "the first seed: up to 100000 for tuning, and from 1000001 for reporting")
	worldsFlag     = flag.Int("worlds", 200, "the number of worlds of each family")
	worstFlag      = flag.Int("worst", 0, "list this many of the worst worlds")
	traitsFlag     = flag.Bool("traits", false, "give the mean loss for each value of each drawn dimension")
	saveFlag       = flag.String("save", "", "write each world's loss to `prefix`.FAMILY.json, or prefix.FAMILY.BREAKER.json for a peer")
	compareFlag    = flag.String("compare", "", "compare with the losses of ours that were saved under this `prefix`")
	retriesFlag    = flag.String("retries", "", "callers make several attempts, and their retries are marked or unmarked")
	backgroundFlag = flag.String("background", "", "in the overloaded family, the load is background work beside users, marked or unmarked")
	slicesFlag     = flag.Int("timeline", 0, "print the world of -seed in this many slices of time")
	// This is not called -trace, which go test takes for its own, as the name of a file to overwrite.
	replayFlag = flag.String("replay", "", "a CSV `file` of offset_ms,latency_ms,ok to replay in place of generated traces")
)

func TestMain(m *testing.M) {
	// Little stays alive between plays, so the collector would otherwise run several times in each.
	debug.SetGCPercent(1000)
	debug.SetMemoryLimit(512 << 20)
	m.Run()
}

// A result is a breaker's loss in one world.
type result struct {
	seed   uint64
	loss   float64
	calls  int
	traits []trait
	about  string
}

// judge plays worlds of a family, and returns each contender's results.
func judge(t *testing.T, f family, first uint64, worlds int, recorded trace, cs ...contender) [][]result {
	results := make([][]result, len(cs))
	for seed := first; seed < first+uint64(worlds); seed++ {
		d, loss := f.world(seed, recorded)
		for i, c := range cs {
			p := d.play(t, c)
			results[i] = append(results[i], result{seed, loss(p), len(p.calls), d.traits, d.describe()})
		}
	}
	return results
}

// noticeable is the loss above which a world counts as harmed.
const noticeable = 0.02

// A summary is in percent.
type summary struct{ mean, harmed float64 }

func summarize(results []result) (s summary) {
	harmed := 0
	for _, r := range results {
		s.mean += 100 * r.loss / float64(len(results))
		if r.loss > noticeable {
			harmed++
		}
	}
	s.harmed = float64(100*harmed) / float64(len(results))
	return s
}

func (s summary) String() string {
	return fmt.Sprintf("mean loss %6.3f%%, over 2%% in %5.1f%%", s.mean, s.harmed)
}

// choose returns the items that a flag's value names.
func choose[T any](t *testing.T, value string, all []T, name func(T) string) (chosen []T) {
	var names []string
	for _, item := range all {
		names = append(names, name(item))
	}
	for word := range strings.SplitSeq(strings.ToLower(value), ",") {
		word = strings.TrimSpace(word)
		if word == "all" {
			return all
		}
		i := slices.Index(names, word)
		if i < 0 {
			t.Fatalf("%q is not one of: all, %s", word, strings.Join(names, ", "))
		}
		chosen = append(chosen, all[i])
	}
	return chosen
}

// recordedTrace returns the trace of -replay, or nil.
func recordedTrace(t *testing.T) trace {
	if *replayFlag == "" {
		return nil
	}
	tr, err := readTrace(*replayFlag)
	if err != nil {
		t.Fatal(err)
	}
	return tr
}

// withOptions applies -background and -retries to a family.
func withOptions(t *testing.T, f family) family {
	marked := func(value string) bool {
		value = strings.ToLower(strings.TrimSpace(value))
		if value != "marked" && value != "unmarked" {
			t.Fatalf("%q is not one of: marked, unmarked", value)
		}
		return value == "marked"
	}
	if *backgroundFlag != "" {
		if f.name != overloaded.name {
			t.Fatalf("-background is for the overloaded family, and not for %s", f.name)
		}
		f = besideUsers(marked(*backgroundFlag))
	}
	if *retriesFlag != "" {
		f = f.withRetries(marked(*retriesFlag))
	}
	return f
}

// TestReport prints the losses that the flags ask for.
func TestReport(t *testing.T) {
	if *familyFlag == "" {
		t.Skip("a report runs with -family")
	}
	if *worldsFlag < 1 {
		t.Fatalf("-worlds %d must be positive", *worldsFlag)
	}
	cs := choose(t, *breakerFlag, contenders, func(c contender) string { return c.name })
	recorded := recordedTrace(t)
	for _, f := range choose(t, *familyFlag, families, func(f family) string { return f.name }) {
		f = withOptions(t, f)
		if *slicesFlag > 0 {
			d, loss := f.world(*seedFlag, recorded)
			for _, c := range cs {
				fmt.Printf("%s %d, %s: %s\n", f.name, *seedFlag, c.name, d.describe())
				fmt.Printf("loss %.2f%%\n", 100*loss(d.playAndPrint(t, c, d.end, *slicesFlag)))
			}
			continue
		}
		for i, results := range judge(t, f, *seedFlag, *worldsFlag, recorded, cs...) {
			report(t, f, cs[i], results)
		}
	}
}

func report(t *testing.T, f family, c contender, results []result) {
	calls := 0
	for _, r := range results {
		calls += r.calls
	}
	fmt.Printf("%-10s %-9s %v of %d worlds, of %d calls on average\n", f.name, c.name, summarize(results), len(results), calls/len(results))
	var before map[uint64]float64
	if *compareFlag != "" {
		before = loadLosses(t, lossFile(*compareFlag, f, ours), results)
		fmt.Printf("%-10s %-9s %v\n", f.name, "before", summarize(withLosses(results, before)))
	}
	if *saveFlag != "" {
		saveLosses(t, lossFile(*saveFlag, f, c), results)
	}
	if *traitsFlag {
		printTraits(results, before)
	}
	printWorst(results, before)
}

func lossFile(prefix string, f family, c contender) string {
	if c.name == ours.name {
		return prefix + "." + f.name + ".json"
	}
	return prefix + "." + f.name + "." + c.name + ".json"
}

func saveLosses(t *testing.T, path string, results []result) {
	losses := map[uint64]float64{}
	for _, r := range results {
		losses[r.seed] = r.loss
	}
	data, err := json.MarshalIndent(losses, "", "")
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

// loadLosses reads a file that must cover the seeds of results.
func loadLosses(t *testing.T, path string, results []result) (losses map[uint64]float64) {
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &losses); err != nil {
		t.Fatalf("%s: %v", path, err)
	}
	for _, r := range results {
		if _, ok := losses[r.seed]; !ok {
			t.Fatalf("%s has no loss for seed %d", path, r.seed)
		}
	}
	return losses
}

func withLosses(results []result, losses map[uint64]float64) []result {
	results = slices.Clone(results)
	for i, r := range results {
		results[i].loss = losses[r.seed]
	}
	return results
}

func printTraits(results []result, before map[uint64]float64) {
	groups := map[string][]result{}
	for _, r := range results {
		for _, t := range r.traits {
			name := fmt.Sprintf("%-18s %-20s", t.dimension, t.value)
			groups[name] = append(groups[name], r)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		group := groups[name]
		fmt.Printf("  %s %5d worlds, %v", name, len(group), summarize(group))
		if before != nil {
			fmt.Printf("; before, %6.3f%%", summarize(withLosses(group, before)).mean)
		}
		fmt.Println()
	}
}

// printWorst lists the worlds that lose most or, in a comparison, those whose loss has grown most.
func printWorst(results []result, before map[uint64]float64) {
	worst := slices.SortedStableFunc(slices.Values(results), func(a, b result) int {
		return cmp.Compare(b.loss-before[b.seed], a.loss-before[a.seed])
	})
	for _, r := range worst[:max(0, min(*worstFlag, len(worst)))] {
		fmt.Printf("  seed %d: %.1f%%", r.seed, 100*r.loss)
		if before != nil {
			fmt.Printf(", from %.1f%%", 100*before[r.seed])
		}
		fmt.Printf(": %s\n", r.about)
	}
}

// playAndPrint plays w, and prints its first length of time in n slices. A call counts as arrived in the slice in
// which it was made, and under its fate in the slice in which that was known. The state is the first process's.
func (w *world) playAndPrint(t *testing.T, c contender, length time.Duration, n int, extra ...func(*play)) *play {
	step := length / time.Duration(n)
	states := make([]string, n)
	watch := func(p *play) {
		cb := p.breakers[0].ours
		for i := 0; i < n && cb != nil; i++ {
			p.at(time.Duration(i+1)*step, func() {
				p.advanceClock()
				s := cb.Snapshot()
				states[i] = fmt.Sprintf("%6d %5d  %v (%v)", s.Limit, s.Trips, s.Generation.State, s.Generation.Reason)
			})
		}
	}
	p := w.play(t, c, append(extra, watch)...)
	fmt.Println("   until  arrived  refused   served   failed timed out in flight    median  limit trips  state")
	inFlight := 0
	for i, state := range states {
		in := span{time.Duration(i) * step, time.Duration(i+1) * step}
		var fates [refused + 1]int
		arrived := p.made(in)
		inFlight += arrived
		for _, c := range p.calls {
			if c.fate != waiting && in.has(c.answered) {
				fates[c.fate]++
				inFlight--
			}
		}
		fmt.Printf("%8.2f %8d %8d %8d %8d %9d %9d %9v %s\n", in.to.Seconds(), arrived,
			fates[refused], fates[served], fates[failed], fates[timedOut], inFlight, short(p.medianWait(in)), state)
	}
	return p
}

// medianWait is of the calls that were served in a span.
func (p *play) medianWait(in span) time.Duration {
	var waits []time.Duration
	for _, c := range p.calls {
		if c.fate == served && in.has(c.answered) {
			waits = append(waits, c.answered-c.sent)
		}
	}
	if len(waits) == 0 {
		return 0
	}
	slices.Sort(waits)
	return waits[len(waits)/2]
}
