// Breakerprom prints a metric of a breaker that is open.
package main

import (
	"fmt"
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerprom"
)

func main() {
	shards, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
	if err != nil {
		log.Fatal(err)
	}
	prometheus.MustRegister(breakerprom.NewCollector(shards.All()))
	shards.Get("db").ForceOpen()

	families, err := prometheus.DefaultGatherer.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, f := range families {
		if f.GetName() == "circuitbreaker_trips_total" {
			fmt.Println("trips:", f.GetMetric()[0].GetCounter().GetValue())
		}
	}
}
