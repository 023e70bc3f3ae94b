package registry_test

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"strings"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/registry"
)

func Example() {
	file := strings.NewReader(`{
		"defaults": {"callTimeout": "2s"},
		"overrides": {"reports": {"callTimeout": 0, "maxConcurrent": 4}, "paymnets": {"dryRun": true}}
	}`)

	var config registry.Config
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&config); err != nil {
		log.Fatal(err)
	}

	breakers := registry.New(slog.Default())
	if err := breakers.Configure(config); err != nil {
		log.Fatal(err)
	}
	payments, reports := breakers.Breaker("payments"), breakers.Breaker("reports")

	fmt.Println(payments.Settings().CallTimeout, reports.Settings().CallTimeout)
	if names := breakers.Unused(); len(names) > 0 {
		fmt.Println("overrides for no breaker:", names)
	}
	// Output:
	// 2s 0s
	// overrides for no breaker: [paymnets]
}

func ExampleRegistry_Add() {
	breakers := registry.New(nil)
	classify := func(err error) circuitbreaker.Outcome {
		if errors.Is(err, sql.ErrNoRows) {
			return circuitbreaker.Success
		}
		return circuitbreaker.Failure
	}

	db := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db", Classify: classify, MaxConcurrent: 50})
	if err := breakers.Add(db); err != nil {
		log.Fatal(err)
	}

	dryRun := true
	if err := breakers.Configure(registry.Config{Defaults: registry.Settings{DryRun: &dryRun}}); err != nil {
		log.Fatal(err)
	}
	s := breakers.Breaker("db").Settings()
	fmt.Println(s.DryRun, s.MaxConcurrent, s.Classify(sql.ErrNoRows))
	// Output: true 50 success
}
