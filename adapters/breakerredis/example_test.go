package breakerredis_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
)

func ExampleHook() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "cache"})
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379", ContextTimeoutEnabled: true})
	client.AddHook(breakerredis.Hook(cb))
	defer client.Close()

	cb.ForceOpen() // as in an outage: nothing is sent
	ctx := context.Background()

	price, err := client.Get(ctx, "price:42").Result()
	if errors.Is(err, circuitbreaker.ErrRejected) {
		price = "ask the database"
	}
	fmt.Println(price)
	// Output: ask the database
}
