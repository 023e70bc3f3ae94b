// Package hook is how package fleet watches and moves a breaker, without the root package exporting the means.
package hook

import "time"

// BreakerOf and GroupOf are set by the root package, which this one cannot import. They take a
// *circuitbreaker.CircuitBreaker and a *circuitbreaker.Group.
var (
	BreakerOf func(breaker any) Breaker
	GroupOf   func(group any) Group
)

// A Position is where a breaker stands after a change.
type Position struct {
	Generation uint64
	Down       bool // open or half-open
	Forced     bool
	At         time.Time // of the change
	RetryAt    time.Time // zero unless an open period is running
	Outage     Outage

	Successes, Rejected uint64 // of all earlier generations
}

// An Outage is what the length of the next open period depends on.
type Outage struct {
	Began   time.Time
	Periods int
	Refused uint64
}

// A Cause says who made a change.
type Cause int

// The causes.
const (
	Passive Cause = iota // the fleet itself, or the end of an open period
	Results              // a trip rule or a probe
	Manual               // Trip, a force or Reset
)

// Counts are a breaker's results so far.
type Counts struct {
	Successes, Rejected uint64 // over all generations

	Generation                 uint64
	Failures, Streak, InFlight uint64 // of that generation
}

// Terms are the settings that the fleet reads.
type Terms struct {
	DryRun     bool
	ProbeLease time.Duration
}

// An Observer watches one breaker. Its methods run on callers' goroutines and must not block.
type Observer interface {
	// Changed runs under the breaker's lock: on Attach, after each transition, and after Trip on an open breaker.
	// Of the breaker's methods it may call only Terms.
	Changed(Position, Cause)
	// Failed runs after each failure that a closed breaker has counted towards its rules.
	Failed()
	// MayProbe is asked by a half-open breaker for each call. False refuses the call.
	MayProbe() bool
}

// A Breaker is the fleet's handle on one breaker. No method runs users' code: subscribers hear of a move on another
// goroutine. A method that takes a generation does nothing, and reports false, if that has ended.
type Breaker interface {
	// Attach reports false if the breaker has an observer already.
	Attach(Observer) bool
	Detach()
	Terms() Terms
	Counts() Counts

	// Open starts an open period that ends at until, which may have passed.
	Open(generation uint64, until time.Time) bool
	// Lengthen puts off the end of a running open period.
	Lengthen(generation uint64, until time.Time) bool
	// Recover closes the breaker as a probe's success does, with RampUp.
	Recover(generation uint64) bool
	Reset(generation uint64) bool
	ForceOpen(generation uint64) bool
	ForceClosed(generation uint64) bool

	// JoinOutage makes the next open period one of o. If the breaker is closed, that holds for a trip before over.
	JoinOutage(o Outage, over time.Time)
	// SetStreak replaces the count of failures in a row, unless there has been a result since seen.
	SetStreak(seen Counts, streak uint64)
	// JudgeStreak trips the breaker, by its own Results, if its settings allow no streak so long.
	JudgeStreak(generation, streak uint64)
	// Conclude ends a half-open generation by the Results that it has so far, if any. A tie opens the breaker.
	Conclude(generation uint64)
}

// A GroupObserver watches a group's members come and go. Its methods run under the group's lock.
type GroupObserver interface {
	// Added runs before any caller sees the member.
	Added(name string, member Breaker)
	Evicted(name string, member Breaker)
}

// A Group is the fleet's handle on one group.
type Group interface {
	// Attach calls Added for the present members. It reports false if the group has an observer already.
	Attach(GroupObserver) bool
	Detach()

	// Prefix is what comes before the key in a member's name.
	Prefix() string
	// Room is how many members can be added without evicting one.
	Room() int
	Add(key string)
}
