// Worker is a process of the first release. It shares the breaker that its second argument names through the store in
// its first, obeys each line of its input, and answers with the breaker's state.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
)

func open(address string) fleet.Store {
	if options, err := redis.ParseURL(address); err == nil {
		return redisstore.New(redis.NewClient(options), redisstore.Options{})
	}
	store, err := filestore.New(address)
	if err != nil {
		log.Fatal(err)
	}
	return store
}

func main() {
	ctx, f := context.Background(), fleet.New(open(os.Args[1]), fleet.Options{})
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: os.Args[2], ConsecutiveFailures: 3, OpenTimeout: time.Hour})
	if err := f.Share(ctx, cb); err != nil {
		log.Fatal(err)
	}
	commands := map[string]func(){
		"force-open": cb.ForceOpen, "force-closed": cb.ForceClosed, "reset": cb.Reset,
		"trip":  func() { cb.Trip(time.Hour) },
		"fail":  func() { _ = cb.Run(ctx, func(context.Context) error { return errors.New("failed") }) },
		"state": func() {},
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		commands[lines.Text()]()
		for f.Sync(ctx) != nil { // on a busy machine the store may be slow
			time.Sleep(10 * time.Millisecond)
		}
		s := cb.Snapshot()
		fmt.Println(s.Generation.State, s.Forced)
	}
}
