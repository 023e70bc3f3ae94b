// Breakerotel prints a metric of a breaker that is open.
package main

import (
	"context"
	"fmt"
	"log"
	"slices"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
)

func main() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})
	reader := metric.NewManualReader()
	provider := metric.NewMeterProvider(metric.WithReader(reader))
	if _, err := breakerotel.Register(provider, slices.Values([]*circuitbreaker.CircuitBreaker{cb})); err != nil {
		log.Fatal(err)
	}
	cb.ForceOpen()

	var data metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &data); err != nil {
		log.Fatal(err)
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		if m.Name == "circuitbreaker.trips" {
			fmt.Println("trips:", m.Data.(metricdata.Sum[int64]).DataPoints[0].Value)
		}
	}
}
