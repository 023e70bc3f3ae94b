package breakerprom_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/readingtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestValuesAndLint(t *testing.T) {
	group := readingtest.Group(t, 0)
	collector := breakerprom.NewCollector(group.All())
	readingtest.Exercise(t, group.Get("db"))
	outage, _ := group.Get("db").Outage()
	want := `
# HELP circuitbreaker_calls_in_flight Calls that the circuit breaker admitted and that have no outcome yet.
# TYPE circuitbreaker_calls_in_flight gauge
circuitbreaker_calls_in_flight{name="db"} 6
# HELP circuitbreaker_calls_total Calls that the circuit breaker admitted and that have ended, by outcome.
# TYPE circuitbreaker_calls_total counter
circuitbreaker_calls_total{name="db",outcome="failure"} 4
circuitbreaker_calls_total{name="db",outcome="ignored"} 5
circuitbreaker_calls_total{name="db",outcome="success"} 3
# HELP circuitbreaker_dry_run 1 while the circuit breaker is in a dry run, and otherwise 0.
# TYPE circuitbreaker_dry_run gauge
circuitbreaker_dry_run{name="db"} 0
# HELP circuitbreaker_forced 1 while the circuit breaker is forced open or closed, and otherwise 0.
# TYPE circuitbreaker_forced gauge
circuitbreaker_forced{name="db"} 0
# HELP circuitbreaker_limit The limit that the circuit breaker has put on calls in flight during overload, or 0 if there is none.
# TYPE circuitbreaker_limit gauge
circuitbreaker_limit{name="db"} 0
# HELP circuitbreaker_outage 1 while an outage is going on, and otherwise 0.
# TYPE circuitbreaker_outage gauge
circuitbreaker_outage{name="db"} 1
# HELP circuitbreaker_outage_start_time_seconds When the outage that is going on began, in seconds since 1970, by the rule that began it.
# TYPE circuitbreaker_outage_start_time_seconds gauge
circuitbreaker_outage_start_time_seconds{name="db",rule="manual"} ` + fmt.Sprint(outage.Began.Unix()) + `
# HELP circuitbreaker_refusals_total Calls that the circuit breaker refused or, in a dry run, would have refused.
# TYPE circuitbreaker_refusals_total counter
circuitbreaker_refusals_total{name="db"} 7
# HELP circuitbreaker_state 1 for the state that the circuit breaker is in, and 0 for the others.
# TYPE circuitbreaker_state gauge
circuitbreaker_state{name="db",state="closed"} 0
circuitbreaker_state{name="db",state="half-open"} 0
circuitbreaker_state{name="db",state="open"} 1
# HELP circuitbreaker_trips_total Times that the circuit breaker went from closed to open.
# TYPE circuitbreaker_trips_total counter
circuitbreaker_trips_total{name="db"} 2
`
	if err := testutil.CollectAndCompare(collector, strings.NewReader(want)); err != nil {
		t.Error(err)
	}
	if problems, err := testutil.CollectAndLint(collector); err != nil || len(problems) > 0 {
		t.Errorf("promlint: %v, %v", problems, err)
	}
}

func TestForcedDryRunAndLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := readingtest.Special(t)
		text := must(testutil.CollectAndFormat(breakerprom.NewCollector(group.All()), expfmt.TypeTextPlain,
			"circuitbreaker_forced", "circuitbreaker_dry_run", "circuitbreaker_limit", "circuitbreaker_outage"))
		var got []string
		for line := range strings.Lines(string(text)) {
			if !strings.HasPrefix(line, "#") && !strings.HasSuffix(line, " 0\n") {
				got = append(got, strings.TrimSpace(line))
			}
		}
		want := []string{
			`circuitbreaker_dry_run{name="dry-run"} 1`,
			`circuitbreaker_forced{name="forced"} 1`,
			fmt.Sprint(`circuitbreaker_limit{name="limited"} `, group.Get("limited").Snapshot().Limit),
			`circuitbreaker_outage{name="limited"} 1`,
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestScrapeSurvivesAwkwardAndRepeatedNames(t *testing.T) {
	one, other := readingtest.Group(t, 0, readingtest.AwkwardNames...), readingtest.Group(t, 0, readingtest.AwkwardNames...)
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(breakerprom.NewCollector(one.All(), other.All(), one.All()))
	server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	defer server.Close()

	resp, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		t.Fatal(resp.Status, err)
	}
	if got, want := len(families["circuitbreaker_trips_total"].GetMetric()), len(readingtest.AwkwardNames); got != want {
		t.Errorf("%d series for %d names", got, want)
	}
}

func TestEvictedBreakersLeaveNoSeries(t *testing.T) {
	group := readingtest.Group(t, 2)
	collector := breakerprom.NewCollector(group.All())
	for i := range 5 {
		group.Get(strconv.Itoa(i))
		if got, want := testutil.CollectAndCount(collector, "circuitbreaker_trips_total"), min(i+1, 2); got != want {
			t.Errorf("%d series, want %d", got, want)
		}
	}
}

func TestStalledScrapeBlocksNoCall(t *testing.T) {
	group := readingtest.Group(t, 0, "db")
	metrics := make(chan prometheus.Metric)
	go func() {
		breakerprom.NewCollector(group.All()).Collect(metrics)
		close(metrics)
	}()
	<-metrics
	readingtest.Exercise(t, group.Get("db"))
	readingtest.Exercise(t, group.Get("new"))
	rest := 0
	for range metrics {
		rest++
	}
	if rest != 12 {
		t.Errorf("%d more series, want 12", rest)
	}
}

func TestScrapeWhileMembersComeAndGo(t *testing.T) {
	group, registry := readingtest.Group(t, 8), prometheus.NewPedanticRegistry()
	registry.MustRegister(breakerprom.NewCollector(group.All()))
	ctx, stop := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			cb := group.Get(strconv.Itoa(i % 12))
			_ = cb.Run(ctx, func(context.Context) error { return circuitbreaker.ErrOpenState })
			cb.Reset()
		}
	})
	for range 100 {
		if _, err := registry.Gather(); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNilSequenceIsNamed(t *testing.T) {
	defer func() {
		if got := fmt.Sprint(recover()); got != "breakerprom: sequence 2 of breakers is nil" {
			t.Errorf("recovered %q", got)
		}
	}()
	breakerprom.NewCollector(readingtest.Group(t, 0).All(), nil)
}
