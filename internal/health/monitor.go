// Package health is how a breaker decides when it has no settings. docs/defaults.md explains the rule with examples.
//
// Each part has one owner:
//
//   - a [Monitor] lives as long as the breaker. It learns what is usual (baseline.go), and holds the limiter;
//   - a [Detector] lives in one closed generation, and says when to open (failures.go, silence.go);
//   - a [Trial] lives in one half-open generation, and says how many probes it takes (trial.go).
//
// All three share the monitor's lock. Times are on the breaker's clock, which never reads 0.
package health

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/limiter"
)

// Reading the clock costs more than all the rest of a call, so a busy breaker times a sample of its calls.
const (
	samples    = 1000 // about so many in each sampleSpan
	sampleSpan = 5 * time.Second
	leastShare = 1.0 / 4096 // so that the sample grows again soon after calls become few
)

// A Monitor watches one upstream, across the generations of its breaker. The zero value knows nothing yet.
type Monitor struct {
	untimed atomic.Uint32 // the share of calls that are not timed, out of 2³²
	limit   atomic.Int32  // the limiter's, for reading without mu

	mu      sync.Mutex
	volume  float64 // the calls of about the last sampleSpan that the sample is a share of
	usual   baseline
	limiter limiter.Limiter
	past    *past // nil until the first trip
}

// A Mark is what a timed call carries from its beginning to its result. That of any other call is zero.
type Mark struct {
	Began  time.Duration
	number uint32 // among the timed calls of its generation; it may wrap around
	ahead  int32  // how many calls were waiting for the upstream
}

// Timed reports whether the call is timed.
func (m Mark) Timed() bool { return m.Began != 0 }

// since returns how many timed calls began after earlier, up to and including m. It is negative if m began first.
func (m Mark) since(earlier Mark) int { return int(int32(m.number - earlier.number)) }

// A Call is a call that has answered or ended. It is four words, in four fields, so that it stays in registers.
type Call struct {
	Mark
	Ended   time.Duration // 0 if it is not timed
	Allowed float32       // the nanoseconds that its deadline gave it; 0 if it had none
	How
}

// How says what has happened to a call.
type How struct {
	TimedOut bool
	Parked   bool // it had stopped waiting before: it had answered, or it is a long poll
	Running  bool // it is a stream that has begun to answer
	BrokeOff bool // it failed after it had begun to answer
}

func (c Call) took() time.Duration { return c.Ended - c.Began }

// A Verdict is a decision to open, with the figures that it rests on.
type Verdict struct {
	Evidence      string
	Failed, Calls int // of the calls that were judged
}

// Untimed returns the share of calls that need not be timed, out of 2³².
func (m *Monitor) Untimed() uint32 { return m.untimed.Load() }

// Limit returns how many calls may wait for the upstream at once, or 0 if any number may.
func (m *Monitor) Limit() int { return int(m.limit.Load()) }

// LimitEvidence says why the latest limit began or, if it has been lifted, why that was.
func (m *Monitor) LimitEvidence() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.limiter.Evidence()
}

// Usual returns the usual successes a second and their mean latency. Both are zero while too little is known, or if it
// was all learned more than longMemory before asOf.
func (m *Monitor) Usual(asOf time.Duration) (rate float64, latency time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.usual.known || asOf-m.usual.learnedAt > longMemory {
		return 0, 0
	}
	return m.usual.rate(), m.usual.latency
}

// Rate returns the usual successes a second, however long ago that was learned, or 0 while too little is known.
func (m *Monitor) Rate() float64 {
	rate, _ := m.Usual(0)
	return rate
}

// Forget drops the limit and the memory of recent trips. What is usual is kept.
func (m *Monitor) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.past = nil
	m.limiter.Lift("the breaker was reset")
	m.publish()
}

// callsPerSample returns how many calls each timed call stands for.
func (m *Monitor) callsPerSample() float64 {
	return 1 / (1 - float64(m.untimed.Load())/(1<<32))
}

// publish sets what calls read without the lock. Under a limit every call is timed.
func (m *Monitor) publish() {
	limit := int32(m.limiter.Limit())
	var untimed uint32
	if limit == 0 && m.volume > samples {
		// A store takes the cache line from every reader, so the share moves in steps.
		share := max(math.Ldexp(1, math.Ilogb(samples/m.volume)), leastShare)
		untimed = uint32((1 - share) * (1 << 32))
	}
	if m.untimed.Load() != untimed || m.limit.Load() != limit {
		m.untimed.Store(untimed)
		m.limit.Store(limit)
	}
}
