package health

import (
	"math"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/probe"
)

const (
	// relapse is how soon after a recovery a trip belongs to the same trouble.
	relapse = time.Minute
	// maxLease bounds the time for which one probe shuts others out, and maxExtension that for which failures do not
	// end a trial.
	maxLease     = 10 * time.Second
	maxExtension = 10 * time.Second
	// A search is an extension with no usual gap to go by. The first comes after firstSearch.
	firstSearch          = 4 * time.Second
	minSearch, maxSearch = 300 * time.Millisecond, 3 * time.Second
	// maxProof bounds how long a stream must last to show that the upstream is well.
	maxProof = time.Minute
)

// history is what the monitor remembers of the breaker's latest trips.
type history struct {
	closedAt, openedAt time.Duration // openedAt is 0 if it has never opened
	extendedUntil      time.Duration // of the latest trial that was extended
	searchedAt         time.Duration
	mixedUntil         time.Duration // a success has followed a failure within one trial, so a streak is no evidence
	proof              time.Duration
	failedProbes       int32 // since openedAt
	bounces            int32 // trips in a row that came just after the first probe had succeeded

	waitingAtFirstFailure int
}

func (h *history) open(now time.Duration) { h.openedAt, h.failedProbes = now, 0 }

// falseRecovery reports whether the breaker has just closed, and most calls since have failed.
func (m *Monitor) falseRecovery(now time.Duration) bool {
	return m.history.openedAt != 0 && now-m.history.closedAt < time.Second && m.seen.Failures > m.seen.Successes
}

func (h *history) relapsed(now time.Duration) bool {
	return h.openedAt != 0 && now-h.closedAt < relapse
}

// tripped learns from a trip. timeout is how long calls were allowed to take, if they ran out of time.
func (m *Monitor) tripped(now, timeout time.Duration) {
	h, u := &m.history, &m.usual
	if h.bounces++; !m.falseRecovery(now) || h.failedProbes > 0 {
		h.bounces = 0
	} else if h.bounces > 1 && u.busy() {
		u.seconds *= 2 // it answers when it is left alone and fails when it is not, so it has less to give
	}
	if m.role == TripAndLimit && timeout > 0 {
		m.queue.tripped(now, timeout, h.relapsed(now), u)
	}
}

// Terms are how a trial is held where the settings do not say.
type Terms struct {
	Lease time.Duration // how long a probe holds its slot
	Proof time.Duration // how long a stream must last, once it has answered, to count as a success
}

// Terms returns those of the next trial.
func (m *Monitor) Terms() Terms {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.needTrouble()
	return Terms{Lease: m.usual.lease(), Proof: m.history.proof}
}

func (u *usual) lease() time.Duration {
	if u.latency == 0 {
		return maxLease
	}
	return min(u.patience(), maxLease)
}

// OpenedBy takes the failure that opened the breaker, by any rule. If streams keep breaking off after their answers, an
// answer no longer shows a recovery: a probe has to outlast the stream that broke.
func (m *Monitor) OpenedBy(now time.Duration, c Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.needTrouble()
	h := &m.history
	h.proof = 0
	if c.BrokeOff && (m.tally == nil || h.relapsed(now)) && 2*c.took() <= maxProof {
		h.proof = 2 * c.took()
	}
}

// Probed takes a probe that has succeeded or failed, in a trial that began at start.
func (m *Monitor) Probed(start time.Duration, c Call, succeeded bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.needTrouble()
	if !succeeded {
		m.history.failedProbes++
		m.recent.add(c.Ended, span{failures: 1})
		return
	}
	m.recent.add(c.Ended, span{successes: 1})
	if h := &m.history; h.extendedUntil > start {
		h.mixedUntil = c.Ended + sparseMemory
	}
	if !m.usual.busy() { // with a request that always fails in the traffic, trials are the only time to learn
		seconds := c.Began - start
		if m.history.searchedAt > start { // a search that was lucky must not make successes seem frequent
			seconds = max(seconds, m.history.extendedUntil-start)
		}
		m.usual.add(span{seconds: seconds.Seconds(), successes: 1})
	}
}

// Hasty reports whether a call was given up too soon to say anything about the upstream.
func (m *Monitor) Hasty(c Call) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return c.took() < m.usual.longWait()
}

// A Doubt is what makes a trial's first failure less than proof that the upstream is down.
type Doubt struct {
	Start     time.Duration // of the trial
	Contested bool          // other calls have been refused, and might have done better
	Personal  bool          // the failure may be about its caller, as a Retry-After can be
}

// Extension returns for how long after c, a trial's first failure, others should get their chance. In a real outage
// any call is as good a probe as another, and that is 0.
func (m *Monitor) Extension(c Call, d Doubt) probe.Extension {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.needTrouble()
	h, u, now := &m.history, &m.usual, c.Ended

	// Three gaps hold a success nineteen times in twenty. The pause keeps extensions to a fifth of the time.
	gap, e := u.gap(), probe.Extension{Await: max(u.lease(), 2*u.latency), Witnesses: math.MaxInt}
	early := c.Began-d.Start <= gap/30 // so it was waiting for its chance, as a retry does
	hasty := c.TimedOut && c.took() < u.latency
	doubtful := d.Personal || hasty || d.Contested && (early || u.failures > u.successes)
	if doubtful && (h.extendedUntil == 0 || now-h.extendedUntil >= 12*gap) {
		e.Length = min(3*gap, maxExtension)
	}

	// With few successes to go by, also try now and then, ever more rarely, until it is plain that many callers fail.
	age := now - h.openedAt
	due := now-max(h.searchedAt, h.openedAt) >= max(firstSearch, age/2)
	if length := min(max(age/30, minSearch), maxSearch); due && u.successes < fewSuccesses && d.Contested && h.failedProbes > 1 && length > e.Length {
		e.Length, e.Witnesses, h.searchedAt = length, 4+int(age/time.Second), now
	}
	if e.Length > 0 {
		h.extendedUntil = now + e.Length
	}
	return e
}
