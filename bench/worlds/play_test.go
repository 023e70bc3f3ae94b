package worlds

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// A world is an upstream and the calls that are made to it. Playing it does not change it, and every play of it has
// the same calls.
type world struct {
	seed      uint64
	processes int // each has a breaker of its own; 0 means one
	sources   []source
	upstream  upstream
}

// A span is a stretch of a world's time, which starts at 0. It includes from, and not to.
type span struct{ from, to time.Duration }

func (s span) has(at time.Duration) bool { return s.from <= at && at < s.to }
func (s span) length() time.Duration     { return s.to - s.from }

func times(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// A play is one run of a world: a queue of events, handled in order on one goroutine.
type play struct {
	*world
	server   server
	breakers []breaker
	calls    []*call // in the order in which they were made

	now    time.Duration
	events eventQueue
	spare  []call // allocated together, and not yet made

	start   time.Time     // zero if the breakers read no clock
	clock   time.Duration // the bubble's time, which trails now until a breaker is called
	runners runners
}

func (w *world) newPlay() *play {
	p := &play{world: w}
	p.server = server{upstream: &w.upstream, play: p}
	return p
}

// play runs w with a contender's breakers, in a bubble of its own. Each of extra may add events first.
func (w *world) play(t *testing.T, c contender, extra ...func(*play)) *play {
	// Each step of the clock is a switch of goroutines, which costs several times as much if it wakes another thread.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p := w.newPlay()
	midnight := time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)
	synctest.Test(t, func(*testing.T) {
		if c.needsPresent {
			time.Sleep(time.Until(midnight))
		}
		for range max(1, w.processes) {
			time.Sleep(1009 * time.Microsecond) // processes do not start at the same instant
			p.breakers = append(p.breakers, c.start())
		}
		p.start = time.Now()
		defer p.runners.stop()
		for _, add := range extra {
			add(p)
		}
		p.run()
	})
	return p
}

// playBare runs w with no breaker, which needs no bubble.
func (w *world) playBare() *play {
	p := w.newPlay()
	p.breakers = []breaker{{allow: allowAll}}
	p.run()
	return p
}

// playIdeal runs w behind a gate that sees the upstream's queue, and keeps it to at most room calls.
func (w *world) playIdeal(room int) *play {
	p := w.newPlay()
	p.breakers = []breaker{{allow: func(c *call) (permit, error) {
		if !p.server.hasRoom(room) {
			return nil, errRefused
		}
		return allowAll(c)
	}}}
	p.run()
	return p
}

func (p *play) run() {
	p.server.start()
	for i, s := range p.sources {
		s(p, rand.New(rand.NewPCG(mix(p.seed), mix(uint64(i)))))
	}
	for len(p.events.heap) > 0 {
		e := p.events.pop()
		p.now = e.at
		e.handler.handle()
	}
}

// mix spreads small numbers over 64 bits, so that neighbouring seeds share nothing.
func mix(n uint64) uint64 { return rand.NewPCG(n, 0x9e3779b97f4a7c15).Uint64() }

// advanceClock brings the time that the breakers see up to now, and fires their timers on the way.
func (p *play) advanceClock() {
	if p.now > p.clock && !p.start.IsZero() {
		time.Sleep(p.now - p.clock)
		p.clock = p.now
	}
}

// at schedules do.
func (p *play) at(at time.Duration, do func()) { p.events.push(at, action(do)) }

// count returns the number of calls that match.
func (p *play) count(match func(*call) bool) (n int) {
	for _, c := range p.calls {
		if match(c) {
			n++
		}
	}
	return n
}

// A handler is what an event does. A call is one, in several guises, so that its events allocate nothing.
type handler interface{ handle() }

type action func()

func (do action) handle() { do() }

type event struct {
	at      time.Duration
	order   int // among events at the same time
	handler handler
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// An eventQueue is a binary heap, earliest first. It is written out because container/heap allocates for each event.
type eventQueue struct {
	heap   []event
	pushed int
}

func (q *eventQueue) push(at time.Duration, h handler) {
	e := event{at, q.pushed, h}
	q.pushed++
	i := len(q.heap)
	q.heap = append(q.heap, e)
	for i > 0 && e.before(&q.heap[(i-1)/2]) {
		q.heap[i] = q.heap[(i-1)/2]
		i = (i - 1) / 2
	}
	q.heap[i] = e
}

func (q *eventQueue) pop() event {
	first, n := q.heap[0], len(q.heap)-1
	last, i := q.heap[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && q.heap[child+1].before(&q.heap[child]) {
			child++
		}
		if !q.heap[child].before(&last) {
			break
		}
		q.heap[i] = q.heap[child]
		i = child
	}
	q.heap[i] = last
	q.heap = q.heap[:n]
	return first
}
