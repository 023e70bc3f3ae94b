package worlds

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// The tests in this file are worlds that were written by hand, each of a kind that a default rule has got wrong.
// With -v each prints its figure, and with -timeline N its timeline too.

const (
	warm   = 20 * sec // when trouble starts, unless the breaker is to be new
	minute = time.Minute
)

var always = span{0, never}

// about returns work that takes d, give or take a fifth.
func about(d time.Duration) func(*call) work { return latency{median: d, sigma: 0.1}.work }

func failsAtOnce(*call) work { return work{takes: ms, err: errFailed, direct: true} }

// during returns work that is trouble for the calls made in a span, and usual for the others.
func during(in span, trouble, usual func(*call) work) func(*call) work {
	return func(c *call) work {
		if in.has(c.sent) {
			return trouble(c)
		}
		return usual(c)
	}
}

// partly returns work that is trouble for a share of the calls.
func partly(share float64, trouble, usual func(*call) work) func(*call) work {
	return func(c *call) work {
		if c.luck < share {
			return trouble(c)
		}
		return usual(c)
	}
}

// playOurs plays a world whose calls are made within length.
func (w *world) playOurs(t *testing.T, length time.Duration, extra ...func(*play)) *play {
	if *slicesFlag > 0 {
		return w.playAndPrint(t, ours, length, *slicesFlag, extra...)
	}
	return w.play(t, ours, extra...)
}

// expect prints a figure, and fails the test unless it is good.
func expect(t *testing.T, good bool, format string, args ...any) {
	t.Helper()
	t.Logf(format, args...)
	if !good {
		t.Fail()
	}
}

func expectShare(t *testing.T, what string, got, of int, percent float64) {
	t.Helper()
	share := 100 * float64(got) / float64(of)
	expect(t, of > 0 && share >= percent, "%s: %d of %d, or %.1f%%; want at least %g%%", what, got, of, share, percent)
}

// expectServed holds the calls that are served to a percentage of those with no breaker.
func (w *world) expectServed(t *testing.T, length time.Duration, percent float64) {
	t.Helper()
	expectShare(t, "served", w.playOurs(t, length).served(always), w.playBare().served(always), percent)
}

// bothWays runs a test with calls that go through Allow, and through Do.
func bothWays(t *testing.T, c caller, test func(*testing.T, *caller)) {
	t.Run("Allow", func(t *testing.T) { test(t, &c) })
	byDo := c
	byDo.byDo = true
	t.Run("Do", func(t *testing.T) { test(t, &byDo) })
}

func (p *play) servedTo(who *caller, in span) int {
	return p.count(func(c *call) bool { return c.caller == who && in.has(c.sent) && c.fate == served })
}

func (p *play) madeBy(who *caller, in span) int {
	return p.count(func(c *call) bool { return c.caller == who && in.has(c.sent) })
}

// watchTrip sets *after to the time from the start of a span to the first trip in it, to a tenth of a second. It is
// the whole span if there is no trip.
func watchTrip(t *testing.T, in span, after *time.Duration) func(*play) {
	return func(p *play) {
		look := func() circuitbreaker.Snapshot {
			p.advanceClock()
			return p.breakers[0].ours.Snapshot()
		}
		var before circuitbreaker.Snapshot
		p.at(in.from, func() {
			before = look()
			if state := before.Generation.State; state != circuitbreaker.StateClosed {
				t.Errorf("at %v, before the trouble, the breaker is %v", in.from, state)
			}
		})
		*after = in.length()
		for at := in.from + 100*ms; at < in.to; at += 100 * ms {
			p.at(at, func() {
				if look().Trips > before.Trips {
					*after = min(*after, at-in.from)
				}
			})
		}
	}
}

func TestLatencyStepsFarAndNothingFails(t *testing.T) {
	for _, deadline := range []time.Duration{30 * sec, 0} {
		t.Run(fmt.Sprint("deadline ", deadline), func(t *testing.T) {
			bothWays(t, caller{patience: deadline}, func(t *testing.T, c *caller) {
				w := world{
					sources:  []source{atRandom(c, span{0, 3 * minute}, 50)},
					upstream: upstream{work: during(span{10 * sec, never}, about(5*sec), about(100*ms))},
				}
				w.expectServed(t, 3*minute, 95)
			})
		})
	}
}

func TestLatencySwingsInACycle(t *testing.T) {
	swings := func(c *call) work {
		switch phase := c.sent % (4 * sec); {
		case phase < 400*ms:
			return work{takes: ms}
		case phase < 800*ms:
			return work{takes: 210*ms + times(420*ms, c.size)}
		}
		return work{takes: 260 * ms}
	}
	bothWays(t, caller{patience: 500 * ms}, func(t *testing.T, c *caller) {
		w := world{sources: []source{atRandom(c, span{0, 5 * minute}, 12)}, upstream: upstream{work: swings}}
		w.expectServed(t, 5*minute, 95)
	})
}

func TestLatencyStepsNearTheDeadlineAndAFewHang(t *testing.T) {
	steps := during(span{warm, never}, about(700*ms), about(80*ms))
	bothWays(t, caller{patience: sec}, func(t *testing.T, c *caller) {
		w := world{
			sources:  []source{atRandom(c, span{0, 3 * minute}, 50)},
			upstream: upstream{work: partly(0.02, func(*call) work { return hang }, steps)},
		}
		w.expectServed(t, 3*minute, 95)
	})
}

// TestBurstyLogWithNoQueue plays generated calls like those to a language model, and the file of -replay if there is one.
func TestBurstyLogWithNoQueue(t *testing.T) {
	c, recorded := &caller{patience: 2 * sec}, recordedTrace(t)
	for _, speed := range []float64{1, 10, 100} {
		t.Run(fmt.Sprint("generated, at ", speed), func(t *testing.T) {
			length := times(time.Hour, 1/speed)
			w := world{
				sources:  []source{likeTrace(c, span{0, length}, 2.5*speed, times(5*sec, 1/speed))},
				upstream: upstream{work: latency{median: 700 * ms, sigma: 0.8}.work},
			}
			w.expectServed(t, length, 97)
		})
		if recorded != nil {
			t.Run(fmt.Sprint("recorded, at ", speed), func(t *testing.T) {
				w := world{sources: []source{recorded.replayed(c, speed)}}
				w.expectServed(t, times(recorded.length(), 1/speed), 97)
			})
		}
	}
}

// replayed makes the trace's calls with their own latencies and outcomes, at a multiple of their rate.
func (tr trace) replayed(c *caller, speed float64) source {
	return func(p *play, _ *rand.Rand) {
		for _, traced := range tr {
			one, w := *c, work{takes: traced.took}
			if !traced.ok {
				w.err = errFailed
			}
			one.work = func(*call) work { return w }
			p.at(times(traced.at, 1/speed), func() { p.send(&one, dice{}, nil) })
		}
	}
}

func TestPeaksThatTheQueueAbsorbs(t *testing.T) {
	const length = 2 * minute
	bothWays(t, caller{patience: 3 * sec}, func(t *testing.T, c *caller) {
		w := world{sources: []source{atRandom(c, span{0, length}, 50)}, upstream: upstream{work: about(50 * ms), workers: 10}}
		for at := 9 * sec; at < length; at += 5 * sec {
			w.sources = append(w.sources, atRandom(c, span{at, at + sec}, 550))
		}
		w.expectServed(t, length, 95)
	})
}

func TestBatchesAfterAnOverload(t *testing.T) {
	overload, later := span{30 * sec, 35 * sec}, span{95 * sec, 155 * sec}
	bothWays(t, caller{patience: sec}, func(t *testing.T, c *caller) {
		w := world{
			sources:  []source{inBursts(c, span{0, later.to}, 200, 5*sec, ms), atRandom(c, overload, 1000)},
			upstream: upstream{work: about(20 * ms), workers: 10},
		}
		p := w.playOurs(t, later.to)
		expect(t, p.refused(later) == 0, "a minute later, %d of %d are refused; want none", p.refused(later), p.made(later))
	})
}

// An upstream that comes out of an overload with no queue, but slower than it was, may leave a limit just short of its
// target, or just beyond it. Neither may hold the limit down.
func TestSlowerAfterAnOverload(t *testing.T) {
	overload, later := span{warm, warm + 10*sec}, span{warm + 130*sec, warm + 150*sec}
	for _, sigma := range []float64{0.05, 0.2, 0.3, 0.45, 0.6} {
		var refused []int
		for median := 80 * ms; median < 750*ms; median = times(median, 1.08) {
			slower := func(c *call) work {
				w := latency{median: median, sigma: sigma}.work(c)
				w.direct = true
				return w
			}
			c := &caller{patience: sec}
			w := world{
				seed:     uint64(median),
				sources:  []source{atRandom(c, span{0, later.to}, 50), atRandom(c, overload, 400)},
				upstream: upstream{work: during(span{overload.to, never}, slower, about(20*ms)), workers: 4},
			}
			p := w.playOurs(t, later.to)
			refused = append(refused, 100*p.refused(later)/p.made(later))
		}
		expect(t, slices.Max(refused) < 2, "with σ %g, two minutes later, %v%% are refused; want under 2%%", sigma, refused)
	}
}

func TestUsersBesideAPoolThatKeepsAQueue(t *testing.T) {
	busy := span{10 * sec, 40 * sec}
	users, workers := &caller{patience: 2 * sec}, &caller{patience: 2 * sec}
	w := world{
		sources:  []source{atRandom(users, span{0, busy.to}, 20), pool{size: 500, backOff: sec}.calling(workers, busy)},
		upstream: upstream{work: about(20 * ms), workers: 8},
	}
	expectShare(t, "users served", w.playOurs(t, busy.to).servedTo(users, busy), w.playBare().servedTo(users, busy), 90)
}

func TestShortPauses(t *testing.T) {
	for _, pause := range []time.Duration{300 * ms, 700 * ms} {
		for _, workers := range []int{0, 40} {
			t.Run(fmt.Sprint(pause, " with ", workers, " workers"), func(t *testing.T) {
				w := world{
					sources:  []source{atRandom(&caller{patience: sec}, span{0, minute}, 500)},
					upstream: upstream{work: about(20 * ms), workers: workers, pausing: span{5 * sec, never}, pause: pause, pauseEvery: 5 * sec},
				}
				n := w.playOurs(t, minute).refused(always)
				expect(t, n == 0, "%d are refused; want none", n)
			})
		}
	}
}

// expectUseAtTwiceTheCapacity offers four workers twice what they can do, for a minute. A share of further calls are
// hits that need no worker.
func expectUseAtTwiceTheCapacity(t *testing.T, kind caller, hits, percent float64) {
	const capacity = 200 // calls a second
	overload := span{warm, warm + minute}
	bothWays(t, kind, func(t *testing.T, c *caller) {
		w := world{
			sources:  []source{atRandom(c, span{0, warm}, capacity/2/(1-hits)), atRandom(c, overload, 2*capacity/(1-hits))},
			upstream: upstream{work: latency{median: 20 * ms, sigma: 0.1, instant: hits}.work, workers: 4},
		}
		expectShare(t, "capacity used", w.playOurs(t, overload.to).workedFor(overload), 60*capacity, percent)
	})
}

func TestOverloadWithCacheHits(t *testing.T) {
	for _, hits := range []float64{0.01, 0.5} {
		t.Run(fmt.Sprint(hits), func(t *testing.T) { expectUseAtTwiceTheCapacity(t, caller{patience: sec}, hits, 85) })
	}
}

func TestOverloadWithAFewPatientCallers(t *testing.T) {
	expectUseAtTwiceTheCapacity(t, caller{patience: 500 * ms, patientShare: 0.1, longPatience: minute}, 0, 75)
}

func TestOverloadWithCallersWhoCancel(t *testing.T) {
	expectUseAtTwiceTheCapacity(t, caller{patience: sec, deadline: byCancel}, 0, 75)
}

// No process can see the effect of its own limit, so each may take the others' queue for the upstream's own latency.
func TestOverloadByManyProcesses(t *testing.T) {
	overload := span{warm, warm + 2*minute}
	var waits []time.Duration
	for seed := range uint64(3) {
		c := &caller{patience: sec}
		w := world{
			seed: seed, processes: 30,
			sources:  []source{atRandom(c, span{0, warm}, 100), atRandom(c, overload, 600), atRandom(c, span{overload.to, overload.to + warm}, 100)},
			upstream: upstream{work: latency{median: 50 * ms, sigma: 0.25}.work, workers: 10},
		}
		p := w.playOurs(t, overload.to+warm)
		expectShare(t, "capacity used", p.workedFor(overload), 120*200, 90)
		late := p.refused(span{overload.to + 5*sec, never})
		expect(t, late == 0, "%d are refused over 5 s after the overload; want none", late)
		waits = append(waits, p.waits(overload)...)
	}
	expectShortWaits(t, waits)
}

// A queue that grows slowly must not pass for the upstream's own latency.
func TestSlightOverload(t *testing.T) {
	overload := span{warm, warm + minute}
	var waits []time.Duration
	for seed := range uint64(5) {
		c := &caller{patience: sec}
		w := world{
			seed:     seed,
			sources:  []source{atRandom(c, span{0, warm}, 100), atRandom(c, overload, 230)},
			upstream: upstream{work: about(20 * ms), workers: 4},
		}
		waits = append(waits, w.playOurs(t, overload.to).waits(overload)...)
	}
	expectShortWaits(t, waits)
}

// waits returns how long the calls that were admitted in a span have taken.
func (p *play) waits(in span) (waits []time.Duration) {
	for _, c := range p.calls {
		if in.has(c.sent) && c.fate != refused {
			waits = append(waits, c.answered-c.sent)
		}
	}
	return waits
}

// expectShortWaits holds the median to a quarter of a one-second deadline.
func expectShortWaits(t *testing.T, waits []time.Duration) {
	t.Helper()
	slices.Sort(waits)
	median := waits[len(waits)/2]
	expect(t, median <= sec/4, "the median wait is %v; want at most a quarter of the deadline", median)
}

func TestOldStreamsDoNotHideAnOutage(t *testing.T) {
	outage := span{2 * minute, 4 * minute}
	streams := func(c *call) work { return work{takes: 200 * ms, stream: 2*sec + times(38*sec, c.length)} }
	bothWays(t, caller{}, func(t *testing.T, c *caller) {
		w := world{sources: []source{atRandom(c, span{0, outage.to}, 4)}, upstream: upstream{work: during(outage, failsAtOnce, streams)}}
		var after time.Duration
		w.playOurs(t, outage.to, watchTrip(t, outage, &after))
		expect(t, after <= 10*sec, "it opens after %v; want at most 10s", after)
	})
}

func TestASecondHangAfterLateAnswers(t *testing.T) {
	first, second := span{warm, warm + 30*sec}, span{warm + 35*sec, warm + 65*sec}
	hangsUntil := func(end time.Duration) func(*call) work {
		return func(c *call) work { return work{takes: end - c.sent, stream: 100 * ms} }
	}
	w := world{
		sources:  []source{atRandom(&caller{}, span{0, second.to}, 100)},
		upstream: upstream{work: during(first, hangsUntil(first.to), during(second, hangsUntil(second.to), about(20*ms)))},
	}
	var once, again time.Duration
	w.playOurs(t, second.to, watchTrip(t, first, &once), watchTrip(t, second, &again))
	expect(t, once < first.length()/2 && again <= once+sec, "it opens after %v and then after %v, of 30s; want both alike", once, again)
}

func TestANewBreakerBeforeARateLimit(t *testing.T) {
	bothWays(t, caller{patience: sec}, func(t *testing.T, c *caller) {
		for seed := range uint64(3) {
			// One worker who turns calls away while busy lets through at most 50 a second.
			w := world{
				seed: seed, sources: []source{atRandom(c, span{0, minute}, 500)},
				upstream: upstream{work: func(*call) work { return work{takes: 20 * ms} }, workers: 1, shedsAt: 1},
			}
			w.expectServed(t, minute, 90)
		}
	})
}

func TestANewBreakerWithAHastyCaller(t *testing.T) {
	in, hasty, others := span{0, 2 * minute}, &caller{patience: ms}, &caller{patience: sec}
	worst := 0.0
	for seed := range uint64(12) {
		w := world{seed: seed, sources: []source{atRandom(hasty, in, 30), atRandom(others, in, 10)}, upstream: upstream{work: about(100 * ms)}}
		p := w.playOurs(t, in.to)
		worst = max(worst, shortfall(p.servedTo(others, in), p.madeBy(others, in)))
	}
	expect(t, worst < 0.02, "in the worst run, %.1f%% of the others' calls are refused; want under 2%%", 100*worst)
}

func TestRareBatchesThatStartWithFailures(t *testing.T) {
	const every = 5 * minute
	staleAtFirst := func(c *call) work {
		if c.sent%every < 100*ms {
			return failsAtOnce(c)
		}
		return about(500 * ms)(c)
	}
	bothWays(t, caller{patience: sec}, func(t *testing.T, c *caller) {
		w := world{sources: []source{inBursts(c, span{0, time.Hour}, 200, every, 2*sec)}, upstream: upstream{work: staleAtFirst}}
		w.expectServed(t, time.Hour, 90)
	})
}

func TestAnOutageAfterTrafficHasDropped(t *testing.T) {
	const drop = 10 * sec
	c, outage := &caller{patience: sec}, span{drop + 10*sec, drop + 130*sec}
	w := world{
		sources:  []source{atRandom(c, span{0, drop}, 5000), atRandom(c, span{drop, outage.to}, 20)},
		upstream: upstream{work: during(outage, failsAtOnce, about(20*ms))},
	}
	p := w.playOurs(t, outage.to)
	sent := p.made(outage) - p.refused(outage)
	expect(t, sent <= 80, "%d calls are sent; want about 60, and at most 80", sent)
}

func TestTheSameCallsGetTheSameDecisions(t *testing.T) {
	bothWays(t, caller{patience: sec}, func(t *testing.T, c *caller) {
		w := world{sources: []source{atRandom(c, span{0, 30 * sec}, 100)}, upstream: upstream{work: partly(0.75, failsAtOnce, about(20*ms))}}
		var first *play
		var refusals []int
		same := true
		for i := range 10 {
			p := w.playOurs(t, 30*sec)
			if i == 0 {
				first = p
			}
			refusals, same = append(refusals, p.refused(always)), same && sameFates(first, p)
		}
		expect(t, same, "refusals: %v; want the same calls each time", refusals)
	})
}

func sameFates(a, b *play) bool {
	return slices.EqualFunc(a.calls, b.calls, func(a, b *call) bool { return a.sent == b.sent && a.fate == b.fate })
}
