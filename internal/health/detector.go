package health

import (
	"math"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/limiter"
	"github.com/circuitbreaker/circuitbreaker/internal/tally"
)

// A success that is instantFactor times as quick as the usual ones has probably skipped any queue.
const instantFactor = 4

// A moment with no result is left for later, as fading what is usual costs more than the rest of a refusal.
const moment = time.Millisecond

// A Role says which decisions are a detector's. It teaches its monitor in every role.
type Role struct {
	Trips, Limits bool
	DryRun        bool // refused calls run all the same
}

// A Detector watches one closed generation. Once that has ended it takes no notice of anything, so a late result
// cannot reach the next one.
type Detector struct {
	monitor *Monitor
	tally   *tally.Tally

	// These are guarded by the monitor's lock.
	role    Role
	stopped bool
	latest  Mark // of the timed call that began last
	seen    struct {
		at                  time.Duration
		successes, failures uint64
	}
	waiting int // calls, when they were last seen
	silence silence
	trouble *trouble // nil until a call goes badly, so that an idle breaker stays small
}

type trouble struct {
	stretch stretch
	giveUps giveUps
	// waitingAtFirstFailure is for [Detector.Joined].
	waitingAtFirstFailure int
}

// Start begins to watch the generation whose counts are in t.
func (d *Detector) Start(m *Monitor, t *tally.Tally, now time.Duration) {
	d.monitor = m
	d.tally = t
	m.mu.Lock()
	defer m.mu.Unlock()
	m.limiter.Resume(now)
	if m.past != nil {
		m.past.closedAt = now
	}
}

// SetRole sets the role, and lifts a limit that is no longer the detector's to set.
func (d *Detector) SetRole(r Role) {
	defer d.lock().unlock()
	d.role = r
	if !r.Limits {
		d.monitor.limiter.Lift("the settings leave no place for it")
	}
}

// Stop ends the generation. A bad stretch that is under way does not become part of what is usual.
func (d *Detector) Stop(now time.Duration) {
	defer d.lock().unlock()
	d.catchUp(now)
	d.stopped = true
	d.monitor.needPast().open(now)
}

// Tick is for what happens with no call: the sample grows as calls become few, and an idle limit is lifted.
func (d *Detector) Tick(now time.Duration) {
	defer d.lock().unlock()
	if d.stopped {
		return
	}
	d.catchUp(now)
	d.monitor.limiter.LiftIfIdle(now, d.monitor.usual.deadline)
}

// An Admission is a detector's answer to a call that is about to begin.
type Admission struct {
	Mark    Mark
	Limited bool     // the limit has no room for it
	Silent  *Verdict // the breaker should open
}

// Admit is asked before each call of the sample. The call need not make room for yielding of those that are waiting.
// If it must run, the limit does not apply to it.
func (d *Detector) Admit(now time.Duration, yielding int, must bool) Admission {
	m := d.monitor
	if m.Limit() > 0 {
		m.mu.Lock()
	} else if !m.mu.TryLock() {
		return Admission{} // a healthy call never blocks, and goes untimed instead
	}
	defer d.unlock()
	if d.stopped {
		return Admission{}
	}
	d.catchUp(now)
	m.limiter.Arrived(now, d.waiting, m.usual.deadline)
	limited := !must && m.limiter.Full(d.waiting-yielding)
	verdict := d.judgeSilence(now, limited)
	if verdict != nil {
		d.tripped(now, true)
		return Admission{Silent: verdict}
	}
	if limited {
		m.limiter.Refused(now)
		return Admission{Limited: true}
	}
	if d.latest.Timed() { // between two calls of a sample there were others
		m.usual.addGap(max(now-d.latest.Began, 0) / time.Duration(m.callsPerSample()))
	}
	d.latest = Mark{Began: now, number: d.latest.number + 1, ahead: int32(d.waiting)}
	d.silence.watch(d.latest)
	return Admission{Mark: d.latest}
}

// Full reports whether the limit has no room for a call that need not make room for yielding others.
func (d *Detector) Full(now time.Duration, yielding int) bool {
	defer d.lock().unlock()
	waiting := d.tally.Progress().Waiting
	return d.monitor.limiter.Full(waiting-yielding) && !d.stuck(now)
}

// Succeeded takes a timed call that has ended well or, if it is a stream, has begun to answer.
func (d *Detector) Succeeded(c Call) {
	m := d.monitor
	if !m.mu.TryLock() {
		return // a healthy call never blocks
	}
	defer d.unlock()
	if d.stopped {
		return
	}
	d.catchUp(c.Ended)
	d.heal(c)
	if c.Parked {
		return // its answer has told the rest
	}
	d.silence.answered(c.Mark, d.latest)
	m.usual.addSuccess(c)
	if d.role.Limits {
		sample := limiter.Call{Began: c.Began, Ended: c.Ended, Load: int(c.ahead) + 1, StandsFor: m.callsPerSample()}
		sample.Instant = c.took() < m.usual.latency/instantFactor
		m.limiter.Succeeded(sample, d.waiting, m.usual.deadline, d.role.DryRun)
	}
}

// Left takes a timed call that says nothing about the upstream: it was ignored, or it turns out to be a long poll.
func (d *Detector) Left(c Call) {
	defer d.lock().unlock()
	if d.stopped || c.Parked {
		return
	}
	d.silence.left(c.Mark)
	if d.trouble != nil {
		d.trouble.stretch.left(c.Mark)
	}
	usual := &d.monitor.usual
	if c.took() < max(usual.deadline/2, usual.latency) {
		d.monitor.limiter.CutShort(c.Began, c.Ended, usual.deadline)
	}
}

func (d *Detector) lock() *Detector {
	d.monitor.mu.Lock()
	return d
}

func (d *Detector) unlock() {
	d.monitor.publish()
	d.monitor.mu.Unlock()
}

func (d *Detector) needTrouble() *trouble {
	if d.trouble == nil {
		d.trouble = new(trouble)
	}
	return d.trouble
}

// catchUp reads the results since it last ran, timed or not. They become part of what is usual, unless a bad stretch
// is under way.
func (d *Detector) catchUp(now time.Duration) {
	m := d.monitor
	p := d.tally.Progress()
	d.waiting = p.Waiting
	news := span{successes: float64(p.Successes - d.seen.successes), failures: float64(p.Failures - d.seen.failures)}
	if news == (span{}) && now-d.seen.at < moment {
		return
	}
	if d.seen.at != 0 {
		news.seconds = max(now-d.seen.at, 0).Seconds()
	}
	d.seen.at = max(now, d.seen.at)
	d.seen.successes = p.Successes
	d.seen.failures = p.Failures

	// A flood of failures must not thin out the sample of the successes, on which a decision to open rests.
	m.volume = m.volume*math.Exp(-news.seconds/sampleSpan.Seconds()) + news.successes
	if !d.role.Trips {
		m.volume += news.failures
	}

	if d.trouble != nil && d.trouble.stretch.active() {
		d.trouble.stretch.results = d.trouble.stretch.results.plus(news)
	} else {
		m.usual.add(news)
	}
}

// tripped learns from the detector's own decision to open. waited says that calls had gone unanswered.
func (d *Detector) tripped(now time.Duration, waited bool) {
	m := d.monitor
	p := m.needPast()
	again := p.relapsed(now)
	if again && !waited && d.followsBurst(p.closedAt) {
		// Good calls come in bursts, and the failures between them are a request that always fails.
		m.usual.addGap(maxGap)
		m.usual.known = true
	}
	p.countBounce(now)
	if p.bounces >= maxBounces {
		// It answers when it is left alone and fails when it is not, so it has less to give. Learn anew how much.
		m.usual.span = span{}
		m.usual.known = true
	}
	crowd := 0
	if again {
		crowd = d.needTrouble().stretch.crowd
	}
	if d.role.Limits {
		m.limiter.Tripped(now, m.usual.deadline, m.usual.load(), waited, crowd)
	}
}
