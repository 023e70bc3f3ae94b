package porting

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	likeGobreaker = circuitbreaker.Settings{ConsecutiveFailures: 6, OpenTimeout: time.Minute, MaxProbes: 1}
	likeFailsafe  = circuitbreaker.Settings{ConsecutiveFailures: 1, OpenTimeout: time.Minute, MaxProbes: 1}
)

func atLeast(n uint64) func(circuitbreaker.Counts) bool {
	return func(c circuitbreaker.Counts) bool { return c.Failures >= n }
}

func Example_recordResult() {
	cb, ctx := circuitbreaker.MustNew(likeFailsafe), context.Background()
	send := func(context.Context) error { return errDown }
	call := func() error {
		permit, err := cb.Allow(ctx) // TryAcquirePermit
		if err != nil {
			return err
		}
		err = send(permit.Context())
		permit.Done(err) // RecordError
		return err
	}
	fmt.Println(call())
	fmt.Println(call())
	// Output:
	// down
	// circuit breaker is open
}

func Example_errorText() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "prices"})
	cb.Trip(time.Minute)
	_, err := cb.Allow(context.Background())
	fmt.Println(err, errors.Is(err, circuitbreaker.ErrOpenState))
	// Output: circuit breaker "prices" is open true
}

func Example_windowWithoutARule() {
	settings := likeGobreaker
	settings.Window = time.Minute
	_, err := circuitbreaker.New(settings)
	fmt.Println(err)
	// Output: circuitbreaker: Window is 1m0s: only FailureRate or ReadyToTrip reads it, and neither is set
}

func Example_resetWhileClosed() {
	cb := circuitbreaker.MustNew(likeFailsafe)
	cb.OnTransition(func(t circuitbreaker.Transition) { fmt.Println(t.From, "to", t.To) })
	cb.Reset()
	// Output: closed to closed
}

func Example_halfOpenByHand() {
	cb := circuitbreaker.MustNew(likeFailsafe)
	cb.Trip(time.Nanosecond)
	time.Sleep(time.Millisecond)
	fmt.Println(cb.State())
	// Output: half-open
}
