package breakerotel_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/readingtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// points are the data points of a collection, each under "metric unit kind attributes".
type points map[string]int64

// register returns a function that collects from a provider with default settings.
func register(t *testing.T, group *circuitbreaker.Group, opts ...sdkmetric.ManualReaderOption) (func() points, metric.Registration) {
	t.Helper()
	reader := sdkmetric.NewManualReader(opts...)
	registration := registerWith(t, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), group)
	return func() points { return collect(t, reader) }, registration
}

func registerWith(t *testing.T, provider metric.MeterProvider, group *circuitbreaker.Group) metric.Registration {
	t.Helper()
	registration, err := breakerotel.Register(provider, group.All())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = registration.Unregister() })
	return registration
}

func collect(t *testing.T, reader sdkmetric.Reader) points {
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &collected); err != nil {
		t.Error(err)
	}
	all := points{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			kind, list := kindOf(m.Data)
			for _, p := range list {
				if name, ok := p.Attributes.Value("circuitbreaker.name"); !ok || !utf8.ValidString(name.AsString()) {
					t.Errorf("%s has no valid name in %v", m.Name, p.Attributes.ToSlice())
				}
				all[m.Name+" "+m.Unit+" "+kind+" "+p.Attributes.Encoded(attribute.DefaultEncoder())] += p.Value
			}
		}
	}
	return all
}

func kindOf(data metricdata.Aggregation) (string, []metricdata.DataPoint[int64]) {
	if gauge, ok := data.(metricdata.Gauge[int64]); ok {
		return "gauge", gauge.DataPoints
	}
	sum := data.(metricdata.Sum[int64])
	return map[bool]string{true: "total", false: "level"}[sum.IsMonotonic], sum.DataPoints
}

// calls adds up the calls of all names, and fails if any count is negative.
func (p points) calls(t *testing.T) (sum int64) {
	t.Helper()
	for key, n := range p {
		if strings.HasPrefix(key, "circuitbreaker.calls ") {
			if sum += n; n < 0 {
				t.Errorf("%s is %d", key, n)
			}
		}
	}
	return sum
}

var delta = sdkmetric.WithTemporalitySelector(sdkmetric.DeltaTemporalitySelector)

// pointsEach is how many points a breaker has while all is well.
const pointsEach = 13

const successes = "circuitbreaker.calls {call} total circuitbreaker.name=db,circuitbreaker.outcome=success"

func TestValuesUntilUnregistered(t *testing.T) {
	group := readingtest.Group(t, 0)
	collect, registration := register(t, group)
	readingtest.Exercise(t, group.Get("db"))
	outage, _ := group.Get("db").Outage()
	want := points{
		"circuitbreaker.forced {breaker} level circuitbreaker.name=db":                               0,
		"circuitbreaker.dry_run {breaker} level circuitbreaker.name=db":                              0,
		"circuitbreaker.status 1 level circuitbreaker.name=db,circuitbreaker.state=closed":           0,
		"circuitbreaker.status 1 level circuitbreaker.name=db,circuitbreaker.state=open":             1,
		"circuitbreaker.status 1 level circuitbreaker.name=db,circuitbreaker.state=half-open":        0,
		"circuitbreaker.trips {trip} total circuitbreaker.name=db":                                   2,
		"circuitbreaker.limit {call} level circuitbreaker.name=db":                                   0,
		"circuitbreaker.outage {breaker} level circuitbreaker.name=db":                               1,
		"circuitbreaker.outage_start_time s gauge circuitbreaker.name=db,circuitbreaker.rule=manual": outage.Began.Unix(),
		successes: 3,
		"circuitbreaker.calls {call} total circuitbreaker.name=db,circuitbreaker.outcome=failure": 4,
		"circuitbreaker.calls {call} total circuitbreaker.name=db,circuitbreaker.outcome=ignored": 5,
		"circuitbreaker.active_calls {call} level circuitbreaker.name=db":                         6,
		"circuitbreaker.refusals {call} total circuitbreaker.name=db":                             7,
	}
	for range 2 {
		if diff := cmp.Diff(want, collect()); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	if err := registration.Unregister(); err != nil {
		t.Fatal(err)
	}
	if got := collect(); len(got) != 0 {
		t.Errorf("after Unregister: %v", got)
	}
}

func TestForcedDryRunAndLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := readingtest.Special(t)
		collect, _ := register(t, group)
		got := collect()
		for key, want := range (points{
			"circuitbreaker.forced {breaker} level circuitbreaker.name=forced":   1,
			"circuitbreaker.dry_run {breaker} level circuitbreaker.name=dry-run": 1,
			"circuitbreaker.limit {call} level circuitbreaker.name=limited":      int64(group.Get("limited").Snapshot().Limit),
			"circuitbreaker.outage {breaker} level circuitbreaker.name=limited":  1,
		}) {
			if got[key] != want {
				t.Errorf("%s is %d, want %d", key, got[key], want)
			}
		}
	})
}

func TestDeltaReaderGetsDifferences(t *testing.T) {
	group := readingtest.Group(t, 0)
	collect, _ := register(t, group, delta)
	for _, calls := range []int{3, 0, 2} {
		readingtest.Succeed(t, group.Get("db"), calls)
		if got := collect()[successes]; got != int64(calls) {
			t.Errorf("got %d successes, want %d", got, calls)
		}
	}
}

func TestDeltaOfAMemberThatIsMadeAgain(t *testing.T) {
	for _, otherReaderSeesTheGap := range []bool{false, true} {
		group, slow, quick := readingtest.Group(t, 1), sdkmetric.NewManualReader(delta), sdkmetric.NewManualReader(delta)
		registerWith(t, sdkmetric.NewMeterProvider(sdkmetric.WithReader(slow), sdkmetric.WithReader(quick)), group)
		for _, calls := range []int{1000, 1, 5, 2} {
			readingtest.Succeed(t, group.Get("db"), calls)
			if a, b := collect(t, slow).calls(t), collect(t, quick).calls(t); a != int64(calls) || b != int64(calls) {
				t.Errorf("gap seen: %t: the readers got %d and %d calls, want %d", otherReaderSeesTheGap, a, b, calls)
			}
			group.Get("other")
			if otherReaderSeesTheGap {
				collect(t, quick)
			}
		}
	}
}

func TestDeltaWhenKeysAreAddedToManyBreakers(t *testing.T) {
	for _, maxKeys := range []int{0, 700} {
		group := readingtest.Group(t, maxKeys)
		collect, _ := register(t, group, delta)
		for i := range 700 {
			readingtest.Succeed(t, group.Get("old"+strconv.Itoa(i)), 10)
		}
		if got := collect().calls(t); got != 7000 {
			t.Errorf("%d calls at first, want 7000", got)
		}
		for i := range 10 {
			readingtest.Succeed(t, group.Get("new"+strconv.Itoa(i)), 1)
		}
		if got := collect().calls(t); got != 10 {
			t.Errorf("%d calls on new keys, want 10", got)
		}
	}
}

func TestTwoReadersWhileMembersComeAndGo(t *testing.T) {
	group, a, b := readingtest.Group(t, 4), sdkmetric.NewManualReader(delta), sdkmetric.NewManualReader(delta)
	registerWith(t, sdkmetric.NewMeterProvider(sdkmetric.WithReader(a), sdkmetric.WithReader(b)), group)
	var wg sync.WaitGroup
	for seed, reader := range []sdkmetric.Reader{a, b} {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for range 50 {
				readingtest.Succeed(t, group.Get(strconv.Itoa(random.IntN(6))), random.IntN(20))
				collect(t, reader).calls(t)
			}
		})
	}
	wg.Wait()
}

func TestAwkwardNamesStayApart(t *testing.T) {
	collect, _ := register(t, readingtest.Group(t, 0, readingtest.AwkwardNames...))
	if got, want := len(collect()), pointsEach*len(readingtest.AwkwardNames); got != want {
		t.Errorf("%d points, want %d", got, want)
	}
}

func TestEvictedBreakersLeaveNoPoints(t *testing.T) {
	group := readingtest.Group(t, 1, "db")
	collect, _ := register(t, group)
	collect()
	group.Get("other")
	if points := collect(); len(points) != pointsEach {
		t.Errorf("got %v, want the points of one breaker", points)
	}
}

func TestNoBreakerOfAFullGroupIsMerged(t *testing.T) {
	group, reader := readingtest.Group(t, 0), sdkmetric.NewManualReader()
	registration := registerWith(t, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), group)
	for i := range 10_000 {
		group.Get(strconv.Itoa(i))
	}
	if got := len(collect(t, reader)); got != pointsEach*10_000 {
		t.Errorf("%d points for 10,000 breakers, want %d each", got, pointsEach)
	}
	if err := registration.Unregister(); err != nil || len(collect(t, reader)) != 0 {
		t.Errorf("points are left after Unregister, which returned %v", err)
	}
}

func TestTwoRegistrationsDoNotShareALimit(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	for _, prefix := range []string{"a", "b"} {
		group := readingtest.Group(t, 0)
		for i := range 400 {
			group.Get(prefix + strconv.Itoa(i))
		}
		registerWith(t, provider, group)
	}
	if got := len(collect(t, reader)); got != pointsEach*800 {
		t.Errorf("%d points for 800 breakers, want %d each", got, pointsEach)
	}
}

func TestFewBreakersHaveThePlainScope(t *testing.T) {
	for range 2 { // also after an earlier registration was undone
		reader := sdkmetric.NewManualReader()
		registration := registerWith(t, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), readingtest.Group(t, 0, "a", "b"))
		var got metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &got); err != nil || len(got.ScopeMetrics) != 1 || got.ScopeMetrics[0].Scope.Attributes.Len() != 0 {
			t.Errorf("got %+v, %v", got.ScopeMetrics, err)
		}
		_ = registration.Unregister()
	}
}

func TestMistakesAreNamed(t *testing.T) {
	provider := sdkmetric.NewMeterProvider()
	message := func(_ metric.Registration, err error) string { return fmt.Sprint(err) }
	for want, got := range map[string]string{
		"breakerotel: the meter provider is nil":         message(breakerotel.Register(nil, readingtest.Group(t, 0).All())),
		"breakerotel: no sequence of breakers was given": message(breakerotel.Register(provider)),
		"breakerotel: sequence 1 of breakers is nil":     message(breakerotel.Register(provider, nil)),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
