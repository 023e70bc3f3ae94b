package circuitbreaker_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/circuitbreaker/circuitbreaker" //nolint:revive // the tests read as the manual does
)

func TestTransitionCarriesTheEndedGeneration(t *testing.T) {
	bubble(t, Settings{Name: "db", ConsecutiveFailures: 5, OpenTimeout: time.Minute}, func(t *testing.T, r *rig) {
		born, last := time.Now(), fmt.Errorf("the fifth")
		r.calls(4, errDown)
		sleep(time.Second)
		r.calls(1, last)
		equal(t, r.heard(), []Transition{{
			Name: "db", From: StateClosed, To: StateOpen, Reason: ReasonTripped, Err: last, RetryAt: time.Now().Add(time.Minute),
			Ended: Generation{
				Number: 1, State: StateClosed, Reason: ReasonNew, Start: born, End: time.Now(),
				Counts: Counts{Requests: 5, Failures: 5, ConsecutiveFailures: 5},
			},
		}})
	})
}

func TestSubscriberOrder(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		var heard []string
		say := func(word string) func(Transition) { return func(Transition) { heard = append(heard, word) } }
		r.OnEnter(StateOpen, say("enter open"))
		r.OnEnter(StateClosed, say("enter closed"))
		cancel := r.OnTransition(say("first"))
		r.OnTransition(say("second"))
		r.OnLeave(StateClosed, say("leave closed"))
		r.OnLeave(StateHalfOpen, say("leave half-open"))
		r.ForceOpen()
		cancel()
		cancel()
		r.Reset()
		r.Reset()
		equal(t, heard, []string{
			"leave closed", "first", "second", "enter open",
			"second", "enter closed",
			"leave closed", "second", "enter closed",
		})
	})
}

func TestSubscriberMayCallAnything(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		var cancel func()
		var own, later, newcomer []uint64
		cancel = r.OnTransition(func(tr Transition) {
			own = append(own, tr.Ended.Number)
			r.refused(ErrOpenState)
			equal(t, r.Counts().Rejected, 1)
			equal(t, r.Configure(r.Settings()), nil)
			r.Reset()
			r.OnTransition(func(tr Transition) { newcomer = append(newcomer, tr.Ended.Number) })
			r.Reset()
			cancel()
		})
		r.OnTransition(func(tr Transition) { later = append(later, tr.Ended.Number) })
		r.calls(6, errDown)
		equal(t, [][]uint64{own, later, newcomer}, [][]uint64{{1}, {1, 2, 3}, {3}})
	})
}

func TestConcurrentTransitionsFormAChain(t *testing.T) {
	cb := MustNew(Settings{ConsecutiveFailures: 1, OpenTimeout: time.Hour})
	var heard []Transition // unlocked, so the race detector checks "one at a time"
	cb.OnTransition(func(tr Transition) { heard = append(heard, tr) })
	r := &rig{CircuitBreaker: cb, t: t}
	for range 10 { // each round is too short to fill the queue
		var wg sync.WaitGroup
		for _, act := range []func(){cb.Reset, cb.Reset, cb.ForceOpen, cb.ForceClosed, func() { cb.Trip(0) }, func() { _ = r.call(errDown) }} {
			wg.Go(func() {
				for range 150 {
					act()
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
	}
	state := StateClosed
	for i, tr := range heard {
		if tr.From != state || tr.Ended.Number != uint64(i+1) {
			t.Fatalf("event %d is %+v, after one to %v", i, tr, state)
		}
		state = tr.To
	}
	r.is(state)
	equal(t, cb.Snapshot().Generation.Number, uint64(len(heard)+1))
	cb.Reset()
}

func TestBlockedSubscriber(t *testing.T) {
	bubble(t, Settings{}, func(t *testing.T, r *rig) {
		release := make(chan struct{})
		r.OnTransition(func(Transition) { <-release })
		go r.Reset()
		synctest.Wait()
		for range 2000 {
			r.Reset()
			r.calls(1, nil)
		}
		equal(t, len(r.heard()), 1)
		close(release)
		synctest.Wait()
		equal(t, len(r.heard()), 1+1024)
		equal(t, []uint64{r.heard()[1].Ended.Number, r.last().Ended.Number}, []uint64{2001 - 1023, 2001})
	})
}

func TestBlockedDelivererHoldsNoProbeSlot(t *testing.T) {
	bubble(t, Settings{OpenTimeout: time.Second}, func(t *testing.T, r *rig) {
		r.OnEnter(StateHalfOpen, func(Transition) { <-t.Context().Done() })
		r.Trip(0)
		go func() {
			time.Sleep(time.Second)
			_ = r.call(nil)
		}()
		sleep(time.Second)
		r.calls(1, nil)
		r.is(StateClosed)
	})
}

// textLogger writes lines with no time in them.
func textLogger(to *strings.Builder, level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(to, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

func TestDeliverySurvivesASubscriber(t *testing.T) {
	for _, crash := range []func(){func() { panic("oops") }, runtime.Goexit} {
		bubble(t, Settings{Logger: quiet}, func(t *testing.T, r *rig) {
			r.OnLeave(StateClosed, func(Transition) { crash() })
			for range 3 {
				equal(t, alone(r.Reset), nil)
				synctest.Wait()
			}
			equal(t, len(r.heard()), 3)
		})
	}
}

type brokenHint struct{ error }

func (brokenHint) RetryAfter() time.Duration { panic("oops") }

type brokenHandler struct{ slog.Handler }

func (brokenHandler) Enabled(context.Context, slog.Level) bool { panic("oops") }

func TestPanicsInHooksAreLogged(t *testing.T) {
	var own, fallback strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(textLogger(&fallback, slog.LevelError))
	for log, logger := range map[*strings.Builder]*slog.Logger{&own: textLogger(&own, slog.LevelError), &fallback: nil} {
		s := Settings{
			Name: "db", Logger: logger, ConsecutiveFailures: 2,
			Classify:    func(error) Outcome { panic("oops") },
			ReadyToTrip: func(Counts) bool { panic("oops") },
		}
		bubble(t, s, func(_ *testing.T, r *rig) {
			r.OnTransition(func(Transition) { panic("oops") })
			r.calls(1, errDown)
			r.is(StateClosed)
			r.calls(1, brokenHint{errDown})
			r.is(StateOpen)
		})
		for _, hook := range []string{"Classify", "ReadyToTrip", "RetryAfter", "subscriber"} {
			if !strings.Contains(log.String(), "breaker=db hook="+hook+` panic=oops stack="goroutine`) {
				t.Errorf("no panic in %s in:\n%s", hook, log)
			}
		}
	}

	bubble(t, Settings{Logger: slog.New(brokenHandler{}), Classify: func(error) Outcome { panic("oops") }}, func(t *testing.T, r *rig) {
		r.calls(6, errDown)
		equal(t, len(r.heard()), 1)
		equal(t, strings.Contains(fallback.String(), `hook="log handler"`), true)
	})
}

func TestLogTellsTheOutage(t *testing.T) {
	var log strings.Builder
	s := Settings{Name: "db", OpenTimeout: time.Second, MaxConcurrent: 1, Logger: textLogger(&log, slog.LevelDebug)}
	bubble(t, s, func(t *testing.T, r *rig) {
		p := r.allow()
		r.refused(ErrMaxConcurrent) // before the outage, so not one of its refusals
		p.Cancel()
		sleep(time.Hour)
		r.calls(6, errDown)
		for _, probe := range []error{errDown, nil} {
			r.refused(ErrOpenState)
			sleep(time.Second)
			r.calls(1, probe)
		}
		s.DryRun = true
		equal(t, r.Configure(s), nil)
		r.ForceClosed()
	})
	equal(t, log.String(), `level=WARN msg="circuit breaker opened" breaker=db reason=tripped cause=down period=1s
level=DEBUG msg="circuit breaker is half-open" breaker=db reason=timeout
level=DEBUG msg="circuit breaker is open" breaker=db reason=probe-failed cause=down period=1s
level=DEBUG msg="circuit breaker is half-open" breaker=db reason=timeout
level=INFO msg="circuit breaker recovered" breaker=db reason=recovered after=2s refused=2
level=INFO msg="circuit breaker is closed" breaker=db reason=manual forced=true dry_run=true
`)
}
