package coretest

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func TestOutageOutlivesItsGenerations(t *testing.T) {
	Bubble(t, Settings{ConsecutiveFailures: 2, OpenTimeout: time.Second, MaxConcurrent: 1}, func(t *testing.T, r *Rig) {
		p := r.Admit()
		r.Refused(ErrMaxConcurrent) // before the outage, so not one of its refusals
		p.Cancel()
		Equal(t, len(r.Outages()), 0)
		r.Calls(2, ErrDown)
		want := Outage{Began: time.Now(), Rule: RuleConsecutiveFailures, Cause: ErrDown, Refused: 121, Probes: 120, Trips: 1}
		want.Evidence = "2 of the last 2 calls failed; ConsecutiveFailures is 2"
		want.Latest = Finding{Rule: RuleProbeFailed, Cause: ErrSkip, Evidence: "the probe failed"}
		for range 120 {
			r.Refused(ErrOpenState)
			Sleep(time.Second)
			r.Calls(1, ErrSkip)
		}
		r.Refused(ErrOpenState)
		got, lasts := r.Outage()
		Equal(t, []any{got, lasts, r.Outages()}, []any{want, true, []Outage{want}})

		Sleep(time.Second)
		r.Calls(1, nil)
		want.Ended, want.Probes = time.Now(), 121
		Sleep(time.Hour)
		got, lasts = r.Outage()
		Equal(t, []any{got, lasts, r.Outages()}, []any{Outage{}, false, []Outage{want}})
	})
}

func TestRelapsesBelongToOneOutage(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		lasts := func() bool { _, lasts := r.Outage(); return lasts }
		flap := func() { r.TripWithCause(time.Second, ErrDown); Sleep(time.Second); r.Calls(1, nil) }
		flap()
		Equal(t, lasts(), false)
		for range 3 {
			Sleep(time.Minute - 1)
			flap()
			Equal(t, lasts(), true)
		}
		recovered := time.Now()
		Sleep(time.Minute)
		o := r.Outages()
		Equal(t, []any{lasts(), len(o), o[0].Trips, o[0].Ended}, []any{false, 1, uint64(4), recovered})

		flap()
		flap()
		r.Reset() // ends it for good
		Equal(t, lasts(), false)
		flap()
		Equal(t, len(r.Outages()), 3)
	})
}

func TestSixteenOutagesAreKept(t *testing.T) {
	Bubble(t, Settings{}, func(t *testing.T, r *Rig) {
		var began []time.Time
		for range 20 {
			r.Reset()
			Sleep(time.Second)
			began = append(began, time.Now())
			r.ForceOpen()
		}
		Equal(t, []any{len(r.Outages()), r.Outages()[0].Began}, []any{17, began[3]})
		r.Reset()
		Equal(t, []any{len(r.Outages()), r.Outages()[0].Began}, []any{16, began[4]})
	})
}

func TestOutageNamesItsRule(t *testing.T) {
	fail := func(r *Rig) { r.Calls(1, ErrDown) }
	for want, c := range map[Rule]struct {
		s     Settings
		open  func(*Rig)
		cause error
	}{
		RuleFailureRate: {Settings{FailureRate: 1, MinCalls: 1}, fail, ErrDown},
		RuleReadyToTrip: {Settings{ReadyToTrip: func(Counts) bool { return true }}, fail, ErrDown},
		RuleManual:      {open: func(r *Rig) { r.Trip(0); r.TripWithCause(time.Hour, ErrDown) }},
		RuleHealthCheck: {open: func(r *Rig) { r.TripWithCause(0, ErrDown) }, cause: ErrDown},
		RuleForced:      {open: func(r *Rig) { r.ForceOpen() }},
	} {
		Bubble(t, c.s, func(t *testing.T, r *Rig) {
			c.open(r)
			o, _ := r.Outage()
			Equal(t, []any{o.Rule, o.Cause, r.Last().Err, r.Refusal(ErrOpenState).Cause}, []any{want, c.cause, c.cause, c.cause})
		})
	}
}

func TestRecentFailureRateFollowsAnOutage(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		w.offer(5, 10*time.Minute, w.calling(takes(ms, nil)))
		Equal(t, w.RecentFailureRate(), 0)
		w.offer(5, 20*time.Second, w.calling(takes(ms, ErrDown)))
		Equal(t, w.RecentFailureRate(), 1)
		Sleep(time.Hour)
		Equal(t, w.RecentFailureRate(), 1)
		w.Calls(3, nil)
		w.Calls(1, ErrDown)
		Equal(t, w.RecentFailureRate(), 0.25)
		Sleep(15 * time.Second)
		Equal(t, w.RecentFailureRate(), 0)
	})
}

// messages returns the level and the message of each line of a log.
func messages(log string) []string {
	return regexp.MustCompile(`(?m)^level=\w+ msg="[^"]*"`).FindAllString(log, -1)
}

func TestLogTellsAFlappingOutageInFourLinesAndAReminder(t *testing.T) {
	var log strings.Builder
	inWorld(t, Settings{ConsecutiveFailures: 6, Logger: textLogger(&log, slog.LevelInfo)}, func(t *testing.T, w *world) {
		for range 60_000 {
			_ = w.Call([]error{nil, ErrDown}[w.rng.IntN(2)])
			Sleep(10 * ms)
		}
		w.offer(10, 2*time.Minute, w.calling(takes(ms, nil)))
		Between(t, w.trips(), 200, 600)
		Equal(t, len(w.Outages()), 1)
	})
	Equal(t, messages(log.String()), []string{
		`level=WARN msg="circuit breaker opened"`, `level=INFO msg="circuit breaker recovered"`,
		`level=WARN msg="circuit breaker opened again"`, `level=WARN msg="circuit breaker is still refusing calls"`,
		`level=INFO msg="circuit breaker recovered"`,
	})
	Equal(t, regexp.MustCompile(`after=(9m5|10m)\S+ refused=\d+ trips=\d{3}\n$`).MatchString(log.String()), true)
}

func TestLogTellsOfALimit(t *testing.T) {
	var log strings.Builder
	inWorld(t, Settings{Logger: textLogger(&log, slog.LevelInfo)}, func(t *testing.T, w *world) {
		call := within(time.Second, w.calling(server(always(10*ms))))
		for range 3 {
			w.offer(300, 5*time.Second, call)
			w.offer(20, 15*time.Second, call)
		}
		Sleep(time.Minute + 5*time.Second)
		Equal(t, len(w.Outages()), 1)
	})
	Equal(t, messages(log.String()), []string{
		`level=WARN msg="circuit breaker is limiting calls"`, `level=INFO msg="circuit breaker lifted its limit"`,
		`level=INFO msg="circuit breaker recovered"`,
		`level=WARN msg="circuit breaker is limiting calls"`, `level=INFO msg="circuit breaker recovered"`,
	})
}

func TestLogTellsAHealthChecksCauseOnce(t *testing.T) {
	var log strings.Builder
	Bubble(t, Settings{Name: "db", Logger: textLogger(&log, slog.LevelInfo)}, func(_ *testing.T, r *Rig) {
		for range 10 {
			r.TripWithCause(time.Second, ErrDown)
			Sleep(2 * time.Second)
		}
	})
	Equal(t, log.String(), `level=WARN msg="circuit breaker opened" breaker=db reason=manual cause=down period=1s`+"\n")
}
