// Redisstore prints the state of a group's member, shared through the Redis at the URL that it is given.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
)

func main() {
	options, err := redis.ParseURL(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	f := fleet.New(redisstore.New(redis.NewClient(options), redisstore.Options{}), fleet.Options{})
	defer f.Close()
	services, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
	if err != nil {
		log.Fatal(err)
	}
	payments := services.Get("payments")
	if err := f.ShareGroup(context.Background(), services); err != nil {
		log.Fatal(err)
	}
	fmt.Println("payments is", payments.State())
}
