package breakerprom_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
)

const (
	rulesFile      = "alerts.yml"
	scrapeInterval = 30 * time.Second

	noAlert     = ""
	outageAlert = "CircuitBreakerOutage"
	forcedAlert = "CircuitBreakerForced"
)

// An incident is a breaker's life in virtual time, and the alerts that it should raise.
type incident struct {
	settings  circuitbreaker.Settings
	prepare   func(*circuitbreaker.CircuitBreaker)
	callEvery time.Duration // 0 for no calls
	// This share of the calls fails, from the first minute until the given one.
	failing     float64
	untilMinute int
	minTrips    uint64 // which shows that the breaker did flap
	oneOutage   bool
	want        []period
}

// A period is a range of minutes, at each of which alert alone is firing.
type period struct {
	from, to int
	alert    string
}

func TestAlerts(t *testing.T) {
	const busy, quiet = 20 * time.Millisecond, 5 * time.Second
	var (
		sixInARow = circuitbreaker.Settings{ConsecutiveFailures: 6}
		// For trouble from minute 1 to minute 11.
		fires = []period{{0, 5, noAlert}, {8, 11, outageAlert}, {15, 16, noAlert}}
		never = []period{{0, 16, noAlert}}
	)
	for name, in := range map[string]incident{
		"down":                      {callEvery: busy, failing: 1, untilMinute: 11, want: fires},
		"down, with few calls":      {callEvery: time.Minute, failing: 1, untilMinute: 11, want: fires},
		"down, with rare probes":    {settings: circuitbreaker.Settings{OpenTimeout: 10 * time.Minute}, callEvery: quiet, failing: 1, untilMinute: 11, want: fires},
		"flapping":                  {settings: sixInARow, callEvery: busy, failing: 0.5, untilMinute: 11, minTrips: 100, oneOutage: true, want: fires},
		"flapping slowly":           {settings: sixInARow, callEvery: time.Second, failing: 0.5, untilMinute: 11, minTrips: 2, want: fires},
		"flapping, few failures":    {settings: circuitbreaker.Settings{ConsecutiveFailures: 2}, callEvery: busy, failing: 0.1, untilMinute: 11, minTrips: 100, want: fires},
		"half fail, by default":     {callEvery: busy, failing: 0.5, untilMinute: 11, want: fires},
		"down, forced closed":       {prepare: (*circuitbreaker.CircuitBreaker).ForceClosed, callEvery: quiet, failing: 1, untilMinute: 11, want: fires},
		"down, in a dry run":        {settings: circuitbreaker.Settings{DryRun: true}, callEvery: busy, failing: 1, untilMinute: 11, want: fires},
		"dry run, with rare probes": {settings: circuitbreaker.Settings{DryRun: true, OpenTimeout: 10 * time.Minute}, callEvery: quiet, failing: 1, untilMinute: 11, want: fires},
		"hung at MaxConcurrent":     {settings: circuitbreaker.Settings{MaxConcurrent: 1}, prepare: hang, callEvery: quiet, want: []period{{0, 4, noAlert}, {7, 9, outageAlert}}},
		"a few calls fail":          {callEvery: busy, failing: 0.1, untilMinute: 16, want: never},
		"down for a minute":         {callEvery: busy, failing: 1, untilMinute: 2, minTrips: 1, want: never},
		"tripped, then not used":    {prepare: func(cb *circuitbreaker.CircuitBreaker) { cb.Trip(0) }, want: never},
		"a dry run that is hasty":   {settings: circuitbreaker.Settings{DryRun: true, ConsecutiveFailures: 2}, callEvery: busy, failing: 0.1, untilMinute: 16, minTrips: 100, want: never},
		"maintenance, forgotten":    {prepare: (*circuitbreaker.CircuitBreaker).ForceOpen, callEvery: quiet, want: []period{{0, 239, noAlert}, {241, 245, forcedAlert}}},
	} {
		t.Run(name, func(t *testing.T) {
			promtool, err := exec.LookPath("promtool")
			if err != nil && os.Getenv("CI") != "" {
				t.Fatal(err)
			}
			if err != nil {
				t.Skip("skipping the alerts: they need promtool on PATH")
			}
			var samples map[string][]string
			synctest.Test(t, func(t *testing.T) { samples = in.run(t) })
			if out, err := exec.Command(promtool, "test", "rules", writeUnitTest(t, samples, in.want)).CombinedOutput(); err != nil {
				t.Errorf("promtool: %v\n%s", err, out)
			}
		})
	}
}

func hang(cb *circuitbreaker.CircuitBreaker) { must(cb.Allow(context.Background())) }

// run returns the value of each series at each scrape.
func (in incident) run(t *testing.T) map[string][]string {
	in.settings.Name = "db"
	cb, registry := circuitbreaker.MustNew(in.settings), prometheus.NewPedanticRegistry()
	registry.MustRegister(breakerprom.NewCollector(slices.Values([]*circuitbreaker.CircuitBreaker{cb})))
	if in.prepare != nil {
		in.prepare(cb)
	}
	go in.call(t.Context(), cb)

	samples := map[string][]string{}
	scrapes := 1 + int(time.Duration(in.want[len(in.want)-1].to)*time.Minute/scrapeInterval)
	for i := range scrapes {
		for _, sample := range must(expfmt.ExtractSamples(&expfmt.DecodeOptions{}, must(registry.Gather())...)) {
			sample.Metric[model.InstanceLabel] = "host:9100" // as Prometheus adds
			series := sample.Metric.String()
			if samples[series] == nil {
				samples[series] = slices.Repeat([]string{"stale"}, scrapes)
			}
			samples[series][i] = sample.Value.String()
		}
		time.Sleep(scrapeInterval)
	}
	if trips := cb.Snapshot().Trips; trips < in.minTrips {
		t.Errorf("the breaker tripped %d times, want at least %d", trips, in.minTrips)
	}
	if outages := cb.Outages(); in.oneOutage && len(outages) != 1 {
		t.Errorf("the outages are %+v, want one", outages)
	}
	return samples
}

func (in incident) call(ctx context.Context, cb *circuitbreaker.CircuitBreaker) {
	start, random, tick := time.Now(), rand.New(rand.NewPCG(1, 2)), time.Tick(in.callEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		_ = cb.Run(ctx, func(context.Context) error {
			if minute := int(time.Since(start).Minutes()); minute >= 1 && minute < in.untilMinute && random.Float64() < in.failing {
				return errors.New("down")
			}
			return nil
		})
	}
}

// writeUnitTest writes a file for "promtool test rules", in JSON, which is YAML too.
func writeUnitTest(t *testing.T, samples map[string][]string, want []period) (path string) {
	type object = map[string]any
	var input, checks []object
	for series, values := range samples {
		input = append(input, object{"series": series, "values": strings.Join(values, " ")})
	}
	for _, p := range want {
		var firing []object
		if p.alert != noAlert {
			firing = []object{{"labels": fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing", instance="host:9100", name="db"}`, p.alert), "value": 1}}
		}
		for minute := p.from; minute <= p.to; minute++ {
			checks = append(checks, object{"expr": `ALERTS{alertstate="firing"}`, "eval_time": fmt.Sprint(minute, "m"), "exp_samples": firing})
		}
	}
	path = filepath.Join(t.TempDir(), "test.json")
	err := os.WriteFile(path, must(json.Marshal(object{
		"rule_files":          []string{must(filepath.Abs(rulesFile))},
		"evaluation_interval": scrapeInterval.String(),
		"tests":               []object{{"interval": scrapeInterval.String(), "input_series": input, "promql_expr_test": checks}},
	})), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
