package outagesim

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"
)

// These tests hold the simulation to figures that can be worked out by hand.

var errRefused = errors.New("refused")

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s: got %g, want %g ± %g", what, got, want, tolerance)
	}
}

func once(t *testing.T, s scenario, c contender) figures {
	w := world{contender: c, seed: 1, scale: fullSize}
	return w.play(t, s)
}

// refusing is a contender that refuses the calls made from from until to.
func refusing(from, to time.Duration) contender {
	return contender{start: func() breaker {
		start, admit := time.Now(), none.start()
		return func(ctx context.Context) (permit, error) {
			if (timeline{from, to}).troubled(time.Since(start)) {
				return nil, errRefused
			}
			return admit(ctx)
		}
	}}
}

// limitedTo is a contender that allows n calls in flight.
func limitedTo(n int) contender {
	return contender{start: func() breaker {
		inFlight := 0
		return func(context.Context) (permit, error) {
			if inFlight == n {
				return nil, errRefused
			}
			inFlight++
			return doneFunc(func(error) { inFlight-- }), nil
		}
	}}
}

func TestScoringOfWorkingUpstreams(t *testing.T) {
	beside := workload{beside: poison(0, atOnce), length: 50 * time.Second}.at(100)[0]
	near(t, "no breaker", once(t, beside, none)[othersRefused], 0, 0)
	near(t, "5 s of 50 refused, not counting the poison request", once(t, beside, refusing(0, 5*time.Second))[othersRefused], 10, 1.5)

	across := workload{outage: 10 * time.Second, length: 50 * time.Second}.at(100)[0]
	down := outage{length: 10 * time.Second}.timeline(1)
	near(t, "refusals during a real outage", once(t, across, refusing(down[0], down[1]))[othersRefused], 0, 0)
}

func TestScoringOfOutages(t *testing.T) {
	halfMinute := outage{length: 30 * time.Second}
	s, edges := halfMinute.at(50)[0], halfMinute.timeline(1)
	down := (edges[1] - edges[0]).Seconds()
	near(t, "no breaker sends every call of an outage", once(t, s, none)[wrongDecisions], 50*down, 150)
	near(t, "gobreaker refuses for the rest of its minute", once(t, s, sony)[wrongDecisions], 50*(60-down), 150)

	perfect := once(t, s, refusing(edges[0], edges[1]))
	near(t, "a perfect breaker's wrong decisions", perfect[wrongDecisions], 0, 0)
	near(t, "a perfect breaker's refusals", perfect[downRefused], 100, 0)

	mostlyUp := outage{length: 30 * time.Second, spared: 0.8}.at(50)[0]
	near(t, "refusing while most calls succeed", once(t, mostlyUp, refusing(edges[0], edges[1]))[wrongDecisions], 50*down, 150)
	near(t, "the score of 0 and 990", score([]float64{0, 990}), 100, 1e-9)
}

func TestScoringOfOverload(t *testing.T) {
	// 100 calls a second are possible.
	o := overload{load: 2, workers: 2, service: 20 * ms, deadline: time.Second, length: 40 * time.Second, cold: true}

	// The queue grows by a second each second, so the 200 calls of the first second are answered in time.
	unguarded := once(t, o.row(), none)
	near(t, "no breaker's answers", unguarded[inTime], 100*200.0/4000, 1.5)
	near(t, "no breaker's wait", unguarded[medianWait], 100, 0)

	// A call joins eight or nine others, of which two are being served.
	limited := once(t, o.row(), limitedTo(10))
	near(t, "answers under a limit of 10", limited[inTime], 100, 2)
	near(t, "the wait under a limit of 10", limited[medianWait], 9.5, 1)

	near(t, "refusals that end in time", once(t, o.row(), refusing(0, 45*time.Second))[lateRefusals], 0, 0)
	near(t, "refusals for 10 s too long, at 50/s", once(t, o.row(), refusing(0, 55*time.Second))[lateRefusals], 500, 70)

	o.load = calmLoad
	near(t, "an upstream with room answers all it is offered", once(t, o.row(), none)[inTime], 100, 6)
}

// A fixed limit that suits the server gets what the rows say is possible, at any scale.
func TestWhatIsPossibleCanBeHad(t *testing.T) {
	for name, q := range map[string]quirk{
		"slow spell": slowSpell(5), "crashes": crashes, "sheds": sheds(errBusy),
	} {
		s := overload{load: 2, workers: 4, service: 80 * ms, deadline: 4 * time.Second, length: time.Minute, quirk: q}.row()
		for _, size := range []scale{fullSize, {rates: 0.5, times: 2}} {
			w := world{contender: limitedTo(8), scale: size}
			near(t, name, w.play(t, s)[inTime], 100, 6)
		}
	}
}

func TestACallEndsAsItsContextSays(t *testing.T) {
	for name, c := range map[string]struct {
		caller      caller
		took        time.Duration
		err, ctxErr error
	}{
		"answer":      {caller{upstream: succeeds(latency), patience: time.Second}, latency, nil, nil},
		"quick error": {caller{upstream: fails(ms, errDown), patience: time.Second}, ms, errDown, nil},
		"late answer": {caller{upstream: succeeds(time.Minute), patience: time.Second}, time.Second, context.DeadlineExceeded, context.DeadlineExceeded},
		"cancelled":   {caller{upstream: func(*call) {}, patience: time.Second, cancels: true}, time.Second, context.Canceled, context.Canceled},
	} {
		ends := 0
		spy := func(ctx context.Context) (permit, error) {
			sent := time.Now()
			if at, ok := ctx.Deadline(); ok == c.caller.cancels || ok && at.Sub(sent) != time.Second {
				t.Errorf("%s: the deadline is %v, %t", name, at.Sub(sent), ok)
			}
			done := ctx.Done()
			return doneFunc(func(err error) {
				ends++
				if took := time.Since(sent); took != c.took || !errors.Is(err, c.err) || !errors.Is(ctx.Err(), c.ctxErr) {
					t.Errorf("%s: ended after %v with %v, and its context with %v", name, took, err, ctx.Err())
				}
				if c.ctxErr != nil {
					<-done // a deadlock fails the bubble
				}
			}), nil
		}
		once(t, scenario{play: func(w *world) figures {
			w.at(time.Hour, func() { w.send(&call{caller: &c.caller, dice: dice{pace: 0.5}}) })
			return w.run(new(workingScore))
		}}, contender{start: func() breaker { return spy }})
		if ends != 1 {
			t.Errorf("%s: ended %d times", name, ends)
		}
	}
}

func TestARefusalCancelsTheRestOfAnErrgroup(t *testing.T) {
	var fates []fate
	once(t, scenario{play: func(w *world) figures {
		w.at(0, func() { errgroup(w, &caller{upstream: succeeds(latency)}, dice{}) })
		w.watch = func(r result) { fates = append(fates, r.fate) }
		return w.run(new(workingScore))
	}}, limitedTo(1))
	if want := []fate{refused, refused, givenUp}; !slices.Equal(fates, want) {
		t.Errorf("got the fates %v, want %v", fates, want)
	}
}

// A peer that was set up wrongly would refuse a light load, or never act.
func TestEveryPeerWorks(t *testing.T) {
	light := workload{length: 20 * time.Second}.at(20)[0]
	heavy := overload{load: 3, workers: 1, service: 20 * ms, deadline: time.Second, length: 30 * time.Second, cold: true}.row()
	unguarded := once(t, heavy, none)[inTime]
	for _, c := range contenders {
		if !c.peer {
			continue
		}
		near(t, c.name+" under a light load", once(t, light, c)[othersRefused], 0, 0)
		var all ratio
		w := world{contender: c, seed: 1, scale: fullSize, watch: func(r result) { all.add(r.fate) }}
		if got := w.play(t, heavy)[inTime]; got < unguarded || all.percent() < 30 {
			t.Errorf("%s under overload: refuses %.0f%% and gets %.0f%%, where no breaker gets %.0f%%", c.name, all.percent(), got, unguarded)
		}
	}
}

func TestTargets(t *testing.T) {
	tb := table{contenders: []contender{ours, sony, fsLimiter, none}}
	for _, name := range []string{"first", "second"} {
		tb.rows = append(tb.rows, row{scenario{name: name}, map[string]figures{
			ours.key: {wrongDecisions: 10, inTime: 100}, sony.key: {wrongDecisions: 70}, fsLimiter.key: {wrongDecisions: 40},
		}})
	}
	tb.rows[1].figures[ours.key] = figures{wrongDecisions: 10, inTime: 60}
	got := slices.Concat(
		target{bound: 0.5}.ofScore(tb, ours, func(c contender) bool { return c.peer }),
		target{bound: 70, atLeast: true}.ofMean(tb, ours, inTime),
		target{bound: 70, atLeast: true}.ofWorst(tb, ours, inTime),
	)
	for i, want := range []string{
		"met:  is 0.4, want at most 0.5 (20.0 against 50.0 for failsafe-go limiter)",
		"met:  is 80, want at least 70",
		"MISSED:  is 60, want at least 70 (second; 1 of 2 rows miss)",
	} {
		if got[i].String() != want {
			t.Errorf("got %q, want %q", got[i], want)
		}
	}
}
