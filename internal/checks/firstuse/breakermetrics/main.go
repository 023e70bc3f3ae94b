// Breakermetrics is the smallest exporter: it prints how often a breaker has tripped.
package main

import (
	"fmt"
	"log"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

func main() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
	reader, err := breakermetrics.NewReader(slices.Values([]*circuitbreaker.CircuitBreaker{cb}))
	if err != nil {
		log.Fatal(err)
	}
	cb.Trip(0)
	for _, reading := range reader.Read() {
		fmt.Println("trips:", reading.Trips)
	}
}
