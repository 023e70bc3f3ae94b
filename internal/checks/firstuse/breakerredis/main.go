// Breakerredis reads a missing key a hundred times from the Redis at the URL that it is given, and prints the state.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
)

func main() {
	options, err := redis.ParseURL(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "cache"})
	client := redis.NewClient(options)
	client.AddHook(breakerredis.Hook(cb))
	for range 100 {
		if err := client.Get(context.Background(), "missing").Err(); !errors.Is(err, redis.Nil) {
			log.Fatal("not a miss: ", err)
		}
	}
	fmt.Println("cache is", cb.State(), "after", cb.Counts().Successes, "misses")
}
