package fleet

import (
	"cmp"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A decision is the last thing that the fleet settled about a breaker. The end of an open period is not one: each
// process sees that on its own clock.
type decision string

const (
	undecided    decision = "none"
	tripped      decision = "trip"
	recovered    decision = "recover"
	reset        decision = "reset"
	forcedOpen   decision = "force-open"
	forcedClosed decision = "force-closed"
)

// A rule is what a decision means.
type rule struct {
	down, forced bool
	command      bool // it overrides whatever was decided before it
}

var rules = map[decision]rule{
	undecided:    {},
	tripped:      {down: true},
	recovered:    {},
	reset:        {command: true},
	forcedOpen:   {down: true, forced: true, command: true},
	forcedClosed: {forced: true, command: true},
}

// holds is true of the decisions that keep a breaker from counting and tripping in the ordinary way.
func (r rule) holds() bool { return r.down || r.forced }

// decisionOf names the decision that brought a breaker to p.
func decisionOf(p hook.Position, cause hook.Cause) decision {
	return decisions[rule{down: p.Down, forced: p.Forced, command: p.Forced || cause == hook.Manual && !p.Down}]
}

var decisions = map[rule]decision{
	rules[tripped]:      tripped,
	rules[recovered]:    recovered,
	rules[reset]:        reset,
	rules[forcedOpen]:   forcedOpen,
	rules[forcedClosed]: forcedClosed,
}

// A proposal is a decision that one process has taken, and the fleet has yet to hear of.
type proposal struct {
	decision  decision
	manual    bool
	at, until time.Time
	outage    hook.Outage

	// These describe a failure.
	failingSince time.Time // if the process had failed before, with no success since
	private      bool      // the process is probably at fault itself
}

// merge returns r with p decided, or r itself if p has been overtaken. informed says that p's author knew of r's
// decision; otherwise their times tell which came first.
func (r record) merge(p *proposal, by string, informed bool, c clock) record {
	at, left := c.toStore(p.at), p.until.Sub(c.local)
	was, command, repeat := r.rule(), rules[p.decision].command, !p.failingSince.IsZero()
	overtaken := func(version int64, t time.Time) bool { return !informed && version > c.toStore(t).UnixMicro() }

	var yield bool
	switch {
	case command:
		yield = overtaken(r.Commanded, p.at)
	case was.forced:
		yield = true
	case p.manual: // Trip only lengthens
		yield = overtaken(r.Commanded, p.at) || left <= r.left(c.store)
	case was.down: // a result says nothing of an open period that its author had not heard of
		yield = overtaken(r.Version, p.at) || !informed && r.left(c.store) > 0
	case p.private || repeat && r.Decision == recovered && overtaken(r.Version, p.failingSince):
		yield = true // it fails where another has succeeded
	default: // only a trip is news, and not one that is long over
		yield = overtaken(r.Version, p.at) || p.until.IsZero() || left < -patience
	}
	if yield {
		return r
	}

	next := record{
		Format: format, Decision: p.decision, Commanded: r.Commanded, Since: at, Manual: p.manual, Repeat: repeat,
		Bare: r.Bare, stamp: stamp{Version: max(r.Version+1, r.Commanded+1, at.UnixMicro()), By: by},
	}
	if command {
		next.Commanded = next.Version
		return next
	}
	next.Outage, next.PeriodMS = r.Outage, r.PeriodMS
	if p.until.IsZero() {
		return next
	}
	next.Until = c.toStore(p.until)
	if rest := r.left(c.store); rest > max(left, 0) {
		next.Until = c.store.Add(rest)
	}
	next.PeriodMS = min(next.Until.Sub(at).Milliseconds()+1, maxPeriodMS)
	if o := p.outage; o.Periods > 0 {
		next.Outage = outage{Began: c.toStore(o.Began), Periods: int32(min(o.Periods, maxCount)), Refused: o.Refused}
	}
	return next
}

// restore returns the stored record r, or known if the store has lost or gone back on a decision that matters.
func (r record) restore(known record) record {
	order := cmp.Or(cmp.Compare(known.Version, r.Version), cmp.Compare(known.By, r.By))
	if r.rule().forced || known.rule().forced {
		// Only a command lifts a force, however much else has been decided in ignorance of it.
		order = cmp.Or(cmp.Compare(known.Commanded, r.Commanded), order)
	}
	if order > 0 && (r.rule().holds() || known.rule().holds()) {
		r = known
	}
	r.Commanded = max(r.Commanded, known.Commanded)
	return r
}
