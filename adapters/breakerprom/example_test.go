package breakerprom_test

import (
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
)

func ExampleNewCollector() {
	registry := prometheus.NewRegistry()
	db := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})
	shards, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "shard"}, 0)
	if err != nil {
		log.Fatal(err)
	}

	collector := breakerprom.NewCollector(shards.All(), slices.Values([]*circuitbreaker.CircuitBreaker{db}))
	registry.MustRegister(collector)

	shards.Get("7").Trip(time.Minute)
	text, err := testutil.CollectAndFormat(collector, expfmt.TypeTextPlain, "circuitbreaker_trips_total")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s", text)
	// Output:
	// # HELP circuitbreaker_trips_total Times that the circuit breaker went from closed to open.
	// # TYPE circuitbreaker_trips_total counter
	// circuitbreaker_trips_total{name="db"} 0
	// circuitbreaker_trips_total{name="shard/7"} 1
}
