package breakerotel

import (
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

const (
	nameKey    attribute.Key = "circuitbreaker.name"
	stateKey   attribute.Key = "circuitbreaker.state"
	outcomeKey attribute.Key = "circuitbreaker.outcome"
	ruleKey    attribute.Key = "circuitbreaker.rule"
)

// instruments are the metrics of one shard.
type instruments struct {
	status, calls, refusals, trips, active, forced, dryRun, limit, outage, outageStart metric.Int64Observable

	all []metric.Observable
}

func newInstruments(meter metric.Meter) (*instruments, error) {
	in := &instruments{}
	var errs []error
	keep := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		in.all = append(in.all, instrument)
		errs = append(errs, err)
		return instrument
	}
	total := func(name, unit, help string) metric.Int64Observable {
		return keep(meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(help)))
	}
	level := func(name, unit, help string) metric.Int64Observable {
		return keep(meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(help)))
	}
	in.status = level("circuitbreaker.status", "1", breakermetrics.StateHelp)
	in.calls = total("circuitbreaker.calls", "{call}", breakermetrics.CallsHelp)
	in.refusals = total("circuitbreaker.refusals", "{call}", breakermetrics.RefusalsHelp)
	in.trips = total("circuitbreaker.trips", "{trip}", breakermetrics.TripsHelp)
	in.active = level("circuitbreaker.active_calls", "{call}", breakermetrics.InFlightHelp)
	in.forced = level("circuitbreaker.forced", "{breaker}", breakermetrics.ForcedHelp)
	in.dryRun = level("circuitbreaker.dry_run", "{breaker}", breakermetrics.DryRunHelp)
	in.limit = level("circuitbreaker.limit", "{call}", breakermetrics.LimitHelp)
	in.outage = level("circuitbreaker.outage", "{breaker}", breakermetrics.OutageHelp)
	in.outageStart = keep(meter.Int64ObservableGauge("circuitbreaker.outage_start_time",
		metric.WithUnit("s"), metric.WithDescription(breakermetrics.OutageStartHelp)))
	return in, errors.Join(errs...)
}

func (in *instruments) observe(o metric.Observer, r row) {
	for state, n := range r.InState {
		o.ObserveInt64(in.status, int64(n), r.byState[state]...)
	}
	for outcome, n := range r.Calls {
		o.ObserveInt64(in.calls, int64(n), r.byOutcome[outcome]...)
	}
	o.ObserveInt64(in.refusals, int64(r.Refusals), r.byName...)
	o.ObserveInt64(in.trips, int64(r.Trips), r.byName...)
	o.ObserveInt64(in.active, int64(r.InFlight), r.byName...)
	o.ObserveInt64(in.forced, int64(r.Forced), r.byName...)
	o.ObserveInt64(in.dryRun, int64(r.DryRun), r.byName...)
	o.ObserveInt64(in.limit, int64(r.Limit), r.byName...)
	o.ObserveInt64(in.outage, int64(r.InOutage), r.byName...)
	if r.InOutage > 0 {
		o.ObserveInt64(in.outageStart, r.OutageBegan.Unix(), with(nameKey.String(r.Name), ruleKey.String(string(r.OutageRule)))...)
	}
}

// attributes are the attribute sets of one name. They are costly to make, and so are kept between collections.
type attributes struct {
	byName             []metric.ObserveOption
	byState, byOutcome [3][]metric.ObserveOption
}

func newAttributes(name string) *attributes {
	named := nameKey.String(name)
	a := &attributes{byName: with(named)}
	for i := range a.byState {
		a.byState[i] = with(named, stateKey.String(circuitbreaker.State(i).String()))
	}
	for i := range a.byOutcome {
		a.byOutcome[i] = with(named, outcomeKey.String(circuitbreaker.Outcome(i).String()))
	}
	return a
}

func with(attrs ...attribute.KeyValue) []metric.ObserveOption {
	return []metric.ObserveOption{metric.WithAttributeSet(attribute.NewSet(attrs...))}
}
