package redisstore_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
)

func Example() {
	ctx := context.Background()

	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	f := fleet.New(redisstore.New(client, redisstore.Options{}), fleet.Options{})
	defer f.Close()

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
	if err := f.Share(ctx, cb); err != nil {
		log.Fatal(err) // misuse, such as a breaker with no name; never a fault of Redis
	}
}
