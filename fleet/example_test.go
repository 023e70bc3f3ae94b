package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
)

// exampleStore stands for redisstore.New or filestore.New.
func exampleStore() fleet.Store { return new(memstore.Store) }

func ExampleFleet_ShareGroup() {
	ctx, store := context.Background(), exampleStore()
	f := fleet.New(store, fleet.Options{})
	defer f.Close()

	hosts, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	if err := f.ShareGroup(ctx, hosts); err != nil {
		log.Fatal(err)
	}
	hosts.Get("eu.example.com").Trip(time.Hour) // in every process

	if err := f.Sync(ctx); err != nil {
		log.Fatal(err)
	}
	stored, err := fleet.NewAdmin(store).Get(ctx, "hosts/eu.example.com")
	fmt.Println(stored.State, err)
	// Output: open <nil>
}

func ExampleAdmin() {
	ctx, store := context.Background(), exampleStore()

	admin := fleet.NewAdmin(store)
	status, err := admin.ForceOpen(ctx, "payments")
	if errors.Is(err, fleet.ErrUnknown) { // no process has shared it yet
		if _, err = admin.Create(ctx, "payments"); err == nil {
			status, err = admin.ForceOpen(ctx, "payments")
		}
	}

	fmt.Println(status.State, status.Forced, err)
	// Output: open true <nil>
}
