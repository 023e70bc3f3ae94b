package filestore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
)

// A job that cron starts anew each time stops calling after three failed runs.
func Example() {
	dir, err := os.MkdirTemp("", "breakers")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	upload := func(context.Context) error { return errors.New("connection refused") }

	run := func(ctx context.Context) error {
		store, err := filestore.New(dir)
		if err != nil {
			return err
		}
		f := fleet.New(store, fleet.Options{})
		defer f.Close() // writes the result for the next run

		cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "backup", ConsecutiveFailures: 3, OpenTimeout: time.Hour})
		if err := f.Share(ctx, cb); err != nil {
			return err
		}
		return cb.Run(ctx, upload)
	}

	for range 4 {
		fmt.Println("refused:", errors.Is(run(context.Background()), circuitbreaker.ErrOpenState))
	}
	// Output:
	// refused: false
	// refused: false
	// refused: false
	// refused: true
}
