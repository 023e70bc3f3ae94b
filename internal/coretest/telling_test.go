package coretest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

// A logbook is a log at the info level that may be read while a timer writes to it.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	Sleep(0)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) in(s Settings) Settings {
	s.Logger = slog.New(slog.NewTextHandler(l, nil))
	return s
}

// said returns the message of each line.
func (l *logbook) said() (all []string) {
	for _, match := range regexp.MustCompile(`msg="(?:circuit breaker )?([^"]*)"`).FindAllStringSubmatch(l.String(), -1) {
		all = append(all, match[1])
	}
	return all
}

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Fatalf("got\n%s\nwant a match for %s", text, pattern)
	}
}

const (
	saidFailing = "calls are failing, and the circuit breaker stays closed"
	saidWell    = "calls have stopped failing"
)

// overloadUntilLimited returns a call to an upstream that serves 100 a second, which it has given too many.
func (w *world) overloadUntilLimited() job {
	w.T.Helper()
	call := within(time.Second, w.calling(server(always(10*ms))))
	w.offer(50, 10*time.Second, call)
	for range 50 {
		w.offer(300, 100*ms, call)
		if w.Snapshot().Limit > 0 {
			return call
		}
	}
	w.T.Fatal("the breaker set no limit")
	return nil
}

func TestDeadUpstreamNeverReadsAsWell(t *testing.T) {
	inWorld(t, Settings{ConsecutiveFailures: 5, OpenTimeout: time.Minute}, func(t *testing.T, w *world) {
		w.pace(20*ms, 700, "S")
		w.pace(20*ms, 5, "F")
		for range 130 {
			Equal(t, w.RecentFailureRate(), 1)
			w.pace(time.Second, 1, "F")
		}
	})
}

func TestForcedBreakerWithNoCallsHasNoRate(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		r.Calls(6, ErrDown)
		r.ForceOpen()
		Equal(t, r.RecentFailureRate(), 1)
		Sleep(10 * time.Second)
		Equal(t, []any{r.RecentFailureRate(), r.Snapshot().Recent}, []any{0.0, Recent{}})
	})
}

func TestCommandBeginsAnOutageOfItsOwn(t *testing.T) {
	for rule, command := range map[Rule]func(*CircuitBreaker){
		RuleManual: func(cb *CircuitBreaker) { cb.Trip(0) },
		RuleForced: (*CircuitBreaker).ForceOpen,
	} {
		for earlier, want := range map[int][]string{
			1: {"opened", "recovered", "opened"},
			2: {"opened", "recovered", "opened again", "recovered", "opened"},
		} {
			var log logbook
			Bubble(t, log.in(Settings{OpenTimeout: 4 * time.Second}), func(t *testing.T, r *Rig) {
				for range earlier {
					r.Calls(6, ErrDown)
					Sleep(4 * time.Second)
					r.Calls(1, nil)
				}
				recovered := time.Now()
				Sleep(34 * time.Second)
				command(r.CircuitBreaker)
				all := r.Outages()
				Equal(t, all[1:], []Outage{{Began: time.Now(), Rule: rule, Latest: Finding{Rule: rule}, Trips: 1}})
				Equal(t, all[0].Ended, recovered)
				Equal(t, log.said(), want)
			})
		}
	}
}

func TestOverloadedUpstreamThatDiesHasBothCauses(t *testing.T) {
	var log logbook
	inWorld(t, log.in(Settings{}), func(t *testing.T, w *world) {
		w.overloadUntilLimited()
		w.offer(100, 3*time.Second, w.calling(takes(ms, ErrDown)))
		w.offer(5, 6*time.Minute, w.calling(takes(ms, ErrDown)))
		o, _ := w.Outage()
		Equal(t, []any{o.Rule, o.Latest.Rule, o.Latest.Cause}, []any{RuleOverload, RuleProbeFailed, ErrDown})
		matches(t, o.Evidence, `^\d+ calls are waiting and \d+ finish a second, so a new one would take [\d.]+ s; callers allow 1 s$`)
		Equal(t, log.said(), []string{"is limiting calls", "opened", "is still refusing calls"})
	})
}

func TestLongOutageTellsItsLatestCause(t *testing.T) {
	refused, expired := errors.New("connection refused"), errors.New("certificate has expired")
	for name, meet := range map[string]func(*Rig, error){
		"calls": func(r *Rig, err error) { _ = r.Call(err) },
		"a health check that keeps it open": func(r *Rig, err error) {
			r.TripWithCause(time.Minute, err)
			r.Refused(ErrOpenState)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log logbook
			Bubble(t, log.in(Settings{}), func(t *testing.T, r *Rig) {
				for cause, start := refused, time.Now(); time.Since(start) < 3*time.Hour; Sleep(2 * time.Second) {
					if time.Since(start) >= time.Minute {
						cause = expired
					}
					meet(r, cause)
				}
				o, _ := r.Outage()
				Equal(t, []error{o.Cause, o.Latest.Cause}, []error{refused, expired})
				reminder := regexp.MustCompile(`still refusing.* after=(\w+m).* cause="certificate has expired".* first_cause="connection refused"`)
				var ages []string
				for _, match := range reminder.FindAllStringSubmatch(log.String(), -1) {
					ages = append(ages, match[1])
				}
				matches(t, strings.Join(ages, " "), `^5m 10m 20m 4[01]m 1h2[0-2]m 2h2[0-2]m$`)
				Equal(t, len(log.said()), 1+len(ages))
			})
		})
	}
}

func TestShortOverloadEndsWithNobodyLooking(t *testing.T) {
	var log logbook
	inWorld(t, log.in(Settings{}), func(t *testing.T, w *world) {
		w.offer(300, time.Second, w.overloadUntilLimited())
		quiet := time.Now()
		Sleep(8 * time.Hour)
		Equal(t, log.said(), []string{"is limiting calls", "lifted its limit", "recovered"})
		matches(t, log.String(), `lifted its limit.* evidence="no call has been refused for \d+ s"`)
		Equal(t, len(w.Outages()), 1)
		Between(t, w.Outages()[0].Ended.Sub(quiet), 0, 15*time.Second)
	})
}

func TestLimitLiftedByAGroupsSettingsEndsTheOutageAtOnce(t *testing.T) {
	var log logbook
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		group, _ := NewGroup(log.in(Settings{}), 0)
		w.CircuitBreaker = group.Get("db")
		w.overloadUntilLimited()
		Equal(t, group.Configure(log.in(Settings{MaxConcurrent: 500})), nil)
		lifted := time.Now()
		Equal(t, log.said(), []string{"is limiting calls", "lifted its limit", "recovered"})
		Sleep(8 * time.Hour)
		Equal(t, w.Outages()[0].Ended, lifted)
	})
}

func TestLimitLiftedWhileOpenLeavesTheOutageToTheProbe(t *testing.T) {
	var log logbook
	inWorld(t, log.in(Settings{}), func(t *testing.T, w *world) {
		w.overloadUntilLimited()
		w.Trip(time.Hour)
		Equal(t, w.Configure(log.in(Settings{MaxConcurrent: 500})), nil)
		Sleep(time.Hour)
		Equal(t, log.said(), []string{"is limiting calls", "opened"})
		w.Calls(1, nil)
		Equal(t, []any{w.Outages()[0].Ended, w.Snapshot().Limit}, []any{time.Now(), 0})
		Equal(t, log.said()[2:], []string{"recovered", "lifted its limit"})
	})
}

func TestDryRunsOutageLastsAsLongAsTheOverload(t *testing.T) {
	for name, upstream := range map[string]func() job{
		"it finishes abandoned calls": func() job { return server(always(10 * ms)) },
		"it skips them":               func() job { return workers(4, 40*ms) },
	} {
		t.Run(name, func(t *testing.T) {
			var log logbook
			inWorld(t, log.in(Settings{DryRun: true}), func(t *testing.T, w *world) {
				call := within(time.Second, w.calling(upstream()))
				w.offer(50, 10*time.Second, call)
				w.offer(200, 3*time.Second, call)
				for second := range 57 {
					w.offer(200, time.Second, call)
					if o, lasts := w.Outage(); !lasts || !o.Recovered.IsZero() || strings.Contains(log.String(), "recovered") {
						t.Fatalf("after %d s of overload the outage is %+v, and the log has\n%s", second+4, o, &log)
					}
				}
				w.offer(5, 3*time.Minute, call)
				Equal(t, []any{len(w.Outages()), w.rule()}, []any{1, Rule("")})
			})
		})
	}
}

func TestDryRunOverstatesTheRefusalsOfAnOverload(t *testing.T) {
	var refused []uint64
	for _, dryRun := range []bool{false, true} {
		inWorld(t, Settings{DryRun: dryRun}, func(_ *testing.T, w *world) {
			w.offer(200, 20*time.Second, w.overloadUntilLimited())
			refused = append(refused, w.Snapshot().Totals.Rejected)
		})
	}
	Between(t, refused[0], 1, refused[1])
}

// workers is an upstream that serves n calls at once, and drops a call whose caller has given up.
func workers(n int, service time.Duration) job {
	busy := make(chan struct{}, n)
	return func(ctx context.Context) error {
		select {
		case busy <- struct{}{}:
			defer func() { <-busy }()
			return takes(service, nil)(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestLogTellsWhyItStaysClosed(t *testing.T) {
	for _, c := range []struct {
		settings      Settings
		forced        bool
		gap           time.Duration
		pattern, want string
	}{
		{Settings{}, false, 10 * ms, "SF", "the others are still served"},
		{Settings{}, false, 3 * time.Second, "SF", "the others are still served"},
		{Settings{ConsecutiveFailures: 3}, false, 100 * ms, "SF", "no trip rule is met"},
		{Settings{}, true, 100 * ms, "FF", "it is forced to"},
	} {
		var log logbook
		inWorld(t, log.in(c.settings), func(t *testing.T, w *world) {
			if c.forced {
				w.ForceClosed()
			}
			before := len(log.said())
			w.pace(c.gap, int(time.Minute/c.gap), "S")
			w.pace(c.gap, int(70*time.Second/c.gap/2), c.pattern)
			Equal(t, w.Snapshot().WhyClosed, c.want)
			Equal(t, log.said()[before:], []string{saidFailing})
			matches(t, log.String(), `WARN.* evidence="\d+ of the last \d+ calls failed; it stays closed because `+c.want)

			w.pace(c.gap, int(2*time.Minute/c.gap), "S")
			Equal(t, w.Snapshot().WhyClosed, "")
			Equal(t, log.said()[before:], []string{saidFailing, saidWell})
		})
	}
}

func TestPausesAndChanceAddNoLinesAboutFailures(t *testing.T) {
	var log logbook
	inWorld(t, log.in(Settings{ConsecutiveFailures: 100}), func(t *testing.T, w *world) {
		for range 2000 { // 8% fail, of four calls a second
			_ = w.Call(map[bool]error{true: ErrDown}[w.rng.Float64() < 0.08])
			Sleep(250 * ms)
		}
		Sleep(time.Hour)
		w.Calls(minLogged-1, ErrDown)
		Sleep(time.Hour)
		Equal(t, log.said(), nil)

		for range 20 { // a batch, twice a minute
			w.pace(ms, 30, "SF")
			Sleep(30 * time.Second)
		}
		Equal(t, log.said(), []string{saidFailing})
		Sleep(time.Minute)
		matches(t, log.String(), `stopped failing.* evidence="no call has ended for a minute"`)
	})
}

// minLogged is how many failures it takes for the log to tell of them.
const minLogged = 5

func TestFailuresOfAnOutageAreNotToldAgain(t *testing.T) {
	var log logbook
	Bubble(t, log.in(Settings{ConsecutiveFailures: 60, OpenTimeout: time.Second}), func(t *testing.T, r *Rig) {
		r.Calls(60, ErrDown)
		Sleep(time.Second)
		r.Calls(2, nil)
		Equal(t, r.Snapshot().WhyClosed, "")
		Sleep(time.Hour)
		Equal(t, log.said(), []string{"opened", "recovered"})
	})
}

func TestRelapseIsWatchedAndItsEndIsToldOnce(t *testing.T) {
	// The next trouble comes before the tick that would tell of the end, or after it.
	for _, well := range []time.Duration{time.Minute, time.Hour} {
		var log logbook
		Bubble(t, log.in(Settings{OpenTimeout: time.Second}), func(t *testing.T, r *Rig) {
			for range 2 {
				r.Calls(6, ErrDown)
				Sleep(time.Second)
				r.Calls(1, nil)
			}
			o, lasts := r.Outage()
			Equal(t, []any{lasts, o.Recovered, o.Ended}, []any{true, time.Now(), time.Time{}})
			Sleep(well)
			r.TripWithCause(0, ErrDown)
			Equal(t, log.said(), []string{"opened", "recovered", "opened again", "recovered", "opened"})
			Equal(t, []time.Time{r.Outages()[0].Ended, r.Outages()[0].Recovered}, []time.Time{o.Recovered, {}})
		})
	}
}

func TestEveryDecisionToOpenHasItsEvidence(t *testing.T) {
	secret := errors.New("a secret")
	for _, c := range []struct {
		settings Settings
		upstream job
		want     string
	}{
		{Settings{}, takes(ms, secret), `\d+ of the last \d+ calls failed, over [\d.]+ s; usually [45]\d succeed a second`},
		{Settings{}, hangs, `\d+ calls are waiting, and none that began in the last 10 s has been answered; one usually takes 20 ms`},
		{Settings{ConsecutiveFailures: 4}, takes(ms, secret), `4 of the last 4 calls failed; ConsecutiveFailures is 4`},
		{Settings{FailureRate: 0.1, WindowCalls: 30}, takes(ms, secret), `3 of the last 30 calls failed; FailureRate is 0.1`},
		{Settings{ReadyToTrip: func(c Counts) bool { return c.Failures == 7 }}, takes(ms, secret), `7 of the last \d+ calls failed; ReadyToTrip says that is enough`},
	} {
		var log logbook
		inWorld(t, log.in(c.settings), func(t *testing.T, w *world) {
			w.warmUp(50, 20*ms)
			w.offer(50, 12*time.Second, w.calling(c.upstream))
			o, _ := w.Outage()
			matches(t, o.Evidence, "^"+c.want+"$")
			Equal(t, w.Heard()[0].Evidence, o.Evidence)
			matches(t, log.String(), `opened".*`+regexp.QuoteMeta(fmt.Sprintf("evidence=%q", o.Evidence)))
		})
	}
}

func TestUsualIsKnownOnlyWhileItIsTrue(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.Calls(100, nil)
		Equal(t, w.Snapshot().Usual, Usual{})
		Sleep(time.Minute)
		w.offer(80, 40*time.Second, w.calling(takes(20*ms, nil)))
		wantKnown := func() {
			t.Helper()
			usual := w.Snapshot().Usual
			Between(t, usual.Rate, 70, 90)
			Between(t, usual.Latency, 19*ms, 21*ms)
		}
		wantKnown()
		w.offer(80, time.Second, w.calling(takes(ms, ErrDown)))
		w.offer(1, 10*time.Minute, w.calling(takes(ms, ErrDown)))
		wantKnown() // it is what the outage is measured against
		w.Reset()
		Sleep(time.Minute)
		Equal(t, w.Snapshot().Usual, Usual{})
	})
}

func TestTicksStopOnceThereIsNothingToTell(t *testing.T) {
	for name, story := range map[string]func(*world){
		"failing": func(w *world) { w.pace(10*ms, 300, "SF") },
		"limited": func(w *world) { w.overloadUntilLimited() },
		"down":    func(w *world) { w.pace(10*ms, 300, "F") },
		"watched": func(w *world) { w.pace(100*ms, 2, "FFFFFFSSSSSSSSSSSSSSSSSSSS") },
	} {
		inWorld(t, Settings{Logger: Quiet}, func(t *testing.T, w *world) {
			story(w)
			w.callers.Wait()
			dropped := weak.Make(w.CircuitBreaker)
			w.CircuitBreaker = nil
			Sleep(150 * time.Second)
			runtime.GC()
			if dropped.Value() != nil {
				t.Errorf("%s: a timer still holds the breaker", name)
			}
		})
	}
}
