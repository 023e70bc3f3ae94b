package circuitbreaker

import "time"

// Counts tells how calls fared. Every call is counted once: as Rejected, or as one of Requests and, when it ends,
// as one of Successes, Failures and Ignored.
type Counts struct {
	Requests, Successes, Failures, Ignored uint64 // admitted, and how they ended
	Rejected                               uint64
	// The present streak. Ignored and refused calls neither break nor extend it.
	ConsecutiveSuccesses, ConsecutiveFailures uint64
}

// InFlight returns the number of admitted calls that have no outcome in c.
func (c Counts) InFlight() uint64 {
	return c.Requests - min(c.Requests, c.Successes+c.Failures+c.Ignored)
}

// FailureRate returns Failures / (Successes + Failures), or 0 if there are neither.
func (c Counts) FailureRate() float64 {
	if c.Failures == 0 {
		return 0
	}
	return float64(c.Failures) / float64(c.Successes+c.Failures)
}

// plus returns the sum of the counters. Streaks do not add up, and are left zero.
func (c Counts) plus(d Counts) Counts {
	return Counts{
		Requests:  c.Requests + d.Requests,
		Successes: c.Successes + d.Successes,
		Failures:  c.Failures + d.Failures,
		Ignored:   c.Ignored + d.Ignored,
		Rejected:  c.Rejected + d.Rejected,
	}
}

// Reason says why a generation began.
type Reason string

// The reasons.
const (
	ReasonNew         Reason = "new"          // the breaker was made
	ReasonTripped     Reason = "tripped"      // a trip rule was met
	ReasonTimeout     Reason = "timeout"      // the open period ended
	ReasonProbeFailed Reason = "probe-failed" // ProbeFailures was reached
	ReasonRecovered   Reason = "recovered"    // ProbeSuccesses was reached
	ReasonManual      Reason = "manual"       // Trip, ForceOpen, ForceClosed or Reset
	ReasonRemote      Reason = "remote"       // another process of the fleet moved the breaker
)

// A Generation is one spell in one state. Its counts freeze when it ends; a later result goes to
// [Snapshot.Totals] only.
type Generation struct {
	Number     uint64 // from 1, with no gaps
	State      State
	Reason     Reason    // why it began
	Start, End time.Time // End is zero while it lasts
	Counts     Counts
}

// A Snapshot is a breaker at one moment.
type Snapshot struct {
	Name       string
	Generation Generation // the current one
	Forced     bool       // by ForceOpen or ForceClosed
	DryRun     bool
	RetryAt    time.Time // when the open period ends; zero if none is running
	Totals     Counts    // since New. They never go down, so the two streaks are left zero
	Trips      uint64    // times it went from closed to open
	Limit      int       // how many calls may wait for an overloaded upstream at once; 0 if there is no such limit
	Usual      Usual
	Recent     Recent
	// WhyClosed says why the breaker lets calls run although a quarter or more of the recent ones have failed, such as
	// "the others are still served". Otherwise it is empty.
	WhyClosed string
}

// Usual is what a breaker has learned of its upstream. Both fields are zero while too little is known: before twenty
// successes over a second, and after a minute with none while it is closed.
type Usual struct {
	Rate    float64       // successes a second
	Latency time.Duration // the mean, of the latest successes
}

// Recent counts the calls that have ended or been refused in the last five to ten seconds, in any generation.
type Recent struct {
	Successes, Failures, Rejected uint64
}
