package worlds

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The tests in this file check the worlds and their losses, and not a breaker.

// gate returns a contender that refuses the calls that match.
func gate(refuses func(*call) bool) contender {
	return contender{start: func() breaker {
		return breaker{allow: func(c *call) (permit, error) {
			if refuses(c) {
				return nil, errRefused
			}
			return allowAll(c)
		}}
	}}
}

func TestLossesRunFromTheBestToTheWorst(t *testing.T) {
	refusesAll := gate(func(*call) bool { return true })
	for seed := range uint64(6) {
		d, loss := works.world(seed, nil)
		if best, worst := loss(d.play(t, none)), loss(d.play(t, refusesAll)); best != 0 || worst != 1 {
			t.Errorf("works %d: no breaker loses %g, and refusing all loses %g", seed, best, worst)
		}

		d, loss = down.world(seed, nil)
		isDown := func(c *call) bool { return d.trouble(c, work{}).direct }
		best, worst := loss(d.play(t, gate(isDown))), loss(d.play(t, gate(func(c *call) bool { return !isDown(c) })))
		if best != 0 || worst != 1 {
			t.Errorf("down %d: knowing the outages loses %g, and the opposite loses %g", seed, best, worst)
		}

		d, loss = overloaded.world(seed, nil)
		best, worst = 1, loss(d.play(t, refusesAll))
		for _, share := range []float64{0.02, 0.15, 0.4} { // not the limits by which the capacity is measured
			best = min(best, loss(d.playIdeal(int(share*d.backlog(d.fewestWorkers())))))
		}
		if best > 0.1 || worst != 1 {
			t.Errorf("overloaded %d: a short queue loses %g, and refusing all loses %g", seed, best, worst)
		}
	}
}

func TestEveryPlayHasTheSameCalls(t *testing.T) {
	for _, f := range []family{works, down, overloaded, down.withRetries(false)} {
		for seed := range uint64(3) {
			d, _ := f.world(seed, nil)
			again, _ := f.world(seed, nil)
			if !sameFates(d.play(t, none), again.playBare()) {
				t.Errorf("%s %d: two plays with no breaker differ", f.name, seed)
			}
		}
	}
}

func TestAQueueFollowsTheory(t *testing.T) {
	// One worker with a fixed service time, busy half of the time, makes calls queue for half that time on average.
	w := world{
		sources:  []source{atRandom(&caller{}, span{0, 5 * minute}, 50)},
		upstream: upstream{work: func(*call) work { return work{takes: 10 * ms} }, workers: 1},
	}
	p, mean := w.playBare(), 0.0
	for _, c := range p.calls {
		mean += (c.answered - c.sent).Seconds() / float64(len(p.calls))
	}
	if math.Abs(mean-0.015) > 0.0005 {
		t.Errorf("the mean wait is %g s, want 0.015", mean)
	}
}

func TestOurBreakerHearsOfEveryCall(t *testing.T) {
	for _, kind := range []deadlineKind{inContext, byTimeout, byCancel} {
		bothWays(t, caller{patience: sec, deadline: kind}, func(t *testing.T, c *caller) {
			hangs := func(*call) work { return hang }
			w := world{sources: []source{atRandom(c, span{0, 10 * sec}, 50)}, upstream: upstream{work: partly(0.1, hangs, about(20*ms))}}
			p := w.play(t, ours)
			got, late := p.breakers[0].ours.Snapshot().Totals, uint64(p.count(func(c *call) bool { return c.fate == timedOut }))
			gotLate := got.Failures
			if kind == byCancel {
				gotLate = got.Ignored
			}
			if late == 0 || gotLate != late || got.Successes != uint64(p.served(always)) || got.InFlight() != 0 {
				t.Errorf("%s: the breaker counts %+v, of %d served and %d late", kind, got, p.served(always), late)
			}
		})
	}
}

func TestEveryPeerRefusesCallsToAHungUpstream(t *testing.T) {
	w := world{
		sources:  []source{atRandom(&caller{patience: sec}, span{0, 20 * sec}, 100)},
		upstream: upstream{work: during(span{2 * sec, never}, func(*call) work { return hang }, about(20*ms))},
	}
	for _, c := range contenders {
		p := w.play(t, c)
		if before, after := p.refused(span{0, 2 * sec}), p.refused(always); before > 0 || (after == 0) != (c.name == none.name) {
			t.Errorf("%s refuses %d calls before the hang, and %d in all", c.name, before, after)
		}
	}
}

func TestReadingATrace(t *testing.T) {
	read := func(rows string) (trace, error) {
		path := filepath.Join(t.TempDir(), "trace.csv")
		if err := os.WriteFile(path, []byte("offset_ms,latency_ms,ok\n"+rows), 0o600); err != nil {
			t.Fatal(err)
		}
		return readTrace(path)
	}
	for rows, want := range map[string]string{"": "no time", "5,1,1\n2,1,1\n": "line 3", "0,x,1\n": "line 2", "0,1\n": "number of fields"} {
		if _, err := read(rows); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", rows, err, want)
		}
	}

	tr, err := read("0,30,1\n100,30,0\n1000,3000,1\n")
	if err != nil {
		t.Fatal(err)
	}
	c := &caller{patience: sec}
	p := (&world{sources: []source{tr.replayed(c, 10)}}).playBare()
	if last := p.calls[2]; p.calls[0].fate != served || p.calls[1].fate != failed || last.fate != timedOut || last.sent != 100*ms {
		t.Errorf("the replay has the fates %d, %d and %d, the last at %v", p.calls[0].fate, p.calls[1].fate, last.fate, last.sent)
	}
	p = (&world{sources: []source{tr.arriving(c, span{0, 10 * sec}, 30)}, upstream: upstream{work: about(ms)}}).playBare()
	if n := len(p.calls); n < 295 || n > 305 {
		t.Errorf("10 s at 30 calls a second made %d calls", n)
	}
}
