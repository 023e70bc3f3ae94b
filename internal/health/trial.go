package health

import (
	"math"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/probe"
)

const (
	// relapse is how soon after a recovery a trip belongs to the same trouble.
	relapse = time.Minute
	// A bounce is a relapse after a first probe that succeeded. After maxBounces in a row that is no luck.
	maxBounces = 3

	// An extension lasts for extensionGaps times the usual gap between successes, which holds one nineteen times in
	// twenty. The pause after it keeps extensions to a fifth of the time.
	extensionGaps = 3
	pauseGaps     = 12
	maxExtension  = 10 * time.Second
	// A probe that comes within a gap/earlyFactor of the trial's start was waiting for its chance, as a retry does.
	earlyFactor = 30
	// Among calls that arrive at random, the longest recent gap is about longestGaps mean ones.
	longestGaps = 7

	// A search is an extension with no usual gap to go by. The first comes after firstSearch, and each takes about a
	// searchShare of the outage's age. It ends early after searchFailures, and one more for each second of that age.
	firstSearch          = 4 * time.Second
	minSearch, maxSearch = 300 * time.Millisecond, 3 * time.Second
	searchShare          = 1.0 / 30
	searchFailures       = 4

	// maxProof bounds how long a stream must last to show that the upstream is well.
	maxProof = time.Minute
)

// past is what a monitor remembers of the breaker's latest trips.
type past struct {
	closedAt, openedAt time.Duration
	extendedUntil      time.Duration // of the latest trial that was extended
	searchedAt         time.Duration
	proof              time.Duration // how long a stream must last, once it has answered, to count as a success
	failedProbes       int           // since openedAt
	bounces            int           // in a row
}

func (m *Monitor) needPast() *past {
	if m.past == nil {
		m.past = new(past)
	}
	return m.past
}

func (p *past) open(now time.Duration) {
	p.openedAt = now
	p.failedProbes = 0
}

func (p *past) relapsed(now time.Duration) bool { return p.openedAt != 0 && now-p.closedAt < relapse }

// countBounce takes a trip.
func (p *past) countBounce(now time.Duration) {
	if p.relapsed(now) && p.failedProbes == 0 {
		p.bounces++
	} else {
		p.bounces = 0
	}
}

// OpenedBy takes the failure that opened a closed breaker, by any rule. If streams keep breaking off after their
// answers, an answer no longer shows a recovery.
func (m *Monitor) OpenedBy(c Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.needPast()
	p.proof = 0
	if p.relapsed(c.Ended) {
		p.proof = proofAgainst(c)
	}
}

// proofAgainst returns how long a probe must last to outdo a call that failed: twice as long, if it was a stream.
func proofAgainst(c Call) time.Duration {
	if !c.BrokeOff || 2*c.took() > maxProof {
		return 0
	}
	return 2 * c.took()
}

// A Trial is the policy of one half-open generation: what, beyond their votes, its probes' results do to it.
type Trial interface {
	// Lease returns how long a probe holds its slot, where the settings do not say.
	Lease() time.Duration
	// Proof returns how long a stream must last, once it has answered, to vote for closing.
	Proof() time.Duration
	// Polling takes a probe that turns out to wait by design.
	Polling(*probe.Probe)
	// Succeeded, Failed and Ignored take a probe's result before it votes.
	Succeeded(Call)
	Failed(Call, Circumstances)
	Ignored(Call, Circumstances)
}

// Circumstances are what a trial cannot tell from the probe itself.
type Circumstances struct {
	OthersRefused bool // other calls have been refused, and might have done better
	RetryAfter    bool // the failure has one, which may be meant for its caller alone
}

// A fixedTrial leaves it to the settings how many probes there are, and how they vote.
type fixedTrial struct {
	monitor *Monitor
	lease   time.Duration
}

// FixedTrial returns the policy for a breaker whose settings fix the trial.
func (m *Monitor) FixedTrial() Trial {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.fixedTrial()
}

func (m *Monitor) fixedTrial() fixedTrial {
	if m.usual.timed == 0 {
		return fixedTrial{m, maxPatience}
	}
	return fixedTrial{m, min(m.usual.patience(pileUp), maxPatience)}
}

func (t fixedTrial) Lease() time.Duration      { return t.lease }
func (fixedTrial) Proof() time.Duration        { return 0 }
func (fixedTrial) Polling(*probe.Probe)        {}
func (fixedTrial) Ignored(Call, Circumstances) {}

// Succeeded takes the probe's latency for the usual one if it is longer, or an upstream that has become slow would
// seem silent again at once. Quicker successes soon bring it down.
func (t fixedTrial) Succeeded(c Call) {
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	m.usual.latency = max(m.usual.latency, c.took())
}

func (t fixedTrial) Failed(Call, Circumstances) {
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	m.needPast().failedProbes++
}

// A fairTrial sees to it that neither one request that always fails nor the breaker's own refusals can keep the
// breaker from closing. A probe goes to whoever is first, so its failure may not speak for others.
type fairTrial struct {
	fixedTrial
	probes *probe.Set
	start  time.Duration
	proof  time.Duration
}

// FairTrial returns the policy for a trial that starts now, and that no setting fixes.
func (m *Monitor) FairTrial(probes *probe.Set, now time.Duration) Trial {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &fairTrial{fixedTrial: m.fixedTrial(), probes: probes, start: now, proof: m.needPast().proof}
}

func (t *fairTrial) Proof() time.Duration { return t.proof }

// Polling makes room for another probe, as this one has nothing to say yet.
func (t *fairTrial) Polling(p *probe.Probe) { t.probes.Release(p) }

// Ignored widens the trial if the probe was cut short. It may have needed the calls that were refused, as one call
// of an errgroup does.
func (t *fairTrial) Ignored(c Call, at Circumstances) {
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	if at.OthersRefused && c.took() < m.usual.longWait() {
		t.probes.Widen()
	}
}

// Succeeded learns from a success that followed failures. With a request that always fails among the calls, trials
// are the only time to learn how far apart the successes are.
func (t *fairTrial) Succeeded(c Call) {
	t.fixedTrial.Succeeded(c)
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.needPast()
	if p.extendedUntil <= t.start {
		return
	}
	gap := max(c.Began, p.extendedUntil) - t.start // one that was lucky must not make successes seem frequent
	m.usual.addGap(gap)
	if !m.usual.known {
		m.usual.span = span{}
		m.usual.known = true
	}
}

// Failed extends the trial if its first failure is in doubt.
func (t *fairTrial) Failed(c Call, at Circumstances) {
	t.fixedTrial.Failed(c, at)
	m := t.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.needPast()
	p.proof = proofAgainst(c)
	if _, failures := t.probes.Votes(); failures > 0 {
		return
	}
	e := probe.Extension{Length: t.extension(c, at), Await: max(t.lease, 2*m.usual.latency), Failures: math.MaxInt}
	age := c.Ended - p.openedAt
	search := min(max(time.Duration(searchShare*float64(age)), minSearch), maxSearch)
	if at.OthersRefused && t.searchIsDue(c.Ended) && search > e.Length {
		e.Length = search
		e.Failures = searchFailures + int(age/time.Second)
		p.searchedAt = c.Ended
	}
	if e.Length > 0 {
		p.extendedUntil = c.Ended + e.Length
		t.probes.Extend(e)
	}
}

// extension returns for how long others should get their chance. In a real outage any call is as good a probe as
// another, and that is 0.
func (t *fairTrial) extension(c Call, at Circumstances) time.Duration {
	usual := &t.monitor.usual
	p := t.monitor.past
	meanGap := time.Duration(usual.seconds / max(usual.successes, 1) * float64(time.Second))
	gap := max(meanGap, usual.gap/longestGaps)

	early := c.Began-t.start <= gap/earlyFactor
	impatient := c.TimedOut && (usual.timed == 0 || c.took() < usual.latency)
	mostFail := usual.failures > usual.successes
	inDoubt := at.RetryAfter || impatient || at.OthersRefused && (early || mostFail)
	pausing := p.extendedUntil != 0 && c.Ended-p.extendedUntil < pauseGaps*gap
	if !inDoubt || pausing {
		return 0
	}
	return min(extensionGaps*gap, maxExtension)
}

// searchIsDue reports whether, with few successes to go by, it is time to look for one: ever more rarely.
func (t *fairTrial) searchIsDue(now time.Duration) bool {
	p := t.monitor.past
	pause := max(firstSearch, (now-p.openedAt)/2)
	return t.monitor.usual.successes < fewSuccesses && p.failedProbes > 1 && now-max(p.searchedAt, p.openedAt) >= pause
}
