package breakermetrics_test

import (
	"iter"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/readingtest"
)

func newReader(t *testing.T, breakers ...iter.Seq[*circuitbreaker.CircuitBreaker]) *breakermetrics.Reader {
	t.Helper()
	r, err := breakermetrics.NewReader(breakers...)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func list(breakers ...*circuitbreaker.CircuitBreaker) iter.Seq[*circuitbreaker.CircuitBreaker] {
	return slices.Values(breakers)
}

func successes(r *breakermetrics.Reader) uint64 { return r.Read()[0].Calls[circuitbreaker.Success] }

func TestReadSumsNamesakesAndCountsABreakerOnce(t *testing.T) {
	a := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db", DryRun: true})
	b := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})
	readingtest.Succeed(t, a, 1)
	readingtest.Succeed(t, b, 2)
	a.ForceClosed()
	b.Trip(time.Hour)
	outage, _ := b.Outage()
	want := []breakermetrics.Reading{{
		Name:     "db",
		Counters: breakermetrics.Counters{Calls: [3]uint64{circuitbreaker.Success: 3}, Trips: 1},
		InState:  [3]uint64{circuitbreaker.StateClosed: 1, circuitbreaker.StateOpen: 1},
		Forced:   1,
		DryRun:   1,

		InOutage: 1, OutageBegan: outage.Began, OutageRule: circuitbreaker.RuleManual,
	}}
	if diff := cmp.Diff(want, newReader(t, list(a, nil, b), list(a)).Read()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestNamesakesGiveTheEarliestOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, began := circuitbreaker.MustNew(circuitbreaker.Settings{}), circuitbreaker.MustNew(circuitbreaker.Settings{}), time.Now()
		a.ForceOpen()
		time.Sleep(time.Minute)
		b.Trip(time.Hour)
		for _, breakers := range []iter.Seq[*circuitbreaker.CircuitBreaker]{list(a, b), list(b, a)} {
			if r := newReader(t, breakers).Read()[0]; r.InOutage != 2 || !r.OutageBegan.Equal(began) || r.OutageRule != circuitbreaker.RuleForced {
				t.Errorf("got %+v", r)
			}
		}
	})
}

func TestCountersCarryOnWhileTheNameIsInUse(t *testing.T) {
	group := readingtest.Group(t, 1)
	r := newReader(t, group.All())
	for round := range uint64(3) {
		readingtest.Succeed(t, group.Get("db"), 10)
		for range 2 {
			if got, want := successes(r), 11*round+10; got != want {
				t.Errorf("round %d: %d successes, want %d", round, got, want)
			}
		}
		readingtest.Succeed(t, group.Get("db"), 1) // after its last reading
		group.Get("other")
	}

	r.Read()
	group.Get("db")
	if got := successes(r); got != 0 {
		t.Errorf("%d successes under a name that was forgotten", got)
	}
}

func TestSlowReadDoesNotBringBackAnEvictedBreaker(t *testing.T) {
	group := readingtest.Group(t, 1)
	readingtest.Succeed(t, group.Get("db"), 10)
	var r *breakermetrics.Reader
	var meanwhile func()
	r = newReader(t, group.All(), func(func(*circuitbreaker.CircuitBreaker) bool) {
		if run := meanwhile; run != nil {
			meanwhile = nil
			run()
		}
	})
	r.Read()
	meanwhile = func() {
		group.Get("other")
		readingtest.Succeed(t, group.Get("db"), 1)
		r.Read()
	}
	if slow, next := successes(r), successes(r); slow != 11 || next != 11 {
		t.Errorf("got %d and then %d successes, want 11", slow, next)
	}
}
