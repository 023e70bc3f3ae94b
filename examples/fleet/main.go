// Fleet runs several processes that share one breaker, and takes them through an outage of their upstream.
//
//	go run ./examples/fleet
//	go run ./examples/fleet -redis redis://localhost:6379
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func main() {
	log.SetFlags(0)
	redisURL := flag.String("redis", "", "share through the Redis at this `URL`, and not a temporary folder")
	flag.Parse()

	var err error
	if j, isWorker := jobFromEnv(); isWorker {
		err = work(j)
	} else {
		err = direct(strings.TrimSpace(*redisURL))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func direct(redisURL string) error {
	// With SIGPIPE caught, a reader that leaves early does not skip the cleaning up.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("the workers did not agree within a minute"))
	defer cancel()

	var up upstream
	server := httptest.NewServer(&up)
	defer server.Close()

	j := job{breaker: "example-" + rand.Text()[:6], upstream: server.URL, redisURL: redisURL}
	if redisURL == "" {
		folder, err := os.MkdirTemp("", "fleet-example-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(folder)
		j.folder = folder
	}
	// The workers would ride out a store that is down, and so have nothing to show.
	store, err := j.openStore()
	if err != nil {
		return err
	}
	if _, err := fleet.NewAdmin(store).List(ctx); err != nil {
		return err
	}

	c := newCrew(j)
	defer c.dismiss()
	return tell(ctx, c, &up)
}

func tell(ctx context.Context, c *crew, up *upstream) error {
	fmt.Println("Three processes call one upstream through one shared breaker.")
	if err := c.hire(ctx, 3); err != nil {
		return err
	}

	fmt.Println("\nThe upstream fails. One process trips, and each other follows after a failure of its own.")
	up.down.Store(true)
	if err := c.await(ctx, circuitbreaker.StateOpen); err != nil {
		return err
	}

	fmt.Println("\nA fourth starts, and knows of the outage before its first call.")
	if err := c.hire(ctx, 1); err != nil {
		return err
	}

	fmt.Println("\nThe upstream is back. When the open period ends one process probes, and tells the others.")
	up.down.Store(false)
	if err := c.await(ctx, circuitbreaker.StateClosed); err != nil {
		return err
	}
	fmt.Printf("\nCalls that reached the upstream while it was down: %d\n", up.failed.Load())
	return nil
}

type upstream struct {
	down   atomic.Bool
	failed atomic.Int64
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if u.down.Load() {
		u.failed.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
