package breakermetrics_test

import (
	"fmt"
	"log"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

func ExampleReader() {
	shards, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "shard"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	shards.Get("7").ForceOpen()

	reader, err := breakermetrics.NewReader(shards.All())
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range reader.Read() { // at each collection
		fmt.Printf("%q: %d trips, %d forced\n", r.Name, r.Trips, r.Forced)
	}
	// Output: "shard/7": 1 trips, 1 forced
}
