package outagesim

import (
	"container/heap"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// A scenario is one row of a table.
type scenario struct {
	name string
	rate float64 // calls a second, as in the name
	play func(*world) figures
}

// A scale resizes every scenario. It leaves alone how long trouble lasts.
type scale struct {
	rates float64
	times float64 // latencies and deadlines
}

var fullSize = scale{rates: 1, times: 1}

func (s scale) time(d time.Duration) time.Duration { return times(d, s.times) }

func times(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// A world is one run of a scenario: a queue of events, played in order on one goroutine. Its times are offsets from
// the start of the run. A seed gives every contender the same calls.
type world struct {
	contender contender
	seed      uint64
	scale     scale
	watch     func(result) // if set, hears of every call

	trouble timeline // set by the scenario

	start   time.Time
	now     time.Duration
	clock   time.Duration // the bubble's time, which trails now until the breaker is called
	events  eventQueue
	streams uint64
	breaker breaker
	score   scorer
}

// play runs s in a bubble of its own.
func (w *world) play(t *testing.T, s scenario) (f figures) {
	// Each step of the clock is a switch of goroutines, which costs several times as much if it wakes another thread.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	midnight := time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)
	synctest.Test(t, func(*testing.T) {
		// A bubble starts in 2000, and go-zero's breaker works only after the real time at which the program started.
		// A round time keeps the buckets of the peers' windows in the same place in every run.
		time.Sleep(time.Until(midnight))
		f = s.play(w)
	})
	return f
}

// run starts the breaker, and plays events until none is left.
func (w *world) run(score scorer) figures {
	w.breaker = w.contender.start()
	w.start, w.score = time.Now(), score
	for len(w.events) > 0 {
		e := w.events.pop()
		w.now = e.at
		e.do()
	}
	return score.figures()
}

// at schedules do.
func (w *world) at(at time.Duration, do func()) { w.events.push(event{at, do}) }

// advanceClock brings the time that the breaker sees up to now, and fires its timers on the way.
func (w *world) advanceClock() {
	time.Sleep(w.now - w.clock)
	w.clock = w.now
}

// arrivals calls arrive at random moments from from until to, rate times a second before scaling.
func (w *world) arrivals(rate float64, from, to time.Duration, arrive func(dice)) {
	rng := rand.New(rand.NewPCG(w.seed, 2*w.streams+1)) // the even streams are for timelines
	w.streams++
	var next func()
	next = func() {
		arrive(dice{luck: rng.Float64(), pace: rng.Float64()})
		if at := w.now + times(time.Second, rng.ExpFloat64()/(rate*w.scale.rates)); at < to {
			w.at(at, next)
		}
	}
	w.at(from, next)
}

// dice are the two numbers in [0, 1) that are drawn for a call: luck decides whether it fails, and pace how long it takes.
type dice struct{ luck, pace float64 }

// about returns a duration within half of d either way.
func (d dice) about(mean time.Duration) time.Duration { return times(mean, 0.5+d.pace) }

// A timeline holds the moments at which trouble starts and ends, in turn.
type timeline []time.Duration

func (edges timeline) troubled(at time.Duration) bool {
	passed := 0
	for passed < len(edges) && edges[passed] <= at {
		passed++
	}
	return passed%2 == 1
}

type event struct {
	at time.Duration
	do func()
}

// An eventQueue is a heap, earliest first. It uses heap.Fix alone, since heap.Push and heap.Pop allocate.
type eventQueue []event

func (q *eventQueue) Len() int           { return len(*q) }
func (q *eventQueue) Less(i, j int) bool { return (*q)[i].at < (*q)[j].at }
func (q *eventQueue) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *eventQueue) Push(any)           { panic("unused") }
func (q *eventQueue) Pop() any           { panic("unused") }

func (q *eventQueue) push(e event) {
	*q = append(*q, e)
	heap.Fix(q, len(*q)-1)
}

func (q *eventQueue) pop() event {
	first, last := (*q)[0], len(*q)-1
	(*q)[0] = (*q)[last]
	if *q = (*q)[:last]; last > 0 {
		heap.Fix(q, 0)
	}
	return first
}
