// Filestore prints the state of a breaker shared through the folder that it is given.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
)

func main() {
	store, err := filestore.New(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	f := fleet.New(store, fleet.Options{})
	defer f.Close()
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
	if err := f.Share(context.Background(), cb); err != nil {
		log.Fatal(err)
	}
	fmt.Println("payments is", cb.State())
}
