// Package breakerotel publishes circuit breakers as OpenTelemetry metrics.
package breakerotel

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

const (
	scopeName               = "github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
	shardKey  attribute.Key = "circuitbreaker.shard"
)

// Register makes provider read the breakers at each collection, which adds nothing to a call, until the
// registration is undone. Give it [circuitbreaker.Group.All] for a group and [slices.Values] for single breakers.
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
	table := newTable(reader)
	all := newRegistration()
	for shard := range shards {
		one, err := registerShard(meterOf(provider, all.number*shards+shard), table, shard)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("breakerotel: %w", err), all.Unregister())
		}
		all.callbacks = append(all.callbacks, one)
	}
	return all, nil
}

func meterOf(provider metric.MeterProvider, scope int) metric.Meter {
	if scope == 0 {
		return provider.Meter(scopeName)
	}
	return provider.Meter(scopeName, metric.WithInstrumentationAttributes(shardKey.Int(scope)))
}

func registerShard(meter metric.Meter, t *table, shard int) (metric.Registration, error) {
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
