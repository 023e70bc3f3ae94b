package coretest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

// model is the manual as one plain sequential program, for a breaker whose trip rule and trial are set. It shares no
// code with the breaker.
type model struct {
	s       Settings
	now     time.Time
	gen     Generation
	forced  bool
	retryAt time.Time
	totals  Counts
	trips   uint64
	ended   []Generation
	calls   []*modelCall // in flight

	window      []modelResult
	windowBegan time.Time
	brokeOff    bool
	hangingFrom time.Time
	votes       [2]int // by Outcome
}

type modelResult struct {
	at     time.Time
	failed bool
}

type modelCall struct {
	s                Settings
	gen              uint64
	began            time.Time
	dry, slot, probe bool
	answered, slow   bool
	voted, timedOut  bool
	permit           *Permit
	cancel           context.CancelFunc
}

func (m *model) enter(state State, reason Reason, forced bool, period time.Duration) {
	if m.gen.State == StateClosed && state == StateOpen {
		m.trips++
	}
	m.gen.End = m.now
	m.ended = append(m.ended, m.gen)
	m.gen = Generation{Number: m.gen.Number + 1, State: state, Reason: reason, Start: m.now}
	m.forced, m.retryAt, m.votes, m.hangingFrom = forced, time.Time{}, [2]int{}, time.Time{}
	m.window, m.windowBegan = nil, m.now
	if period > 0 {
		m.retryAt = m.now.Add(period)
	}
}

func (m *model) admit() (c *modelCall, refusal error) {
	var slots, probes, unfinished int
	for _, c := range m.calls {
		if c.slot {
			slots++
		}
		if c.probe {
			unfinished++
		}
		if c.probe && c.gen == m.gen.Number && !c.voted && m.now.Sub(c.began) < m.s.ProbeLease {
			probes++
		}
	}
	c = &modelCall{s: m.s, gen: m.gen.Number, began: m.now, probe: m.gen.State == StateHalfOpen}
	c.slot = m.gen.State == StateClosed && m.s.MaxConcurrent > 0
	maxProbes := cmp.Or(m.s.MaxProbes, 1)
	crowded := m.s.MaxConcurrent > 0 && unfinished+min(slots, m.s.MaxConcurrent) >= m.s.MaxConcurrent+maxProbes
	if m.gen.State == StateOpen || c.probe && (probes >= maxProbes || crowded) {
		refusal = ErrOpenState
	} else if c.slot && slots >= m.s.MaxConcurrent {
		refusal = ErrMaxConcurrent
	}
	if refusal == nil {
		m.gen.Counts.Requests++
		m.totals.Requests++
	} else {
		m.gen.Counts.Rejected++
		m.totals.Rejected++
		if !m.s.DryRun || m.forced && m.gen.State == StateOpen {
			return nil, refusal
		}
		c.dry, c.slot, c.probe = true, false, false
	}
	m.calls = append(m.calls, c)
	return c, nil
}

func (m *model) isSlow(c *modelCall) bool {
	return c.slow || !c.answered && c.s.SlowCall > 0 && m.now.Sub(c.began) > c.s.SlowCall
}

func (m *model) answer(c *modelCall) {
	if c.answered {
		return
	}
	c.slow, c.answered = m.isSlow(c) || c.timedOut, true
	switch {
	case c.dry || c.gen != m.gen.Number:
	case c.probe:
		m.vote(c, map[bool]Outcome{false: Success, true: Failure}[c.slow])
	default:
		m.hangingFrom = time.Time{}
		if !c.slow && !m.brokeOff {
			m.gen.Counts.ConsecutiveFailures = 0
		}
	}
}

// finish ends a call that returned err, and whose caller may have cancelled it. Whether a cancelled call had
// waited long depends on the usual latency, so the model takes the breaker's word for that, after 10 s of them.
func (m *model) finish(c *modelCall, err error, cancelled bool, got Outcome) Outcome {
	m.calls = slices.DeleteFunc(m.calls, func(other *modelCall) bool { return other == c })
	outcome := Failure
	switch {
	case c.timedOut:
		return Failure
	case m.isSlow(c):
	case err == nil:
		outcome = Success
	case cancelled:
		outcome = Ignored
		if !c.answered && !c.dry && !c.probe && c.gen == m.gen.Number {
			if m.hangingFrom = cmp.Or(m.hangingFrom, m.now); m.now.Sub(m.hangingFrom) >= 10*time.Second && got == Failure {
				outcome = Failure
			}
		}
	default:
		outcome = ByName(err)
	}
	m.count(c, outcome)
	return outcome
}

func (m *model) count(c *modelCall, o Outcome) {
	if c.dry {
		return
	}
	add := func(to *Counts) { *[]*uint64{Failure: &to.Failures, Success: &to.Successes, Ignored: &to.Ignored}[o]++ }
	if add(&m.totals); c.gen != m.gen.Number {
		return
	}
	counts := &m.gen.Counts
	switch add(counts); o {
	case Success:
		counts.ConsecutiveSuccesses, counts.ConsecutiveFailures, m.hangingFrom = counts.ConsecutiveSuccesses+1, 0, time.Time{}
	case Failure:
		counts.ConsecutiveSuccesses, counts.ConsecutiveFailures, m.brokeOff = 0, counts.ConsecutiveFailures+1, c.answered && !c.slow
	}
	if c.probe {
		m.vote(c, o)
	} else if o != Ignored {
		m.window = append(m.window, modelResult{m.now, o == Failure})
		if o == Failure && !m.forced && m.ruleIsMet() {
			m.enter(StateOpen, ReasonTripped, false, m.s.OpenTimeout)
		}
	}
}

func (m *model) vote(c *modelCall, o Outcome) {
	again := c.voted
	if c.voted = true; again || o == Ignored {
		return
	}
	m.votes[o]++
	if o == Success && m.votes[o] >= cmp.Or(m.s.ProbeSuccesses, 1) {
		m.enter(StateClosed, ReasonRecovered, false, 0)
	} else if o == Failure && m.votes[o] >= cmp.Or(m.s.ProbeFailures, 1) {
		m.enter(StateOpen, ReasonProbeFailed, false, m.s.OpenTimeout)
	}
}

func (m *model) ruleIsMet() bool {
	streak := int(m.gen.Counts.ConsecutiveFailures)
	if m.s.FailureRate == 0 {
		return streak >= m.s.ConsecutiveFailures
	}
	var results, failures int
	for i, r := range m.window {
		// A time window moves in fiftieths of its length.
		step := func(t time.Time) time.Duration { return t.Sub(m.windowBegan) / (m.s.Window / 50) }
		if m.s.WindowCalls > 0 && i >= len(m.window)-m.s.WindowCalls || m.s.Window > 0 && step(m.now)-step(r.at) < 50 {
			results++
			if r.failed {
				failures++
			}
		}
	}
	return m.s.ConsecutiveFailures > 0 && streak >= m.s.ConsecutiveFailures || streak >= m.s.MinCalls ||
		results >= m.s.MinCalls && float64(failures)/float64(results) >= m.s.FailureRate
}

// advance moves the clock, through the timeouts and the ends of open periods on the way.
func (m *model) advance(d time.Duration) {
	for until := m.now.Add(d); ; {
		at, due := until.Add(1), func() {}
		if !m.retryAt.IsZero() && m.retryAt.Before(at) {
			at, due = m.retryAt, func() { m.enter(StateHalfOpen, ReasonTimeout, false, 0) }
		}
		for _, c := range m.calls {
			if deadline := c.began.Add(c.s.CallTimeout); c.s.CallTimeout > 0 && !c.timedOut && deadline.Before(at) {
				at, due = deadline, func() { c.timedOut = true; m.count(c, Failure) }
			}
		}
		if at.After(until) {
			m.now = until
			return
		}
		m.now = at
		due()
	}
}

func (m *model) trip(d time.Duration) {
	switch d = cmp.Or(d, m.s.OpenTimeout); {
	case m.forced:
	case m.gen.State != StateOpen:
		m.enter(StateOpen, ReasonManual, false, d)
	case m.now.Add(d).After(m.retryAt):
		m.retryAt = m.now.Add(d)
	}
}

func (m *model) force(state State) {
	if !m.forced || m.gen.State != state {
		m.enter(state, ReasonManual, true, 0)
	}
}

func (m *model) configure(s Settings) {
	if s.Window != m.s.Window || s.WindowCalls != m.s.WindowCalls {
		m.window, m.windowBegan = nil, m.now
	}
	m.s = s
}

func randomSettings(rng *rand.Rand) Settings {
	sometimes := func(d time.Duration) time.Duration { return []time.Duration{0, 0, d}[rng.IntN(3)] }
	s := Settings{
		ConsecutiveFailures: rng.IntN(5), OpenTimeout: time.Duration(1+rng.IntN(4)) * time.Second,
		MaxProbes: 1 + rng.IntN(3), ProbeSuccesses: rng.IntN(4), ProbeFailures: rng.IntN(3), ProbeLease: cmp.Or(sometimes(2*time.Second), 10*time.Second),
		Classify: ByName, SlowCall: sometimes(3 * time.Second), CallTimeout: sometimes(4500 * time.Millisecond),
		MaxConcurrent: int(sometimes(3)), DryRun: rng.IntN(6) == 0,
	}
	switch rng.IntN(3) {
	case 0:
		s.FailureRate, s.MinCalls, s.Window = 0.5, 3+rng.IntN(4), 10*time.Second
	case 1:
		s.FailureRate, s.MinCalls, s.WindowCalls = 0.6, 3+rng.IntN(3), 5+rng.IntN(2)*10
	default:
		s.ConsecutiveFailures = cmp.Or(s.ConsecutiveFailures, 6)
	}
	return s
}

// step does one random thing to the breaker and to the model.
func (m *model) step(r *Rig, rng *rand.Rand) {
	pause := time.Duration(1+rng.IntN(1000)) * time.Microsecond // so that no two timers are due together
	switch n := rng.IntN(200); {
	case n < 70 || len(m.calls) == 0 && n < 160:
		ctx, cancel := context.WithCancel(context.Background())
		r.T.Cleanup(cancel)
		p, err := r.Allow(ctx)
		c, want := m.admit()
		if !errors.Is(err, want) {
			r.T.Fatalf("Allow: got %v, want %v", err, want)
		}
		if c != nil {
			c.permit, c.cancel = p, cancel
		}
	case n < 145:
		c := m.calls[rng.IntN(len(m.calls))]
		err, cancelled := []error{nil, nil, ErrDown, ErrDown, ErrDown, ErrNotFound, ErrSkip}[rng.IntN(7)], rng.IntN(4) == 0
		if cancelled {
			c.cancel()
		}
		got := c.permit.Done(err)
		if want := m.finish(c, err, cancelled, got); got != want {
			r.T.Fatalf("Done: got %v, want %v", got, want)
		}
	case n < 160:
		c := m.calls[rng.IntN(len(m.calls))]
		c.permit.Answered()
		m.answer(c)
	case n < 190:
		pause += time.Duration(rng.ExpFloat64() * float64(2*time.Second))
	case n < 193:
		d := time.Duration(rng.IntN(3)) * time.Second
		r.Trip(d)
		m.trip(d)
	case n < 196:
		r.Reset()
		m.enter(StateClosed, ReasonManual, false, 0)
	case n < 197:
		state := []State{StateOpen, StateClosed}[rng.IntN(2)]
		map[State]func(){StateOpen: r.ForceOpen, StateClosed: r.ForceClosed}[state]()
		m.force(state)
	default:
		m.configure(randomSettings(rng))
		Equal(r.T, r.Configure(m.s), nil)
	}
	Sleep(pause)
	m.advance(pause)
}

func TestAgreesWithTheModel(t *testing.T) {
	reasons := map[Reason]int{}
	for seed := range uint64(150) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			s := randomSettings(rng)
			Bubble(t, s, func(t *testing.T, r *Rig) {
				now := time.Now()
				m := &model{s: s, now: now, windowBegan: now, gen: Generation{Number: 1, Reason: ReasonNew, Start: now}}
				for range 600 {
					m.step(r, rng)
					want := Snapshot{Generation: m.gen, Forced: m.forced, DryRun: m.s.DryRun, RetryAt: m.retryAt, Totals: m.totals, Trips: m.trips}
					got := r.Snapshot()
					want.Usual, want.Recent, want.WhyClosed = got.Usual, got.Recent, got.WhyClosed // the model does not know these
					if got != want {
						Equal(t, got, want)
					}
				}
				var heard []Generation
				for _, tr := range r.Heard() {
					heard = append(heard, tr.Ended)
					reasons[tr.Reason]++
				}
				if !slices.Equal(heard, m.ended) {
					Equal(t, heard, m.ended)
				}
			})
		})
	}
	for _, reason := range []Reason{ReasonTripped, ReasonTimeout, ReasonProbeFailed, ReasonRecovered, ReasonManual} {
		if reasons[reason] < 200 {
			t.Errorf("the schedules are too tame: %d transitions for reason %q", reasons[reason], reason)
		}
	}
}
