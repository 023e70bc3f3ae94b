package breakerotel_test

import (
	"context"
	"fmt"
	"log"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
)

func ExampleRegister() {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	shards, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "shard"}, 0)
	if err != nil {
		log.Fatal(err)
	}

	registration, err := breakerotel.Register(provider, shards.All())
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = registration.Unregister() }()

	shards.Get("7")
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		fmt.Println(m.Name)
	}
	// Unordered output:
	// circuitbreaker.status
	// circuitbreaker.calls
	// circuitbreaker.refusals
	// circuitbreaker.trips
	// circuitbreaker.active_calls
	// circuitbreaker.forced
	// circuitbreaker.dry_run
	// circuitbreaker.limit
	// circuitbreaker.outage
}
