package circuitbreaker

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/health"
	"github.com/circuitbreaker/circuitbreaker/internal/outage"
	"github.com/circuitbreaker/circuitbreaker/internal/tally"
)

// Settings configure a breaker. The zero value is a good one.
//
// ConsecutiveFailures, FailureRate and ReadyToTrip are the trip rules. They are checked after each failure, and
// any that is set can open the breaker. With none set the breaker learns what is usual, opens when successes stop or
// calls get no answer, and limits the calls to an overloaded upstream. Until it has seen 20 successes within about a
// minute, six failures in a row open it.
//
// MaxProbes, ProbeSuccesses and ProbeFailures fix the trial. With none set, one probe decides unless it may have been
// unfair, and then a few more get their chance.
type Settings struct {
	// Name identifies the breaker in errors, logs, metrics and a fleet.
	Name string

	// ConsecutiveFailures opens the breaker after this many failures in a row.
	ConsecutiveFailures int
	// FailureRate, in (0, 1], opens it when failures / (successes + failures) in the window reaches this. MinCalls
	// failures in a row open it too, since slow failures might never fill the window.
	FailureRate float64
	// MinCalls is how many results the window must hold before FailureRate applies. Default: 20, or WindowCalls if
	// that is smaller.
	MinCalls int
	// Window is how long a result stays in the sliding window. Default: 10 s.
	Window time.Duration
	// WindowCalls makes the window the last N results, in place of Window. At most 1,000,000.
	WindowCalls int
	// ReadyToTrip is your own rule. Where FailureRate, Window or WindowCalls is set it sees the window: its
	// Successes and Failures, their sum as Requests, and the whole streak. Otherwise it sees the generation's counts.
	// It may be called concurrently.
	ReadyToTrip func(Counts) bool

	// OpenTimeout is how long the breaker stays open. Unset, the period adapts to the outage and the traffic: about
	// 200 ms at first, and always between 100 ms and 30 s.
	OpenTimeout time.Duration
	// MaxOpenTimeout makes the period double, with jitter, from OpenTimeout up to this.
	MaxOpenTimeout time.Duration

	// MaxProbes is how many probes may be in flight while half-open. Default: 1.
	MaxProbes int
	// ProbeSuccesses is how many probes must succeed to close the breaker. Default: 1.
	ProbeSuccesses int
	// ProbeFailures is how many probes must fail to open it again. Default: 1.
	ProbeFailures int
	// ProbeLease is how long a probe may hold its slot. Its result still counts after that. Default: ten times the
	// usual latency, from 2 s to 10 s.
	ProbeLease time.Duration
	// RampUp is the time after a recovery over which the share of calls admitted grows from a tenth to all.
	// Default: off.
	RampUp time.Duration

	// Classify judges a non-nil error. It is not asked about cancelled calls or errors that say how they count (see
	// [OutcomeOf]), and may be called concurrently. Default: every error is a Failure.
	Classify func(error) Outcome
	// SlowCall makes a failure of any call that takes longer than this to answer. Default: off.
	SlowCall time.Duration
	// CallTimeout is the deadline of each call's context. A call that reaches it is a failure at that moment, even
	// if it never returns. Default: off.
	CallTimeout time.Duration
	// MaxConcurrent limits the calls in flight. Probes may exceed it by MaxProbes. Default: unlimited.
	MaxConcurrent int
	// DryRun decides and counts as usual, but runs every call and cancels none. A call that would have been refused
	// counts as Rejected only. ForceOpen still refuses.
	DryRun bool

	// Logger gets a warning when the breaker opens, a line when it recovers, and the probes between at debug level.
	// Default: none. Panics in hooks are logged here, or else to [slog.Default].
	Logger *slog.Logger
}

const (
	defaultMinCalls = 20
	defaultWindow   = 10 * time.Second
	maxWindowCalls  = 1_000_000
)

func (s *Settings) maxProbes() int      { return cmp.Or(s.MaxProbes, 1) }
func (s *Settings) probeSuccesses() int { return cmp.Or(s.ProbeSuccesses, 1) }
func (s *Settings) probeFailures() int  { return cmp.Or(s.ProbeFailures, 1) }

// timed reports whether a call has to read the clock.
func (s *Settings) timed() bool { return s.SlowCall|s.CallTimeout != 0 }

func (s *Settings) minCalls() uint64 {
	return uint64(cmp.Or(s.MinCalls, min(s.WindowCalls, defaultMinCalls), defaultMinCalls))
}

func (s *Settings) hasTripRule() bool {
	return s.ConsecutiveFailures > 0 || s.FailureRate > 0 || s.ReadyToTrip != nil
}

// ruleMetBy returns the first of the settings' trip rules that c meets, or "".
func (cb *CircuitBreaker) ruleMetBy(c *Counts, s *Settings, d *health.Detector) (Rule, health.Verdict) {
	streak := c.ConsecutiveFailures
	results := c.Successes + c.Failures
	if s.ConsecutiveFailures > 0 && streak >= uint64(s.ConsecutiveFailures) {
		return RuleConsecutiveFailures, verdict(streak, streak, "ConsecutiveFailures is "+strconv.Itoa(s.ConsecutiveFailures))
	}
	if s.FailureRate > 0 {
		var pending uint64 // quick failures may have overtaken slow successes
		if c.Successes == 0 {
			pending = d.Joined(c.Failures)
		}
		byRate := results >= s.minCalls() && c.FailureRate() >= s.FailureRate
		byStreak := streak >= s.minCalls()
		outweighed := pending > 0 && float64(c.Failures)/float64(c.Failures+pending) < s.FailureRate
		if byRate && !outweighed {
			return RuleFailureRate, verdict(c.Failures, results, fmt.Sprint("FailureRate is ", s.FailureRate))
		}
		if byStreak && !outweighed {
			return RuleFailureRate, verdict(streak, streak, fmt.Sprint("MinCalls is ", s.minCalls()))
		}
	}
	if s.ReadyToTrip != nil && cb.askReadyToTrip(s, *c) {
		return RuleReadyToTrip, verdict(c.Failures, results, "ReadyToTrip says that is enough")
	}
	return "", health.Verdict{}
}

func verdict(failed, calls uint64, setting string) health.Verdict {
	evidence := fmt.Sprintf("%d of the last %d calls failed; %s", failed, calls, setting)
	return health.Verdict{Evidence: evidence, Failed: int(failed), Calls: int(calls)}
}

// detectorRole leaves to the default rule the decisions that neither a setting nor a force makes.
func (s *Settings) detectorRole(f force) health.Role {
	trips := f == notForced && !s.hasTripRule()
	return health.Role{Trips: trips, Limits: trips && s.MaxConcurrent == 0, DryRun: s.DryRun}
}

// fixesTrial reports whether the settings say how many probes a trial takes.
func (s *Settings) fixesTrial() bool { return s.MaxProbes|s.ProbeSuccesses|s.ProbeFailures != 0 }

func (s *Settings) periodLimits() outage.Limits {
	return outage.Limits{Base: s.OpenTimeout, Max: s.MaxOpenTimeout}
}

// A windowShape has one field set, or none for no window.
type windowShape struct {
	length time.Duration
	calls  int
}

func (s *Settings) windowShape() windowShape {
	if s.FailureRate > 0 && s.WindowCalls == 0 {
		return windowShape{length: cmp.Or(s.Window, defaultWindow)}
	}
	return windowShape{s.Window, s.WindowCalls}
}

func (s *Settings) newWindow(total tally.Results) tally.Window {
	shape := s.windowShape()
	if shape.calls > 0 {
		return tally.LastCalls(shape.calls, total)
	}
	if shape.length > 0 {
		return tally.LastDuration(shape.length, total)
	}
	return nil
}

func (s *Settings) validate() error {
	windowRead := s.FailureRate != 0 || s.ReadyToTrip != nil
	return errors.Join(
		notNegative("ConsecutiveFailures", s.ConsecutiveFailures),
		notNegative("MinCalls", s.MinCalls),
		notNegative("Window", s.Window),
		notNegative("WindowCalls", s.WindowCalls),
		notNegative("OpenTimeout", s.OpenTimeout),
		notNegative("MaxOpenTimeout", s.MaxOpenTimeout),
		notNegative("MaxProbes", s.MaxProbes),
		notNegative("ProbeSuccesses", s.ProbeSuccesses),
		notNegative("ProbeFailures", s.ProbeFailures),
		notNegative("ProbeLease", s.ProbeLease),
		notNegative("RampUp", s.RampUp),
		notNegative("SlowCall", s.SlowCall),
		notNegative("CallTimeout", s.CallTimeout),
		notNegative("MaxConcurrent", s.MaxConcurrent),
		require(s.FailureRate >= 0 && s.FailureRate <= 1, "FailureRate", s.FailureRate, "it must be in (0, 1], such as 0.5 for half"),
		require(s.WindowCalls <= maxWindowCalls, "WindowCalls", s.WindowCalls, "the limit is 1000000"),
		require(s.Window <= 0 || windowRead, "Window", s.Window, "only FailureRate or ReadyToTrip reads it, and neither is set"),
		require(s.WindowCalls <= 0 || windowRead, "WindowCalls", s.WindowCalls, "only FailureRate or ReadyToTrip reads it, and neither is set"),
		require(s.MinCalls <= 0 || s.FailureRate != 0, "MinCalls", s.MinCalls, "only FailureRate reads it, and that is not set"),
		compatible(s.Window <= 0 || s.WindowCalls <= 0, "Window", s.Window, "WindowCalls", s.WindowCalls, "set only one"),
		compatible(s.WindowCalls <= 0 || s.MinCalls <= s.WindowCalls, "MinCalls", s.MinCalls, "WindowCalls", s.WindowCalls, "the window could never hold that many"),
		compatible(s.MaxOpenTimeout <= 0 || s.OpenTimeout != 0 && s.OpenTimeout <= s.MaxOpenTimeout,
			"MaxOpenTimeout", s.MaxOpenTimeout, "OpenTimeout", s.OpenTimeout, "the period doubles from OpenTimeout, which must be set, up to MaxOpenTimeout"),
	)
}

type number interface{ int | float64 | time.Duration }

func notNegative[T number](field string, value T) error {
	return require(value >= 0, field, value, "it must not be negative")
}

func require[T number](ok bool, field string, value T, why string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("circuitbreaker: %s is %v: %s", field, value, why)
}

func compatible[T, U number](ok bool, field string, value T, other string, otherValue U, why string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("circuitbreaker: %s is %v and %s is %v: %s", field, value, other, otherValue, why)
}
