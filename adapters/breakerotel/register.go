// Package breakerotel publishes circuit breakers as OpenTelemetry metrics.
package breakerotel

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/embedded"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

const (
	scopeName               = "github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
	shardKey  attribute.Key = "circuitbreaker.shard"
)

// Register makes provider read the breakers at each collection, which adds nothing to a call, until the
// registration is undone. Give it [circuitbreaker.Group.All] for a group and [slices.Values] for single breakers,
// all in one call.
//
// Each data point has the breaker's name as its attribute "circuitbreaker.name". Breakers that share a name are
// added up. The points of many breakers are spread over several instrumentation scopes, so that the SDK's default
// cardinality limit merges none of them, up to 42,624 names.
func Register(provider metric.MeterProvider, breakers ...iter.Seq[*circuitbreaker.CircuitBreaker]) (metric.Registration, error) {
	if provider == nil {
		return nil, errors.New("breakerotel: the meter provider is nil")
	}
	reader, err := breakermetrics.NewReader(breakers...)
	if err != nil {
		return nil, fmt.Errorf("breakerotel: %w", err)
	}

	// The SDK cannot make instruments during a collection, so every shard gets its own now. An empty one exports nothing.
	table, all := newTable(reader), &registrations{}
	for shard := range shards {
		one, err := registerShard(provider, table, shard)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("breakerotel: %w", err), all.Unregister())
		}
		all.list = append(all.list, one)
	}
	return all, nil
}

func registerShard(provider metric.MeterProvider, t *table, shard int) (metric.Registration, error) {
	var options []metric.MeterOption
	if shard > 0 {
		options = append(options, metric.WithInstrumentationAttributes(shardKey.Int(shard)))
	}
	meter := provider.Meter(scopeName, options...)
	in, err := newInstruments(meter)
	if err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, r := range t.rows(shard) {
			in.observe(o, r)
		}
		return nil
	}, in.all...)
}

type registrations struct {
	embedded.Registration
	list []metric.Registration
}

func (r *registrations) Unregister() error {
	var errs []error
	for _, one := range r.list {
		errs = append(errs, one.Unregister())
	}
	return errors.Join(errs...)
}
