// Package breakerotel publishes circuit breakers as OpenTelemetry metrics.
package breakerotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/reading"
)

const (
	scope = "github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"

	nameKey    attribute.Key = "circuitbreaker.name"
	stateKey   attribute.Key = "circuitbreaker.state"
	outcomeKey attribute.Key = "circuitbreaker.outcome"
)

// Register makes provider read the breakers at each collection, which adds nothing to a call, until the
// registration is undone. Give it [circuitbreaker.Group.All] for a group and [slices.Values] for single breakers.
//
// Each data point has the breaker's name as its attribute "circuitbreaker.name". Breakers that share a name are
// added up. A breaker has three points in two of the instruments, so for more than 666 breakers raise the SDK's
// cardinality limit, which is 2,000 by default.
func Register(provider metric.MeterProvider, breakers ...iter.Seq[*circuitbreaker.CircuitBreaker]) (metric.Registration, error) {
	if provider == nil {
		return nil, errors.New("breakerotel: the meter provider is nil")
	}
	e := &exporter{sources: slices.Clone(breakers)}
	if err := e.sources.Validate(); err != nil {
		return nil, fmt.Errorf("breakerotel: %w", err)
	}

	meter := provider.Meter(scope)
	var errs []error
	total := func(name, unit, help string) metric.Int64Observable {
		instrument, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return instrument
	}
	level := func(name, unit, help string) metric.Int64Observable {
		instrument, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(help))
		errs = append(errs, err)
		return instrument
	}
	e.status = level("circuitbreaker.status", "1", reading.StateHelp)
	e.calls = total("circuitbreaker.calls", "{call}", reading.CallsHelp)
	e.refusals = total("circuitbreaker.refusals", "{call}", reading.RefusalsHelp)
	e.trips = total("circuitbreaker.trips", "{trip}", reading.TripsHelp)
	e.active = level("circuitbreaker.active_calls", "{call}", reading.InFlightHelp)
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("breakerotel: %w", err)
	}
	return meter.RegisterCallback(e.observe, e.status, e.calls, e.refusals, e.trips, e.active)
}

type exporter struct {
	sources                                reading.Sources
	status, calls, refusals, trips, active metric.Int64Observable
}

func (e *exporter) observe(_ context.Context, o metric.Observer) error {
	readings := e.sources.Read()
	for _, r := range readings {
		name := nameKey.String(r.Name)
		for outcome, n := range r.Calls {
			o.ObserveInt64(e.calls, int64(n), with(name, outcomeKey.String(circuitbreaker.Outcome(outcome).String()))...)
		}
		named := with(name)
		o.ObserveInt64(e.refusals, int64(r.Refusals), named...)
		o.ObserveInt64(e.trips, int64(r.Trips), named...)
		o.ObserveInt64(e.active, int64(r.InFlight), named...)
	}

	// Past its cardinality limit the SDK merges the points that come last, so let those be the closed breakers'.
	slices.SortStableFunc(readings, func(a, b reading.Reading) int {
		return cmp.Compare(a.InState[circuitbreaker.StateClosed], b.InState[circuitbreaker.StateClosed])
	})
	for _, r := range readings {
		for state, n := range r.InState {
			o.ObserveInt64(e.status, int64(n), with(nameKey.String(r.Name), stateKey.String(circuitbreaker.State(state).String()))...)
		}
	}
	return nil
}

func with(attrs ...attribute.KeyValue) []metric.ObserveOption {
	return []metric.ObserveOption{metric.WithAttributeSet(attribute.NewSet(attrs...))}
}
