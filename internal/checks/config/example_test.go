package config_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/caarlos0/env/v11"
	"github.com/prometheus/client_golang/prometheus"
	"go.yaml.in/yaml/v4"

	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
	"github.com/circuitbreaker/circuitbreaker/registry"
)

func load(breakers *registry.Registry, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var documents []registry.Config
	if err := yaml.Load(data, &documents, yaml.WithAllDocuments(), yaml.WithKnownFields()); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if len(documents) > 1 {
		return fmt.Errorf("%s has %d documents, divided by ---: keep one", path, len(documents))
	}
	var config registry.Config
	if len(documents) == 1 {
		config = documents[0]
	}
	if err := env.Parse(&config); err != nil {
		return err
	}
	return breakers.Configure(config)
}

func Example() {
	ctx, path, metrics, mux := context.Background(), "testdata/breakers.yaml", prometheus.NewRegistry(), http.NewServeMux()
	shared := fleet.New(&memstore.Store{}, fleet.Options{})
	defer shared.Close()

	breakers := registry.New(slog.Default())
	if err := load(breakers, path); err != nil {
		log.Fatal(err)
	}
	payments := breakers.Breaker("payments")
	client := &http.Client{Transport: &breakerhttp.Transport{Breakers: breakers.Group("hosts")}}

	metrics.MustRegister(breakerprom.NewCollector(breakers.All()))
	mux.Handle("/debug/breakers", breakerhttp.StatusHandler(breakers.All()))
	if err := breakers.Share(ctx, shared); err != nil {
		log.Fatal(err)
	}

	server := httptest.NewServer(mux)
	defer server.Close()
	resp, err := client.Get(server.URL + "/debug/breakers")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	families, err := metrics.Gather()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(payments.Settings().OpenTimeout, resp.Status)
	for _, family := range families {
		if family.GetName() == "circuitbreaker_trips_total" {
			fmt.Println(len(family.GetMetric()), "breakers")
		}
	}
	// Output:
	// 1m30s 200 OK
	// 2 breakers
}
