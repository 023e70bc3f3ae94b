package fleet

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A decision is the last thing that happened to a shared breaker. It is either a command, which binds every process,
// or the result of calls, which only advises them. A trip can be either, and the record's Manual tells which.
type decision string

const (
	undecided    decision = "none"
	tripped      decision = "trip"
	recovered    decision = "recover"
	reset        decision = "reset"
	forcedOpen   decision = "force-open"
	forcedClosed decision = "force-closed"
)

// positions has where each decision leaves a breaker.
var positions = map[decision]hook.Position{
	undecided: {}, recovered: {}, reset: {},
	tripped:      {Down: true},
	forcedOpen:   {Down: true, Forced: true},
	forcedClosed: {Forced: true},
}

// commands has the command that leaves a breaker in each position.
var commands = map[hook.Position]decision{
	positions[reset]: reset, positions[tripped]: tripped, positions[forcedOpen]: forcedOpen, positions[forcedClosed]: forcedClosed,
}

// decide returns the record that follows r when a process takes the decision d. Only a trip has a period of its own.
func (r record) decide(d decision, by string, at time.Time, period time.Duration) record {
	next := record{
		Format: format, Decision: d, Since: at, Commanded: r.Commanded, RetentionMS: r.RetentionMS, Outage: r.Outage,
		stamp: stamp{Version: max(r.Version+1, r.Commanded+1, at.UnixMicro()), By: by},
	}
	if d == tripped {
		next.Until = at.Add(period)
		next.PeriodMS = min(max(period.Milliseconds(), 0)+1, maxPeriodMS)
	}
	return next
}

// recover is decide for a recovery. It keeps the period's length, since a trip within that time continues the outage.
func (r record) recover(by string, at time.Time) record {
	next := r.decide(recovered, by, at, 0)
	next.PeriodMS = r.PeriodMS
	return next
}

// command is decide for a command.
func (r record) command(d decision, by string, at time.Time, period time.Duration) record {
	next := r.decide(d, by, at, period)
	next.Manual = true
	if d != tripped {
		next.Commanded, next.Outage = next.Version, outage{}
	}
	return next
}

// merge returns whichever of the stored record r and another should stand. All processes choose alike, so this one
// rule puts back what the store has lost and orders commands that arrive late.
func (r record) merge(other record, now time.Time) record {
	winner, loser := r, other
	if r.stamp != other.stamp && other.outranks(r, now) {
		winner, loser = other, r
	}
	if winner.Version < loser.Version {
		// Versions only grow. A Trip that a longer one absorbs is still the later command.
		winner.Version = loser.Version + 1
		if winner.Decision == tripped && loser.binds(now) && !loser.overruled(winner) {
			winner.Since = later(winner.Since, loser.Since)
		}
	}
	winner.Commanded = max(r.Commanded, other.Commanded)
	return winner
}

// outranks puts first a record that overrules the other, then a force, then the longer Trip, and then the later one.
func (r record) outranks(other record, now time.Time) bool {
	if r.overruled(other) || other.overruled(r) {
		return r.Commanded > other.Commanded
	}
	return cmp.Or(
		cmp.Compare(r.bindsFor(now), other.bindsFor(now)), cmp.Compare(r.Version, other.Version), cmp.Compare(r.By, other.By),
	) > 0
}

// overruled reports whether other knows of a force or Reset that came after r.
func (r record) overruled(other record) bool {
	return r.Commanded < other.Commanded && r.Since.UnixMicro() <= other.Commanded
}

func (r record) forced() bool { return positions[r.Decision].Forced }

// bindsFor returns how much longer a command holds every breaker where it is.
func (r record) bindsFor(now time.Time) time.Duration {
	switch {
	case r.forced():
		return math.MaxInt64
	case r.Manual:
		return r.left(now)
	}
	return 0
}

func (r record) binds(now time.Time) bool { return r.bindsFor(now) > 0 }

// matters reports whether r is worth putting back. A Reset is, because some process may have missed it.
func (r record) matters(now time.Time) bool {
	return r.forced() || r.left(now) > 0 || r.Commanded > 0 && now.Sub(time.UnixMicro(r.Commanded)) < r.retention()
}

// rebase brings a decision from the future to the present, once the store's clock has gone back.
func (r record) rebase(c clock) record {
	if r.Since.Sub(c.store) > 2*(clockSlack+c.lag) {
		r.Until = c.store.Add(r.left(c.store))
		r.Since = c.store
		r.Version++
	}
	return r
}

func later(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
