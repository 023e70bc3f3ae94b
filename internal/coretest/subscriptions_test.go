package coretest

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

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestTransitionCarriesTheEndedGeneration(t *testing.T) {
	Bubble(t, Settings{Name: "db", ConsecutiveFailures: 5, OpenTimeout: time.Minute}, func(t *testing.T, r *Rig) {
		born, last := time.Now(), fmt.Errorf("the fifth")
		r.Calls(4, ErrDown)
		Sleep(time.Second)
		r.Calls(1, last)
		Equal(t, r.Heard(), []Transition{{
			Name: "db", From: StateClosed, To: StateOpen, Reason: ReasonTripped, Err: last, RetryAt: time.Now().Add(time.Minute),
			Evidence: "5 of the last 5 calls failed; ConsecutiveFailures is 5",
			Ended: Generation{
				Number: 1, State: StateClosed, Reason: ReasonNew, Start: born, End: time.Now(),
				Counts: Counts{Requests: 5, Failures: 5, ConsecutiveFailures: 5},
			},
		}})
	})
}

func TestSubscriberOrder(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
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
		Equal(t, heard, []string{
			"leave closed", "first", "second", "enter open",
			"second", "enter closed",
			"leave closed", "second", "enter closed",
		})
	})
}

func TestSubscriberMayCallAnything(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		var cancel func()
		var own, later, newcomer []uint64
		cancel = r.OnTransition(func(tr Transition) {
			own = append(own, tr.Ended.Number)
			r.Refused(ErrOpenState)
			Equal(t, r.Counts().Rejected, 1)
			Equal(t, r.Configure(r.Settings()), nil)
			r.Reset()
			r.OnTransition(func(tr Transition) { newcomer = append(newcomer, tr.Ended.Number) })
			r.Reset()
			cancel()
		})
		r.OnTransition(func(tr Transition) { later = append(later, tr.Ended.Number) })
		r.Calls(6, ErrDown)
		synctest.Wait()
		Equal(t, [][]uint64{own, later, newcomer}, [][]uint64{{1}, {1, 2, 3}, {3}})
	})
}

func TestConcurrentTransitionsFormAChain(t *testing.T) { synctest.Test(t, formAChain) }

func formAChain(t *testing.T) {
	cb := MustNew(Settings{ConsecutiveFailures: 1, OpenTimeout: time.Hour})
	var heard []Transition // unlocked, so the race detector checks "one at a time"
	cb.OnTransition(func(tr Transition) { heard = append(heard, tr) })
	r := &Rig{CircuitBreaker: cb, T: t}
	for range 10 { // each round is too short to fill the queue
		var wg sync.WaitGroup
		for _, act := range []func(){cb.Reset, cb.Reset, cb.ForceOpen, cb.ForceClosed, func() { cb.Trip(0) }, func() { _ = r.Call(ErrDown) }} {
			wg.Go(func() {
				for range 150 {
					act()
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
		synctest.Wait()
	}
	state := StateClosed
	for i, tr := range heard {
		if tr.From != state || tr.Ended.Number != uint64(i+1) {
			t.Fatalf("event %d is %+v, after one to %v", i, tr, state)
		}
		state = tr.To
	}
	r.Is(state)
	Equal(t, cb.Snapshot().Generation.Number, uint64(len(heard)+1))
	cb.Reset()
}

func TestBlockedSubscriber(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		release := make(chan struct{})
		r.OnTransition(func(Transition) { <-release })
		go r.Reset()
		synctest.Wait()
		for range 2000 {
			r.Reset()
			r.Calls(1, nil)
		}
		Equal(t, len(r.Heard()), 1)
		close(release)
		synctest.Wait()
		Equal(t, len(r.Heard()), 1+1024)
		Equal(t, []uint64{r.Heard()[1].Ended.Number, r.Last().Ended.Number}, []uint64{2001 - 1023, 2001})
	})
}

func TestCallerWaitsForItsOwnTransitionAtMost(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.OnTransition(func(Transition) { time.Sleep(300 * time.Millisecond) })
		var wg sync.WaitGroup
		for range 200 * 120 {
			time.Sleep(5 * time.Millisecond)
			wg.Go(func() {
				began := time.Now()
				if _ = r.Call(ErrDown); time.Since(began) > 300*time.Millisecond {
					t.Errorf("a call took %v", time.Since(began))
				}
			})
		}
		wg.Wait()
		r.Reset()
		Sleep(time.Hour)
		Equal(t, uint64(len(r.Heard())), r.Snapshot().Generation.Number-1)
	})
}

func TestBlockedDelivererHoldsNoProbeSlot(t *testing.T) {
	Bubble(t, Settings{OpenTimeout: time.Second}, func(t *testing.T, r *Rig) {
		r.OnEnter(StateHalfOpen, func(Transition) { <-t.Context().Done() })
		r.Trip(0)
		go func() {
			time.Sleep(time.Second)
			_ = r.Call(nil)
		}()
		Sleep(time.Second)
		r.Calls(1, nil)
		r.Is(StateClosed)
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
		Bubble(t, Settings{Logger: Quiet}, func(t *testing.T, r *Rig) {
			r.OnLeave(StateClosed, func(Transition) { crash() })
			for range 3 {
				Equal(t, Alone(r.Reset), nil)
				synctest.Wait()
			}
			Equal(t, len(r.Heard()), 3)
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
		Bubble(t, s, func(_ *testing.T, r *Rig) {
			r.OnTransition(func(Transition) { panic("oops") })
			r.Calls(1, ErrDown)
			r.Is(StateClosed)
			r.Calls(1, brokenHint{ErrDown})
			r.Is(StateOpen)
		})
		for _, hook := range []string{"Classify", "ReadyToTrip", "RetryAfter", "subscriber"} {
			if !strings.Contains(log.String(), "breaker=db hook="+hook+` panic=oops stack="goroutine`) {
				t.Errorf("no panic in %s in:\n%s", hook, log)
			}
		}
	}

	Bubble(t, Settings{Logger: slog.New(brokenHandler{}), Classify: func(error) Outcome { panic("oops") }}, func(t *testing.T, r *Rig) {
		r.Calls(6, ErrDown)
		Equal(t, len(r.Heard()), 1)
		Equal(t, strings.Contains(fallback.String(), `hook="log handler"`), true)
	})
}

func TestLogTellsTheOutage(t *testing.T) {
	var log strings.Builder
	s := Settings{Name: "db", OpenTimeout: time.Second, MaxConcurrent: 1, Logger: textLogger(&log, slog.LevelDebug)}
	Bubble(t, s, func(t *testing.T, r *Rig) {
		p := r.Admit()
		r.Refused(ErrMaxConcurrent) // before the outage, so not one of its refusals
		p.Cancel()
		Sleep(time.Hour)
		r.Calls(6, ErrDown)
		for _, probe := range []error{ErrDown, nil} {
			r.Refused(ErrOpenState)
			Sleep(time.Second)
			r.Calls(1, probe)
		}
		s.DryRun = true
		Equal(t, r.Configure(s), nil)
		r.ForceClosed()
	})
	Equal(t, log.String(), `level=WARN msg="circuit breaker opened" breaker=db reason=tripped cause=down evidence="the last 6 calls failed, and too little is known to say what is usual" period=1s
level=DEBUG msg="circuit breaker is half-open" breaker=db reason=timeout
level=DEBUG msg="circuit breaker is open" breaker=db reason=probe-failed cause=down evidence="the probe failed" period=1s
level=DEBUG msg="circuit breaker is half-open" breaker=db reason=timeout
level=INFO msg="circuit breaker recovered" breaker=db reason=recovered after=2s refused=2
level=INFO msg="circuit breaker is closed" breaker=db reason=manual forced=true dry_run=true
`)
}
