// Registry gives a breaker its settings from JSON, and prints one of them.
package main

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/circuitbreaker/circuitbreaker/registry"
)

func main() {
	var config registry.Config
	if err := json.Unmarshal([]byte(`{"overrides": {"payments": {"callTimeout": "2s"}}}`), &config); err != nil {
		log.Fatal(err)
	}
	breakers := registry.New(nil)
	if err := breakers.Configure(config); err != nil {
		log.Fatal(err)
	}
	fmt.Println("payments has", breakers.Breaker("payments").Settings().CallTimeout)
}
