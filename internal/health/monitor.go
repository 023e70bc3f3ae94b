// Package health is how a breaker decides when it has no settings. It learns what is usual for the upstream, which
// is how many calls succeed each second and how long they take, and judges by departures from that:
//
//   - the breaker opens when successes have stopped, or when calls get no answer at all (stretch.go, silence.go);
//   - a trial lasts as long as it usually takes to see a success, if its first probe may be unfair (trial.go);
//   - calls in flight are limited while they queue at the upstream (queue.go, limit.go).
//
// docs/defaults.md explains the rule. Times are on the breaker's clock.
package health

import (
	"cmp"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/tally"
)

// A healthy breaker times about samples calls in each five to ten seconds, but at least one in maxStride.
const (
	samples   = 1000
	maxStride = 512
)

// A Monitor watches one upstream, across the generations of its breaker. The zero value knows nothing yet.
type Monitor struct {
	mask  atomic.Uint32
	limit atomic.Int32 // that of queue, for reading without mu

	mu     sync.Mutex
	role   Role
	tally  *tally.Tally // of the closed generation; nil between two of them
	seen   tally.Progress
	seenAt time.Duration // 0 until the generation's first call

	usual  usual
	recent recent
	queue  queue
	*trouble
}

// trouble is the part of a monitor that is made when it is first needed, so that an idle breaker stays small.
type trouble struct {
	stretch stretch
	silence silence
	history history
}

// needTrouble makes m.trouble. The caller holds m.mu.
func (m *Monitor) needTrouble() {
	if m.trouble == nil {
		m.trouble = new(trouble)
	}
}

// A Role says which decisions are the monitor's. It learns in every role.
type Role uint8

// The roles.
const (
	Watch Role = iota
	Trip
	TripAndLimit
)

// SetRole sets the role, and lifts a limit that is no longer the monitor's to set.
func (m *Monitor) SetRole(r Role) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.role = r; r != TripAndLimit {
		m.queue.limit = nil
	}
	m.publish()
}

// A Call is what the monitor is told about a call that has answered or ended.
type Call struct {
	Began, Ended time.Duration // both 0 if the call was not timed
	Allowed      time.Duration // how long its deadline gave it; 0 if it had none
	Ahead        int           // how many calls were waiting when it began
	TimedOut     bool
	BrokeOff     bool // it failed after it had begun to answer
}

func (c Call) took() time.Duration { return c.Ended - c.Began }

// Mask picks the calls to time: those whose number has none of its bits set.
func (m *Monitor) Mask() uint64 { return uint64(m.mask.Load()) }

// Limit returns how many calls may wait for the upstream at once, or 0 if any number may.
func (m *Monitor) Limit() int { return int(m.limit.Load()) }

// Start begins to watch a closed generation, whose counts are in t.
func (m *Monitor) Start(now time.Duration, t *tally.Tally) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tally, m.seen, m.seenAt = t, tally.Progress{}, 0
	if m.trouble != nil {
		m.silence, m.history.closedAt = silence{}, now
	}
	m.queue.restart(now)
	m.publish()
}

// Stop ends the generation. A bad stretch that is under way does not become part of what is usual.
func (m *Monitor) Stop(now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.catchUp(now)
	m.needTrouble()
	m.tally, m.stretch = nil, stretch{}
	m.history.open(now)
}

// Forget drops the limit and the memory of recent trips. What is usual is kept.
func (m *Monitor) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.trouble, m.queue.limit = nil, nil
	m.publish()
}

// Succeeded takes a timed call that has succeeded, or has begun to answer. If calls are queueing at the upstream, it
// sets or moves the limit.
//
// It skips the call rather than wait for another, so a healthy call never blocks.
func (m *Monitor) Succeeded(c Call) {
	if !m.mu.TryLock() {
		return
	}
	defer m.mu.Unlock()
	m.catchUp(c.Ended)
	m.usual.addLatency(c.took())
	if m.role == TripAndLimit && m.tally != nil {
		m.queue.succeeded(c, m.seen)
	}
	m.publish()
}

// LiftIdleLimit does for a breaker that has no calls what the next call would do.
func (m *Monitor) LiftIdleLimit(now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tally != nil {
		m.queue.liftIfIdle(now, m.tally.Progress().Waiting)
		m.publish()
	}
}

// Rate returns the usual successes a second, or 0 if the breaker is not busy.
func (m *Monitor) Rate() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.usual.busy() {
		return 0
	}
	return m.usual.rate()
}

// catchUp reads the results since it last ran. They become part of what is usual, unless a bad stretch is under way.
func (m *Monitor) catchUp(now time.Duration) {
	if m.tally == nil {
		return
	}
	p := m.tally.Progress()
	at, news := m.unseen(now, p)
	m.recent.add(at, news)
	answers := p.Answers - m.seen.Answers
	m.seen, m.seenAt = p, max(now, m.seenAt)

	if m.trouble == nil || !m.stretch.active {
		m.usual.add(news)
	} else if m.stretch.add(news, answers); m.stretch.over(&m.usual) {
		m.usual.add(m.stretch.span)
		m.stretch = stretch{}
	}
}

// unseen returns what p has that the monitor has not seen, and about when that happened: calls that are not timed come
// soon after one that is.
func (m *Monitor) unseen(now time.Duration, p tally.Progress) (at time.Duration, news span) {
	last := cmp.Or(m.seenAt, now)
	return min(now, last+halfWindow), span{
		seconds:   max(now-last, 0).Seconds(),
		successes: float64(p.Successes - m.seen.Successes),
		failures:  float64(p.Failures - m.seen.Failures),
	}
}

// publish sets what calls read without the lock. Under a limit every call is timed.
func (m *Monitor) publish() {
	limit := m.queue.limit.whole()
	var mask uint32
	if limit == 0 {
		stride := min(m.recent.results()/samples, maxStride)
		mask = 1<<bits.Len32(uint32(stride)/2) - 1
	}
	if m.mask.Load() != mask || m.limit.Load() != limit { // a store would take the cache line from every reader
		m.mask.Store(mask)
		m.limit.Store(limit)
	}
}
