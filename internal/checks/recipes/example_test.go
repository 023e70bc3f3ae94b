package recipes

import (
	"context"
	"errors"
	"fmt"

	"github.com/circuitbreaker/circuitbreaker"
)

func Example_priority() {
	ctx, cb := context.Background(), circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})
	unlock := func(context.Context) error { return nil }

	cb.ForceOpen()
	err := cb.Run(circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityEssential), unlock) // it runs

	fmt.Println(err)
	fmt.Println(cb.Run(ctx, unlock))
	// Output:
	// <nil>
	// circuit breaker "db" is open (forced)
}

func Example_budget() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db", ConsecutiveFailures: 1000})
	ctx := circuitbreaker.WithPriority(context.Background(), circuitbreaker.PriorityRetry)
	err := errDown
	for errors.Is(err, errDown) {
		err = cb.Run(ctx, func(context.Context) error { return errDown })
	}
	fmt.Println(err)
	fmt.Println(errors.Is(err, circuitbreaker.ErrLimited))
	// Output:
	// circuit breaker "db" is closed but has spent its retry budget
	// true
}
