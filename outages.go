package circuitbreaker

import (
	"time"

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

// keepTime will do for a success that has read the clock. So a healthy breaker with few calls needs no timer.
func (cb *CircuitBreaker) keepTime(now time.Duration) {
	if now < cb.recent.Due() || cb.ticking.Load() {
		return
	}
	cb.mu.Lock()
	defer cb.mu.Unlock()
	cb.recent.Advance(now, cb.totalCalls())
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
	cb.stopTicker()

	cb.logFailing(cb.recent.Of(cb.recent.Due()-1, cb.totalCalls()))
	cb.recent.Advance(cb.now(), cb.totalCalls())
	recent := cb.recentCalls()
	again := cb.state().onTick(recent)
	cb.recordLimit()
	cb.log(cb.past.outages.Tick(time.Now(), cb.outageTotals())...)
	if again || cb.past.outages.Watching() || cb.failing || recent != (Recent{}) {
		cb.armTicker()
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
	return outage.Totals{Refused: cb.totalCalls().Rejected, Probes: cb.probes.Load(), Trips: cb.past.backoff.Trips}
}

// updateOutage brings the record up to date with d, the current state. before are the totals before that began.
func (cb *CircuitBreaker) updateOutage(now time.Time, d description, before outage.Totals) outage.Change {
	cb.ownPast()
	if !d.troubled {
		return cb.past.outages.Calm(now, before, d.afterReset)
	}
	cb.failing = false // the outage tells the rest
	commanded := d.rule == RuleManual || d.rule == RuleForced
	change := cb.past.outages.Trouble(now, d.forRecord(), commanded, before)
	if d.rule != "" {
		cb.past.outages.Find(d.forRecord())
	}
	return change
}

// recordLimit brings the outage and the log up to date with a limit that has begun or ended within a generation.
func (cb *CircuitBreaker) recordLimit() {
	if cb.limited.Load() == (cb.health.Limit() > 0) {
		return
	}
	d := cb.state().describe()
	d.afterReset = false // that ended the outages before this generation, not those within it
	change := cb.updateOutage(time.Now(), d, cb.outageTotals())
	cb.log(cb.limitLines()...)
	if change == outage.Ended {
		cb.log(cb.past.outages.RecoveryLine())
	}
}

// limitLines tells of a limit that has begun or ended since it last ran.
func (cb *CircuitBreaker) limitLines() []outage.Line {
	limit := cb.health.Limit()
	if cb.limited.Load() == (limit > 0) {
		return nil
	}
	cb.limited.Store(limit > 0)
	return []outage.Line{cb.past.outages.NoteLimit(limit, cb.health.LimitEvidence())}
}

// logFailing tells when many calls begin to fail with no outage to show for it, and when they stop.
func (cb *CircuitBreaker) logFailing(recent outage.Calls) {
	d := cb.state().describe()
	// Failures from before this generation have had their outage.
	recent.Failures = min(recent.Failures, d.Counts.Failures)
	if d.troubled || cb.past.outages.Watching() || recent.Failing(cb.failing) == cb.failing {
		return
	}
	cb.failing = !cb.failing
	switch {
	case !cb.failing:
		cb.log(recent.WellLine())
	case d.force != notForced:
		cb.log(recent.FailingLine("it is forced to"))
	case cb.settings.Load().hasTripRule():
		cb.log(recent.FailingLine("no trip rule is met"))
	case recent.Successes == 0:
		cb.log(recent.FailingLine("that is too few to go by"))
	default:
		cb.log(recent.FailingLine("the others are still served"))
	}
}
