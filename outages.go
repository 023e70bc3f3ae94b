package circuitbreaker

import (
	"slices"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/outage"
	"github.com/circuitbreaker/circuitbreaker/internal/timer"
)

// An Outage is a spell in which a breaker was open, half-open or limiting calls.
//
// It ends when the breaker is closed and has no limit. If trouble returns within a minute, the same outage goes on,
// and from then on it ends only when the breaker has been well for a minute, or is reset. A Trip or a ForceOpen of a
// breaker that is well begins an outage of its own.
type Outage struct {
	Began, Ended time.Time // Ended is zero while it lasts
	Recovered    time.Time // since when the breaker has been well, if the outage lasts only because it has relapsed before

	Rule     Rule    // what began it
	Cause    error   // the failure that began it, if one did
	Evidence string  // the figures that the decision rested on, unless it was a command. It holds no error's text
	Latest   Finding // the same three, of the latest decision to refuse calls

	Refused, Probes, Trips uint64
}

// A Finding is why a breaker has decided to refuse calls. Its fields are as in [Outage].
type Finding struct {
	Rule     Rule
	Cause    error
	Evidence string
}

// Rule says what made a breaker refuse calls.
type Rule string

// The rules. The first three need no settings.
const (
	RuleFailures            Rule = "failures" // calls were failing, and successes had stopped
	RuleSilence             Rule = "silence"  // calls were waiting, and none was answered
	RuleOverload            Rule = "overload" // calls were queueing, so the breaker limited them
	RuleConsecutiveFailures Rule = "consecutive-failures"
	RuleFailureRate         Rule = "failure-rate"
	RuleReadyToTrip         Rule = "ready-to-trip"
	RuleProbeFailed         Rule = "probe-failed" // it begins no outage, and is seen in Latest
	RuleManual              Rule = "manual"       // Trip
	RuleHealthCheck         Rule = "health-check" // TripWithCause
	RuleForced              Rule = "forced"       // ForceOpen
	RuleRemote              Rule = "remote"       // another process of the fleet
)

// Outage returns the outage that is going on, if there is one.
func (cb *CircuitBreaker) Outage() (Outage, bool) {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	o, lasts := cb.past.outages.Present(time.Now(), cb.outageTotals())
	if !lasts {
		return Outage{}, false
	}
	return outageOf(o), true
}

// Outages returns the last 16 outages that have ended, and then the one that is going on, oldest first.
func (cb *CircuitBreaker) Outages() (all []Outage) {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	for _, o := range cb.past.outages.All(time.Now(), cb.outageTotals()) {
		all = append(all, outageOf(o))
	}
	return all
}

// RecentFailureRate returns the share of failures among the results of the last five to ten seconds, or 0 if there are
// none. While failures or silence hold the breaker open or half-open there are hardly any results, and it returns the
// share of the calls that last opened it which had failed or gone unanswered.
func (cb *CircuitBreaker) RecentFailureRate() float64 {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	d := cb.state().describe()
	if d.opened.Calls > 0 {
		return float64(d.opened.Failed) / float64(d.opened.Calls)
	}
	recent := cb.recentCalls()
	return Counts{Successes: recent.Successes, Failures: recent.Failures}.FailureRate()
}

func outageOf(o outage.Outage) Outage {
	return Outage{
		Began: o.Began, Ended: o.Ended, Recovered: o.Recovered,
		Rule: Rule(o.First.Rule), Cause: o.First.Cause, Evidence: o.First.Evidence,
		Latest:  Finding{Rule(o.Latest.Rule), o.Latest.Cause, o.Latest.Evidence},
		Refused: o.Refused, Probes: o.Probes, Trips: o.Trips,
	}
}

func (f finding) forRecord() outage.Finding {
	return outage.Finding{Rule: string(f.rule), Cause: f.err, Evidence: f.Evidence}
}

// noteLimit records and logs the beginning or the end of a limit, if the monitor has just decided on one.
func (cb *CircuitBreaker) noteLimit() {
	if cb.limited.Load() == (cb.health.Limit() > 0) {
		return
	}
	cb.mu.Lock()
	cb.recordLimit()
	cb.armTicker()
	cb.mu.Unlock()
	cb.deliver()
}

// keepTicking comes before a call is counted that has not read the clock, or that the log or a limit may depend on.
func (cb *CircuitBreaker) keepTicking() {
	if !cb.ticking.Load() {
		cb.startTicking()
	}
}

// keepTime is keepTicking for a closed state's result. The time that a good call has read will do instead, if all calls
// read it. So a healthy breaker with few calls needs no timer.
func (cb *CircuitBreaker) keepTime(c health.Call, outcome Outcome) {
	switch {
	case cb.ticking.Load():
	case outcome == Failure || !c.Timed() || cb.health.Untimed() > 0:
		cb.startTicking()
	case c.Ended >= cb.recent.Due():
		cb.mu.Lock()
		defer cb.mu.Unlock()
		cb.recent.Advance(c.Ended, cb.totalCalls())
	}
}

func (cb *CircuitBreaker) startTicking() {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	cb.armTicker()
}

// tick does what depends on time alone, so that no figure and no decision depends on when somebody looks. The ticks
// stop once the breaker is idle.
func (cb *CircuitBreaker) tick() {
	defer cb.deliver()
	cb.mu.Lock()
	defer cb.mu.Unlock()
	if cb.ticker == nil {
		return // it was stopped while this tick waited for the lock
	}
	cb.ticker = nil // ticking stays set meanwhile, or calls would queue for the lock

	totals := cb.totalCalls()
	cb.watchFailures(cb.recent.Latest(totals))
	cb.recent.Advance(cb.now(), totals)
	recent := cb.recentCalls()
	again := cb.state().onTick(recent)
	cb.recordLimit()
	cb.log(cb.past.outages.Settle(time.Now(), false)...)
	cb.log(cb.past.outages.Remind(time.Now(), cb.outageTotals())...)
	if again || recent != (Recent{}) || cb.past.outages.Watching() || cb.past.failing.Watching() {
		cb.armTicker()
	} else {
		cb.ticking.Store(false)
	}
}

// The rest of this file runs under the breaker's lock.

func (cb *CircuitBreaker) armTicker() {
	if cb.ticker != nil {
		return
	}
	now := cb.now()
	cb.recent.Advance(now, cb.totalCalls())
	cb.ticker = timer.After(cb.recent.Due()-now, cb.tick)
	cb.ticking.Store(true)
}

func (cb *CircuitBreaker) stopTicker() {
	if cb.ticker != nil {
		cb.ticker.Stop()
		cb.ticker = nil
		cb.ticking.Store(false)
	}
}

func (cb *CircuitBreaker) totalCalls() outage.Calls {
	total := cb.totals.plus(cb.state().getCounts())
	return outage.Calls{Successes: total.Successes, Failures: total.Failures, Rejected: total.Rejected}
}

func (cb *CircuitBreaker) recentCalls() Recent {
	return Recent(cb.recent.Of(cb.now(), cb.totalCalls()))
}

func (cb *CircuitBreaker) outageTotals() outage.Totals {
	return outage.Totals{Refused: cb.totalCalls().Rejected, Probes: cb.probes, Trips: cb.past.backoff.Trips}
}

// An update is what a new generation, or a limit that has begun or ended, means for the outage and the log.
type update struct {
	description // of the current state
	change      outage.Change
	settled     []outage.Line // the end of the outage before, if the log has yet to hear of it
	limit       []outage.Line
}

// updateOutage brings the record up to date with the current state. before are the totals before that began, and entered
// says whether that was just now.
func (cb *CircuitBreaker) updateOutage(now time.Time, before outage.Totals, entered bool) (u update) {
	cb.ownPast()
	record := &cb.past.outages

	// Calls move the limit without the breaker's lock. It is read once, and the state describes it as it was then.
	limit := cb.health.Limit()
	wasLimited := cb.limited.Swap(limit > 0)
	u.description = cb.state().describe()

	commanded := u.rule == RuleManual || u.rule == RuleForced
	u.settled = record.Settle(now, commanded)
	if u.troubled {
		u.change = record.Trouble(now, outage.Trouble{Finding: u.forRecord(), Down: u.down, Commanded: commanded}, before)
		cb.past.failing = outage.Failing{} // the outage tells the rest
	} else {
		u.change = record.Calm(now, before, entered && u.afterReset)
	}
	if wasLimited != (limit > 0) {
		u.limit = []outage.Line{record.NoteLimit(limit, cb.health.LimitEvidence())}
	}
	return u
}

// noteFinding takes a new reason to refuse calls, within an open period.
func (cb *CircuitBreaker) noteFinding(f finding) { cb.past.outages.Find(f.forRecord()) }

// recordLimit brings the outage and the log up to date with a limit that has begun or ended within a generation.
func (cb *CircuitBreaker) recordLimit() {
	if cb.limited.Load() == (cb.health.Limit() > 0) {
		return
	}
	u := cb.updateOutage(time.Now(), cb.outageTotals(), false)
	lines := slices.Concat(u.settled, u.limit)
	if u.change == outage.Ended {
		lines = append(lines, cb.past.outages.RecoveryLine())
	}
	cb.log(lines...)
}

// watchFailures takes the calls of one tick, for the log.
func (cb *CircuitBreaker) watchFailures(latest outage.Calls) {
	d := cb.state().describe()
	latest = d.ownPart(latest)
	worthWatching := latest.Failures > 0 && cb.settings.Load().Logger != nil || cb.past.failing.Watching()
	if !worthWatching || d.troubled || cb.past.outages.Watching() {
		return
	}
	cb.ownPast()
	cb.log(cb.past.failing.Tick(latest, func(c outage.Calls) string { return cb.whyClosed(d, c) })...)
}

// whyClosed returns why a breaker that d describes lets calls run although many of them fail, or "" if that is not so.
func (cb *CircuitBreaker) whyClosed(d description, calls outage.Calls) string {
	switch {
	case d.troubled || !calls.Failing():
		return ""
	case d.force != notForced:
		return "it is forced to"
	case cb.settings.Load().hasTripRule():
		return "no trip rule is met"
	case calls.Successes == 0:
		return "that is too few to go by"
	}
	return "the others are still served"
}

// ownPart returns those of the latest results that are the generation's own. Earlier failures have had their outage.
func (d description) ownPart(latest outage.Calls) outage.Calls {
	return outage.Calls{Successes: min(latest.Successes, d.Counts.Successes), Failures: min(latest.Failures, d.Counts.Failures)}
}
