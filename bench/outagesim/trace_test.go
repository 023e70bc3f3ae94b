package outagesim

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	tracePattern  = flag.String("timeline", "", "run TestTrace, on the first row whose name matches this regular expression")
	traceInterval = flag.Duration("interval", time.Second, "the time that one line of the trace covers")
	traceSeed     = flag.Uint64("seed", 0, "the seed of the trace")
)

// A series counts calls in intervals of equal length.
type series struct {
	step      time.Duration
	intervals []interval
}

// An interval holds the calls that were offered in it, and the fates of those that ended in it.
type interval struct {
	offered int
	fates   [refused + 1]int
	waits   []time.Duration // of the served
}

func (s *series) add(r result) {
	for len(s.intervals) <= int(r.ended/s.step) {
		s.intervals = append(s.intervals, interval{})
	}
	s.intervals[r.sent/s.step].offered++
	end := &s.intervals[r.ended/s.step]
	if end.fates[r.fate]++; r.fate == served {
		end.waits = append(end.waits, r.ended-r.sent)
	}
}

// A note is a line of the trace between those of the intervals.
type note struct {
	at   time.Duration
	text string
}

// TestTrace prints one run of our breaker.
func TestTrace(t *testing.T) {
	if *tracePattern == "" {
		t.Skip("a trace runs with -timeline")
	}
	if *traceInterval <= 0 {
		t.Fatalf("-interval %v must be positive", *traceInterval)
	}
	var (
		mu    sync.Mutex // the breaker's timer makes transitions too
		notes []note
	)
	s, calls := chosenFamilies(t, *tracePattern)[0].rows[0], series{step: *traceInterval}
	w := world{seed: *traceSeed, scale: chosenScale(t)}
	w.contender.start = func() breaker {
		cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
		limit := 0
		w.watch = func(r result) {
			calls.add(r)
			if now := cb.Snapshot().Limit; now != limit {
				mu.Lock()
				defer mu.Unlock()
				limit, notes = now, append(notes, note{r.ended, fmt.Sprint("limit ", now)})
			}
		}
		cb.OnTransition(func(tr circuitbreaker.Transition) {
			mu.Lock()
			defer mu.Unlock()
			notes = append(notes, note{time.Since(w.start), describe(tr)})
		})
		return viaOurs(cb)
	}
	w.play(t, s)
	for i, edge := range w.trouble {
		notes = append(notes, note{edge, []string{"TROUBLE STARTS", "TROUBLE ENDS"}[i%2]})
	}
	fmt.Println(s.name)
	calls.print(notes)
}

func describe(tr circuitbreaker.Transition) string {
	text := fmt.Sprintf("%v -> %v: %v", tr.From, tr.To, tr.Reason)
	if tr.Err != nil {
		text += fmt.Sprintf(" (%v)", tr.Err)
	}
	if !tr.RetryAt.IsZero() {
		text += fmt.Sprintf(", for %v", time.Until(tr.RetryAt).Round(ms))
	}
	return text
}

func (s *series) print(notes []note) {
	slices.SortStableFunc(notes, func(a, b note) int { return cmp.Compare(a.at, b.at) })
	fmt.Println("    from  offered   served   failed given up  refused in flight  median wait")
	inFlight := 0
	for i, v := range s.intervals {
		from, f := time.Duration(i)*s.step, v.fates
		inFlight += v.offered - f[served] - f[failed] - f[givenUp] - f[refused]
		fmt.Printf("%8.2f %8d %8d %8d %8d %8d %9d %12v\n",
			from.Seconds(), v.offered, f[served], f[failed], f[givenUp], f[refused], inFlight, median(v.waits).Round(ms))
		for ; len(notes) > 0 && notes[0].at < from+s.step; notes = notes[1:] {
			fmt.Printf("    at %.3f %s\n", notes[0].at.Seconds(), notes[0].text)
		}
	}
}
