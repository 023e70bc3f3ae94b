package circuitbreaker

import (
	"context"
	"log/slog"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/notify"
	"github.com/circuitbreaker/circuitbreaker/internal/outage"
)

// An Outage is a spell in which a breaker was open, half-open or limiting calls.
//
// It ends when the breaker is closed and has no limit. If trouble returns within a minute, the same outage goes on,
// and from then on it ends only when the breaker has been well for a minute, or is reset.
type Outage struct {
	Began, Ended           time.Time // Ended is zero while it lasts
	Rule                   Rule      // what began it
	Cause                  error     // the failure that began it, if one did
	Refused, Probes, Trips uint64
}

// Rule says what began an outage.
type Rule string

// The rules. The first three need no settings.
const (
	RuleFailures            Rule = "failures" // calls were failing, and successes had stopped
	RuleSilence             Rule = "silence"  // calls were waiting, and none was answered
	RuleOverload            Rule = "overload" // calls were queueing, so the breaker limited them
	RuleConsecutiveFailures Rule = "consecutive-failures"
	RuleFailureRate         Rule = "failure-rate"
	RuleReadyToTrip         Rule = "ready-to-trip"
	RuleManual              Rule = "manual"       // Trip
	RuleHealthCheck         Rule = "health-check" // TripWithCause
	RuleForced              Rule = "forced"       // ForceOpen
	RuleRemote              Rule = "remote"       // another process of the fleet
)

// Outage returns the outage that is going on, if there is one.
func (cb *CircuitBreaker) Outage() (Outage, bool) {
	cb.refreshLimit()
	cb.mu.Lock()
	defer cb.mu.Unlock()
	if cb.outages == nil {
		return Outage{}, false
	}
	if o, lasts := cb.outages.Present(time.Now(), cb.outageTotals()); lasts {
		return outageOf(o), true
	}
	return Outage{}, false
}

// Outages returns the last 16 outages that have ended, and then the one that is going on, oldest first.
func (cb *CircuitBreaker) Outages() (all []Outage) {
	cb.refreshLimit()
	cb.mu.Lock()
	defer cb.mu.Unlock()
	if cb.outages != nil {
		for _, o := range cb.outages.All(time.Now(), cb.outageTotals()) {
			all = append(all, outageOf(o))
		}
	}
	return all
}

// RecentFailureRate returns the share of failures among the results of about the last ten seconds, across
// generations, or 0 if there are none.
func (cb *CircuitBreaker) RecentFailureRate() float64 { return cb.health.FailureRate(cb.now()) }

func outageOf(o outage.Outage) Outage {
	return Outage{Began: o.Began, Ended: o.Ended, Rule: Rule(o.Rule), Cause: o.Cause, Refused: o.Refused, Probes: o.Probes, Trips: o.Trips}
}

func (cb *CircuitBreaker) outageTotals() outage.Totals {
	return outage.Totals{Refused: cb.totals.Rejected + cb.state().getCounts().Rejected, Probes: cb.probes.Load(), Trips: cb.backoff.Trips}
}

// updateOutage brings the record up to date with d, the current state. before are the totals before that began. The
// caller holds the breaker's lock.
func (cb *CircuitBreaker) updateOutage(now time.Time, d description, before outage.Totals) outage.Change {
	if d.troubled {
		if cb.outages == nil {
			cb.outages = new(outage.Record)
		}
		return cb.outages.Trouble(now, string(d.rule), d.err, before)
	}
	if cb.outages == nil {
		return outage.Unchanged
	}
	change := cb.outages.Calm(now, before, d.afterReset)
	if change == outage.Calmed && cb.settings.Load().Logger != nil {
		cb.outages.WhenSettled(cb.logSettled)
	}
	return change
}

// refreshLimit keeps a reader from seeing a limit that only the want of calls has kept in place.
func (cb *CircuitBreaker) refreshLimit() {
	if cb.health.Limit() > 0 {
		cb.health.LiftIdleLimit(cb.now())
	}
	cb.noteLimit()
}

// noteLimit records and logs the beginning or the end of a limit, if the monitor has just decided on one.
func (cb *CircuitBreaker) noteLimit() {
	if cb.limited.Load() == (cb.health.Limit() > 0) {
		return
	}
	cb.log(func() []logLine {
		d := cb.state().describe()
		d.afterReset = false // that ended the outages before this generation, not those within it
		change := cb.updateOutage(time.Now(), d, cb.outageTotals())
		lines := cb.limitLines()
		if change == outage.Ended {
			lines = append(lines, cb.recoveryLine())
		}
		return lines
	})
}

func (cb *CircuitBreaker) logSettled() {
	cb.log(func() []logLine {
		if !cb.outages.Settled(time.Now()) {
			return nil
		}
		return []logLine{cb.recoveryLine()}
	})
}

// A logLine is made under the breaker's lock, and written afterwards, in order with the transitions.
type logLine struct {
	level   slog.Level
	message string
	attrs   []slog.Attr
}

// log runs lines under the breaker's lock, and then writes what that returned.
func (cb *CircuitBreaker) log(lines func() []logLine) {
	queue := &cb.needSubscribers().queue
	cb.mu.Lock()
	if e := (&event{cb: cb, settings: cb.settings.Load(), lines: lines()}); e.settings.Logger != nil {
		queue.Push(e, []*notify.Listener[*event]{logListener})
	}
	cb.mu.Unlock()
	queue.Deliver()
}

var logListener = &notify.Listener[*event]{Hear: func(e *event) {
	defer e.cb.recoverHook(&Settings{}, "log handler")
	for _, line := range e.lines {
		attrs := append([]slog.Attr{slog.String("breaker", e.cb.name)}, line.attrs...)
		if e.settings.DryRun {
			attrs = append(attrs, slog.Bool("dry_run", true))
		}
		e.settings.Logger.LogAttrs(context.Background(), line.level, line.message, attrs...)
	}
}}

// transitionLine tells an outage's start, its first relapse and its end. All between is at the debug level, apart
// from an operator's commands.
func (cb *CircuitBreaker) transitionLine(t Transition, change outage.Change) logLine {
	line := logLine{level: slog.LevelDebug, message: "circuit breaker is " + t.To.String()}
	switch {
	case change == outage.Began:
		line.level, line.message = slog.LevelWarn, "circuit breaker opened"
	case change == outage.Relapsed:
		line.level, line.message = slog.LevelWarn, "circuit breaker opened again"
	case change == outage.Ended:
		line = cb.recoveryLine()
	case t.Forced || t.Reason == ReasonManual && t.Err == nil:
		line.level = slog.LevelInfo
	}
	line.attrs = append([]slog.Attr{slog.String("reason", string(t.Reason))}, line.attrs...)
	if t.Err != nil {
		line.attrs = append(line.attrs, slog.Any("cause", t.Err))
	}
	if !t.RetryAt.IsZero() {
		line.attrs = append(line.attrs, slog.Duration("period", t.RetryAt.Sub(t.Ended.End).Round(time.Millisecond)))
	}
	if t.Forced {
		line.attrs = append(line.attrs, slog.Bool("forced", true))
	}
	return line
}

func (cb *CircuitBreaker) recoveryLine() logLine {
	o, _ := cb.outages.Present(time.Now(), cb.outageTotals())
	attrs := []slog.Attr{slog.Duration("after", o.Ended.Sub(o.Began)), slog.Uint64("refused", o.Refused)}
	if o.Trips > 1 {
		attrs = append(attrs, slog.Uint64("trips", o.Trips))
	}
	return logLine{slog.LevelInfo, "circuit breaker recovered", attrs}
}

// limitLines tells of a limit that has begun or ended since it last ran. After an outage's first two, and the
// end of the first, that is at the debug level.
func (cb *CircuitBreaker) limitLines() []logLine {
	limit := cb.health.Limit()
	if cb.outages == nil || cb.limited.Swap(limit > 0) == (limit > 0) {
		return nil
	}
	line := logLine{level: slog.LevelInfo, message: "circuit breaker lifted its limit"}
	if limit > 0 {
		line = logLine{slog.LevelWarn, "circuit breaker is limiting calls", []slog.Attr{slog.Int("limit", limit)}}
		cb.outages.Limits++
	}
	if cb.outages.Limits > 2 || cb.outages.Limits == 2 && limit == 0 {
		line.level = slog.LevelDebug
	}
	return []logLine{line}
}
