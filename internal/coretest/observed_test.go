package coretest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

// Each seed's world is played twice: once with nobody looking, and once with an observer who checks every figure.
func TestLookingChangesNothingAndEveryFigureIsTrue(t *testing.T) {
	rules := map[Rule]bool{}
	for seed := range uint64(10) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			unobserved := playWorld(t, seed, false)
			Equal(t, playWorld(t, seed, true), unobserved)
			for _, o := range unobserved.Outages {
				rules[o.Rule] = true
			}
		})
	}
	if !t.Failed() && len(rules) < 6 {
		t.Errorf("the worlds are too tame: their outages began by %v", rules)
	}
}

// A story is all that a breaker has decided and told.
type story struct {
	Refused     []bool // for each call
	Transitions []Transition
	Outages     []Outage
	Log         string
}

// A stage runs a world on one goroutine, so that the order of its events depends on the seed alone.
type stage struct {
	*Rig
	rng      *rand.Rand
	refused  []bool
	running  []runningCall // by their ends
	idleAt   time.Time     // when the upstream will have finished its queue
	observer *observer     // nil if nobody looks
}

type runningCall struct {
	end    time.Time
	finish func() Outcome
}

// A phase is how the upstream and its callers behave for a while.
type phase struct {
	rate, failing float64
	service       time.Duration // of one call, behind all the others
}

var (
	wellPhase = phase{rate: 20, service: 20 * ms}
	phases    = []phase{
		wellPhase,
		{rate: 0.3, service: 20 * ms},
		{rate: 20, failing: 0.5, service: 20 * ms},
		{rate: 20, failing: 1, service: ms},
		{rate: 20, service: 2 * time.Second},
		{rate: 120, service: 20 * ms},
	}
)

func playWorld(t *testing.T, seed uint64, observed bool) (told story) {
	settings := []Settings{{}, {}, {RampUp: 3 * time.Second}, {ConsecutiveFailures: 5, OpenTimeout: 3 * time.Second}, {FailureRate: 0.5, MaxConcurrent: 20}}
	var log logbook
	Bubble(t, log.in(settings[seed%uint64(len(settings))]), func(_ *testing.T, r *Rig) {
		s := &stage{Rig: r, rng: rand.New(rand.NewPCG(seed, 7))}
		if observed {
			s.observer = &observer{Rig: r, totals: []moment{{}}}
		}
		s.play(wellPhase, 5*time.Second)
		for range 8 {
			s.idleAt = time.Time{}
			s.play(phases[s.rng.IntN(len(phases))], s.about(8*time.Second))
			s.interlude()
		}
		s.runUntil(time.Now().Add(20 * time.Second))
		told = story{s.refused, r.Heard(), r.Outages(), log.String()}
	})
	return told
}

func (s *stage) about(d time.Duration) time.Duration {
	return time.Duration(s.rng.Int64N(int64(2 * d)))
}

func (s *stage) interlude() {
	switch s.rng.IntN(8) {
	case 0:
		s.runUntil(time.Now().Add(s.about(time.Minute)))
	case 1:
		s.Trip(time.Second)
		s.observer.look(byCommand)
	case 2:
		s.ForceOpen()
		s.observer.look(byCommand)
		s.play(wellPhase, s.about(time.Second))
		s.Reset()
		s.observer.look(byReset)
	case 3, 4:
		s.play(wellPhase, s.about(10*time.Second))
	}
}

func (s *stage) play(p phase, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		s.call(p)
		s.runUntil(time.Now().Add(time.Duration(s.rng.ExpFloat64() / p.rate * float64(time.Second))))
	}
}

func (s *stage) call(p phase) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	permit, err := s.Allow(ctx)
	s.refused = append(s.refused, err != nil)
	if err != nil {
		cancel()
		s.observer.count(Recent{Rejected: 1})
		return
	}
	took := max(time.Until(s.idleAt), 0) + p.service
	s.idleAt = time.Now().Add(took)
	if took >= time.Second {
		took, err = time.Second, context.DeadlineExceeded
	} else if s.rng.Float64() < p.failing {
		err = ErrDown
	}
	s.running = append(s.running, runningCall{time.Now().Add(took), func() Outcome {
		defer cancel()
		return permit.Done(err)
	}})
	slices.SortStableFunc(s.running, func(a, b runningCall) int { return a.end.Compare(b.end) })
}

func (s *stage) runUntil(end time.Time) {
	for len(s.running) > 0 && !s.running[0].end.After(end) {
		call := s.running[0]
		s.running = s.running[1:]
		s.sleepUntil(call.end)
		s.observer.count(map[Outcome]Recent{Success: {Successes: 1}, Failure: {Failures: 1}}[call.finish()])
	}
	s.sleepUntil(end)
}

const lookEvery = 9 * ms

func (s *stage) sleepUntil(end time.Time) {
	for s.observer != nil && time.Until(end) > lookEvery {
		Sleep(lookEvery)
		s.observer.look(byItself)
	}
	Sleep(time.Until(end))
	s.observer.look(byItself)
}

// An observer keeps its own count of the calls and the outages, and compares the breaker's with it.
type observer struct {
	*Rig
	totals   []moment // after each result and refusal
	refused  uint64   // at the last look
	outages  []ownOutage
	troubled bool
}

type moment struct {
	at time.Time
	Recent
}

type ownOutage struct {
	began, calm                 time.Time
	refusedBefore, refusedAfter uint64
	relapsed, final             bool
}

// A mover is what has moved the breaker since the last look.
type mover int

const (
	byItself mover = iota
	byCommand
	byReset
)

func (o *observer) count(call Recent) {
	if o == nil {
		return
	}
	sum := o.totals[len(o.totals)-1].Recent
	sum = Recent{Successes: sum.Successes + call.Successes, Failures: sum.Failures + call.Failures, Rejected: sum.Rejected + call.Rejected}
	o.totals = append(o.totals, moment{time.Now(), sum})
	o.look(byItself)
}

func (o *observer) look(by mover) {
	if o == nil {
		return
	}
	s := o.Snapshot()
	o.checkRecent(s)
	o.follow(s.Generation.State != StateClosed || s.Limit > 0, by)
	o.checkOutages()
}

// checkRecent wants the latest calls, however many, as long as they include five seconds and nothing older than ten.
func (o *observer) checkRecent(s Snapshot) {
	last := len(o.totals) - 1
	cut := last - int(s.Recent.Successes+s.Recent.Failures+s.Recent.Rejected)
	now, before := o.totals[last], o.totals[cut]
	want := Recent{Successes: now.Successes - before.Successes, Failures: now.Failures - before.Failures, Rejected: now.Rejected - before.Rejected}
	if s.Recent != want || time.Since(before.at) < 5*time.Second-1 || cut < last && time.Since(o.totals[cut+1].at) > 10*time.Second {
		o.T.Fatalf("at %v Recent is %+v, which is not what the calls since %v add up to: %+v", time.Now(), s.Recent, before.at, want)
	}

	low := Counts{Successes: want.Successes, Failures: want.Failures}.FailureRate()
	high := low
	if s.Generation.State != StateClosed && o.openedByResults() {
		low, high = 0.5, 1 // no rule of these worlds opens for less
	}
	if rate := o.RecentFailureRate(); rate < low || rate > high {
		o.T.Fatalf("at %v RecentFailureRate is %v, want %v to %v", time.Now(), rate, low, high)
	}
}

func (o *observer) openedByResults() bool {
	for _, transition := range slices.Backward(o.Heard()) {
		if transition.To == StateOpen {
			return transition.Reason != ReasonManual
		}
	}
	return false
}

// follow keeps the outages as the manual defines them.
func (o *observer) follow(troubled bool, by mover) {
	last := &ownOutage{final: true}
	if len(o.outages) > 0 {
		last = &o.outages[len(o.outages)-1]
	}
	switch begins := troubled && !o.troubled; {
	case begins && (by == byCommand || last.final || time.Since(last.calm) >= time.Minute):
		last.final = true
		o.outages = append(o.outages, ownOutage{began: time.Now(), refusedBefore: o.refused})
		last = &o.outages[len(o.outages)-1]
	case begins:
		last.relapsed = true
	}
	o.refused = o.totals[len(o.totals)-1].Rejected
	if troubled || o.troubled {
		last.calm = time.Now()
		last.refusedAfter = o.refused
	}
	last.final = last.final || by == byReset
	o.troubled = troubled
}

func (o *observer) checkOutages() {
	all := o.Outages()
	if len(all) != len(o.outages) {
		o.T.Fatalf("at %v the outages are %+v, want %+v", time.Now(), all, o.outages)
	}
	for i, own := range o.outages {
		got := all[i]
		// A tick may have lifted a limit at any time since the last look.
		near := func(t time.Time) bool { return own.calm.Sub(t).Abs() <= lookEvery }
		watched := own.relapsed && !own.final && time.Since(own.calm) < time.Minute
		var endIsRight bool
		switch {
		case o.troubled && i == len(all)-1:
			endIsRight = got.Ended.IsZero() && got.Recovered.IsZero()
		case watched && time.Since(own.calm) >= time.Minute-lookEvery:
			endIsRight = near(got.Ended) || near(got.Recovered)
		case watched:
			endIsRight = got.Ended.IsZero() && near(got.Recovered)
		default:
			endIsRight = near(got.Ended) && got.Recovered.IsZero()
		}
		if !endIsRight || !got.Began.Equal(own.began) || got.Refused != own.refusedAfter-own.refusedBefore {
			o.T.Fatalf("at %v outage %d is %+v, want %+v", time.Now(), i, got, own)
		}
	}
}
