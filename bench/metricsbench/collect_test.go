package metricsbench

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerotel"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
)

func host(i int) string { return fmt.Sprintf("https://host-%d.example", i) }

func groupOf(b *testing.B, size int) *circuitbreaker.Group {
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, size)
	if err != nil {
		b.Fatal(err)
	}
	for i := range size {
		g.Get(host(i))
	}
	return g
}

// promCollect is the collector's own work, without the registry's checks and sorting.
func promCollect(_ *testing.B, g *circuitbreaker.Group) func() error {
	collector := breakerprom.NewCollector(g.All())
	return func() error {
		metrics := make(chan prometheus.Metric, 1000) // as the registry's
		go func() {
			collector.Collect(metrics)
			close(metrics)
		}()
		for range metrics {
		}
		return nil
	}
}

func promGather(_ *testing.B, g *circuitbreaker.Group) func() error {
	registry := prometheus.NewRegistry()
	registry.MustRegister(breakerprom.NewCollector(g.All()))
	return func() error {
		_, err := registry.Gather()
		return err
	}
}

func otelCollect(b *testing.B, g *circuitbreaker.Group) func() error {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	if _, err := breakerotel.Register(provider, g.All()); err != nil {
		b.Fatal(err)
	}
	var collected metricdata.ResourceMetrics
	return func() error { return reader.Collect(context.Background(), &collected) }
}

func BenchmarkCollect(b *testing.B) {
	for _, e := range []struct {
		name  string
		setUp func(*testing.B, *circuitbreaker.Group) func() error
	}{{"prometheus-collect", promCollect}, {"prometheus-gather", promGather}, {"otel", otelCollect}} {
		for _, size := range []int{10, 1000, 10_000} {
			b.Run(fmt.Sprint(e.name, "/", size), func(b *testing.B) {
				b.ReportAllocs()
				collect := e.setUp(b, groupOf(b, size))
				_, _ = collect(), collect() // the first two also build the SDK's tables
				for b.Loop() {
					if err := collect(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func BenchmarkCall(b *testing.B) {
	g := groupOf(b, 10_000)
	calls := func(b *testing.B) {
		ctx, key := b.Context(), host(0)
		for b.Loop() {
			if err := g.Get(key).Run(ctx, func(context.Context) error { return nil }); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.Run("alone", calls)
	b.Run("during-scrapes", func(b *testing.B) {
		gather := promGather(b, g)
		var wg sync.WaitGroup
		b.Cleanup(wg.Wait)
		wg.Go(func() {
			for b.Context().Err() == nil {
				if err := gather(); err != nil {
					b.Error(err)
				}
			}
		})
		calls(b)
	})
}
