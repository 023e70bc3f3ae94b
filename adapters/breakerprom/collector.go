// Package breakerprom publishes circuit breakers as Prometheus metrics.
package breakerprom

import (
	"iter"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

var (
	state       = describe("circuitbreaker_state", breakermetrics.StateHelp, "state")
	calls       = describe("circuitbreaker_calls_total", breakermetrics.CallsHelp, "outcome")
	refusals    = describe("circuitbreaker_refusals_total", breakermetrics.RefusalsHelp)
	trips       = describe("circuitbreaker_trips_total", breakermetrics.TripsHelp)
	inFlight    = describe("circuitbreaker_calls_in_flight", breakermetrics.InFlightHelp)
	forced      = describe("circuitbreaker_forced", breakermetrics.ForcedHelp)
	dryRun      = describe("circuitbreaker_dry_run", breakermetrics.DryRunHelp)
	limit       = describe("circuitbreaker_limit", breakermetrics.LimitHelp)
	outage      = describe("circuitbreaker_outage", breakermetrics.OutageHelp)
	outageStart = describe("circuitbreaker_outage_start_time_seconds", breakermetrics.OutageStartHelp, "rule")
)

// These are in the order of their names, as the readings are, so that the registry finds the series sorted.
var (
	states   = []circuitbreaker.State{circuitbreaker.StateClosed, circuitbreaker.StateHalfOpen, circuitbreaker.StateOpen}
	outcomes = []circuitbreaker.Outcome{circuitbreaker.Failure, circuitbreaker.Ignored, circuitbreaker.Success}
)

func describe(metric, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(metric, help, append([]string{"name"}, labels...), nil)
}

// NewCollector returns a collector that reads the breakers at each scrape, and so adds nothing to a call. Give it
// [circuitbreaker.Group.All] for a group and [slices.Values] for single breakers. A registry takes one such
// collector, so pass them all at once. NewCollector panics if there is no sequence, or one is nil.
//
// Each series has the breaker's name as its label "name". Breakers that share a name are added up.
func NewCollector(breakers ...iter.Seq[*circuitbreaker.CircuitBreaker]) prometheus.Collector {
	reader, err := breakermetrics.NewReader(breakers...)
	if err != nil {
		panic("breakerprom: " + err.Error())
	}
	return &collector{reader}
}

type collector struct{ reader *breakermetrics.Reader }

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{state, calls, refusals, trips, inFlight, forced, dryRun, limit, outage, outageStart} {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	send := func(desc *prometheus.Desc, kind prometheus.ValueType, n uint64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, kind, float64(n), labels...)
	}
	for _, r := range c.reader.Read() {
		for _, s := range states {
			send(state, prometheus.GaugeValue, r.InState[s], r.Name, s.String())
		}
		for _, o := range outcomes {
			send(calls, prometheus.CounterValue, r.Calls[o], r.Name, o.String())
		}
		send(refusals, prometheus.CounterValue, r.Refusals, r.Name)
		send(trips, prometheus.CounterValue, r.Trips, r.Name)
		send(inFlight, prometheus.GaugeValue, r.InFlight, r.Name)
		send(forced, prometheus.GaugeValue, r.Forced, r.Name)
		send(dryRun, prometheus.GaugeValue, r.DryRun, r.Name)
		send(limit, prometheus.GaugeValue, r.Limit, r.Name)
		send(outage, prometheus.GaugeValue, r.InOutage, r.Name)
		if r.InOutage > 0 {
			send(outageStart, prometheus.GaugeValue, uint64(r.OutageBegan.Unix()), r.Name, string(r.OutageRule))
		}
	}
}
