package breakerotel_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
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

// register returns a function that collects, and gives each point under "metric unit kind attributes".
func register(t *testing.T, group *circuitbreaker.Group, opts ...sdkmetric.ManualReaderOption) (func() map[string]int64, metric.Registration) {
	t.Helper()
	reader := sdkmetric.NewManualReader(opts...)
	registration, err := breakerotel.Register(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), group.All())
	if err != nil {
		t.Fatal(err)
	}
	return func() map[string]int64 {
		var collected metricdata.ResourceMetrics
		if err := reader.Collect(t.Context(), &collected); err != nil {
			t.Fatal(err)
		}
		points := map[string]int64{}
		for _, scope := range collected.ScopeMetrics {
			for _, m := range scope.Metrics {
				sum := m.Data.(metricdata.Sum[int64])
				kind := map[bool]string{true: "total", false: "level"}[sum.IsMonotonic]
				for _, p := range sum.DataPoints {
					if name, _ := p.Attributes.Value("circuitbreaker.name"); !utf8.ValidString(name.AsString()) {
						t.Errorf("the name %q is not UTF-8", name.AsString())
					}
					points[fmt.Sprint(m.Name, " ", m.Unit, " ", kind, " ", p.Attributes.Encoded(attribute.DefaultEncoder()))] = p.Value
				}
			}
		}
		return points
	}, registration
}

const successes = "circuitbreaker.calls {call} total circuitbreaker.name=db,circuitbreaker.outcome=success"

func TestValuesUntilUnregistered(t *testing.T) {
	group := readingtest.Group(t, 0)
	collect, registration := register(t, group)
	readingtest.Exercise(t, group.Get("db"))
	want := map[string]int64{
		"circuitbreaker.status 1 level circuitbreaker.name=db,circuitbreaker.state=closed":    0,
		"circuitbreaker.status 1 level circuitbreaker.name=db,circuitbreaker.state=open":      1,
		"circuitbreaker.status 1 level circuitbreaker.name=db,circuitbreaker.state=half-open": 0,
		"circuitbreaker.trips {trip} total circuitbreaker.name=db":                            2,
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

func TestDeltaReaderGetsDifferences(t *testing.T) {
	group := readingtest.Group(t, 0)
	collect, _ := register(t, group, sdkmetric.WithTemporalitySelector(sdkmetric.DeltaTemporalitySelector))
	for _, calls := range []int64{3, 0, 2} {
		for range calls {
			_ = group.Get("db").Run(t.Context(), func(context.Context) error { return nil })
		}
		if got := collect()[successes]; got != calls {
			t.Errorf("got %d successes, want %d", got, calls)
		}
	}
}

func TestAwkwardNamesStayApart(t *testing.T) {
	collect, _ := register(t, readingtest.Group(t, 0, readingtest.AwkwardNames...))
	if got, want := len(collect()), 9*len(readingtest.AwkwardNames); got != want {
		t.Errorf("%d points, want %d", got, want)
	}
}

func TestEvictedBreakersLeaveNoPoints(t *testing.T) {
	group := readingtest.Group(t, 1, "db")
	collect, _ := register(t, group)
	collect()
	group.Get("other")
	if points := collect(); len(points) != 9 {
		t.Errorf("got %v, want the 9 points of one breaker", points)
	}
}

func TestDefaultCardinalityLimit(t *testing.T) {
	group := readingtest.Group(t, 0)
	collect, _ := register(t, group)
	for i := range 666 {
		group.Get(strconv.Itoa(i))
	}
	if got := len(collect()); got != 9*666 {
		t.Errorf("%d points for 666 breakers, want 9 each", got)
	}

	for i := range 3000 {
		if cb := group.Get(strconv.Itoa(i)); i%100 == 0 {
			cb.ForceOpen()
		}
	}
	points := collect()
	for i := 0; i < 3000; i += 100 {
		if points[fmt.Sprintf("circuitbreaker.status 1 level circuitbreaker.name=%d,circuitbreaker.state=open", i)] != 1 {
			t.Errorf("open breaker %d is lost in the overflow", i)
		}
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
