// Package hook is how package fleet watches and moves a breaker, without the root package exporting the means.
package hook

import "time"

// BreakerOf and GroupOf are set by the root package, which this one cannot import. They take a
// *circuitbreaker.CircuitBreaker and a *circuitbreaker.Group.
var (
	BreakerOf func(breaker any) Breaker
	GroupOf   func(group any) Group
)

// A Breaker is the fleet's handle on one breaker. Subscribers hear of its moves on another goroutine. A method that
// takes a generation does nothing, and reports false, if that has ended.
type Breaker interface {
	// Attach reports false if the breaker has an observer already.
	Attach(Observer) bool
	Detach()
	Read() Status
	Move(generation uint64, to Target) bool
	// JudgeStreak has the breaker's own rules judge a number of failures in a row, as if all had been its own. It
	// reports whether that opened the breaker.
	JudgeStreak(generation, failures uint64) bool
}

// An Observer watches one breaker. Its methods run on callers' goroutines, and must neither block nor call the breaker.
type Observer interface {
	// Changed runs under the breaker's lock: on Attach, after each transition, and after a command that needed none.
	// Since is then the time of the change.
	Changed(Status, Cause)
	// Failed runs after each failure that a closed breaker has counted towards its rules.
	Failed()
	// Probing runs when a half-open breaker admits a call.
	Probing()
	// Detached runs once, after Detach or when a shared group evicts the breaker.
	Detached()
}

// A Position is what the breakers of a fleet have in common. The zero value is closed.
type Position struct {
	Down   bool // open or half-open
	Forced bool
}

// A Status is a breaker at one moment.
type Status struct {
	Position
	Generation uint64
	Since      time.Time // the start of the generation
	RetryAt    time.Time // zero unless an open period is running
	Streak     uint64    // failures in a row in the generation
	Outage     Outage

	Successes, Failures, Rejected, InFlight uint64 // over all generations

	DryRun     bool
	ProbeLease time.Duration // zero unless it is half-open
}

// An Outage is what the length of the next open period depends on.
type Outage struct {
	Began   time.Time
	Periods int
	Refused uint64

	// These are set for one that has ended. A trip within LastPeriod of its end continues it.
	Ended      time.Time
	LastPeriod time.Duration
}

// A Cause says what made a change.
type Cause int

// The causes.
const (
	Passive     Cause = iota // the fleet itself, or the end of an open period
	Results                  // a trip rule or a probe
	HealthCheck              // TripWithCause
	Command                  // Trip, a force or Reset
)

// A Target is where to move a breaker.
type Target struct {
	Position
	// Until ends the open period. If it has passed, the breaker becomes half-open.
	Until time.Time
	// Outage, if it has any periods, is the one that the open period belongs to. If it has ended, a closed breaker only
	// takes note of it, and does not move.
	Outage Outage
	// Recovered closes the breaker as a probe's success does, and not as Reset does.
	Recovered bool
}

// A Group is the fleet's handle on one group.
type Group interface {
	// Attach calls added for each member, present or future, under the group's lock. That may move the member only if
	// it is fresh, which means that no caller has seen it yet. Attach reports false if the group is attached already.
	Attach(added func(name string, member Breaker, fresh bool)) bool
	Detach()
	// HasEvicted reports whether the group has ever evicted a member, so that there may be no end to its keys.
	HasEvicted() bool
}
