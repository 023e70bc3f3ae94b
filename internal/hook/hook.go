// Package hook is how package fleet watches and moves a breaker, without the root package exporting the means.
package hook

import "time"

// BreakerOf and GroupOf are set by the root package, which this one cannot import. They take a
// *circuitbreaker.CircuitBreaker and a *circuitbreaker.Group.
var (
	BreakerOf func(breaker any) Breaker
	GroupOf   func(group any) Group
)

// A Position is where a breaker stands.
type Position struct {
	Generation uint64
	State      int    // a circuitbreaker.State
	Reason     string // a circuitbreaker.Reason
	Forced     bool
	RetryAt    time.Time
}

// An Observer watches one breaker. Its methods run on callers' goroutines and must not block.
type Observer interface {
	// Changed runs under the breaker's lock, after each transition and after Trip on an open breaker, for which the
	// generation stays the same. It must not call the breaker.
	Changed(now Position, newGeneration bool)
	// Failed runs after each failure that a closed breaker has counted towards its rules.
	Failed()
	// MayProbe is asked by a half-open breaker for each call. False refuses the call.
	MayProbe() bool
}

// A Breaker is the fleet's handle on one breaker. A move names the generation that it is meant for, and reports
// false if that has ended. Moves have ReasonRemote, and subscribers hear of them on another goroutine.
type Breaker interface {
	// Attach reports false if the breaker has an observer already.
	Attach(Observer) bool
	Detach()
	Position() Position

	// Open starts an open period that ends at until, which may have passed.
	Open(generation uint64, until time.Time) bool
	// Lengthen puts off the end of a running open period, without telling the observer.
	Lengthen(generation uint64, until time.Time) bool
	// Recover closes the breaker as a probe's success does, with RampUp.
	Recover(generation uint64) bool
	Reset(generation uint64) bool
	ForceOpen(generation uint64) bool
	ForceClosed(generation uint64) bool

	// EditStreak replaces the generation's count of failures in a row. edit runs under the counts' lock.
	EditStreak(generation uint64, edit func(streak, successes uint64) uint64) bool
}

// A GroupObserver watches a group's members come and go. Its methods run under the group's lock.
type GroupObserver interface {
	// Added runs before any caller sees the member.
	Added(name string, member Breaker)
	Evicted(name string, member Breaker)
}

// A Group is the fleet's handle on one group.
type Group interface {
	Name() string
	// Attach calls Added for the present members. It reports false if the group has an observer already.
	Attach(GroupObserver) bool
	Detach()
}
