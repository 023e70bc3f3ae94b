package guard_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// A shop is the upstream of the examples.
type shop struct{ down bool }

var errNoSuchItem = errors.New("no such item")

func (s *shop) Price(_ context.Context, item string) (int, error) {
	if s.down {
		return 0, errors.New("connection refused")
	}
	if item != "tea" {
		return 0, guard.Final(errNoSuchItem)
	}
	return 420, nil
}

func (s *shop) Ping(ctx context.Context) error {
	_, err := s.Price(ctx, "tea")
	return err
}

func ExampleWrap() {
	ctx, upstream := context.Background(), &shop{}

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "shop"})
	price := guard.Wrap(cb, upstream.Price) // func(context.Context, string) (int, error)

	fmt.Println(price(ctx, "tea"))
	cb.Trip(time.Minute)
	fmt.Println(price(ctx, "tea"))
	// Output:
	// 420 <nil>
	// 0 circuit breaker "shop" is open
}

func ExampleWrapResult() {
	ctx, upstream, replica := context.Background(), &shop{}, &shop{down: true}
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "shop"})

	price := guard.WrapResult(cb, upstream.Price,
		guard.LastGood[string, int](10_000, time.Hour),
		guard.Func(func(ctx context.Context, item string, _ error) (int, error) {
			return replica.Price(ctx, item)
		}),
		guard.Default[string](999),
	)

	show := func(item string) {
		r, err := price(ctx, item)
		fmt.Printf("%s: %d, stale: %t, cause: %v, error: %v\n", item, r.Value, r.Stale, r.Cause, err)
	}
	show("tea")
	show("jam")
	upstream.down = true
	show("tea")
	show("jam")
	// Output:
	// tea: 420, stale: false, cause: <nil>, error: <nil>
	// jam: 0, stale: false, cause: <nil>, error: no such item
	// tea: 420, stale: true, cause: connection refused, error: <nil>
	// jam: 999, stale: false, cause: connection refused; fallback: connection refused, error: <nil>
}

// A provider takes payments.
type provider string

func (p provider) Charge(_ context.Context, cents int) (string, error) {
	return fmt.Sprint(p, " charged ", cents), nil
}

func ExampleIfRefused() {
	ctx, first, second := context.Background(), provider("first"), provider("second")
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "first"})

	charge := guard.Wrap(cb, first.Charge, guard.IfRefused(func(ctx context.Context, cents int, _ error) (string, error) {
		return second.Charge(ctx, cents)
	}))

	fmt.Println(charge(ctx, 420))
	cb.Trip(time.Minute)
	fmt.Println(charge(ctx, 420))
	// Output:
	// first charged 420 <nil>
	// second charged 420 <nil>
}

func ExampleFailover() {
	ctx, providers := context.Background(), map[string]provider{"first": "first", "second": "second", "third": "third"}
	group, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "pay"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	group.Get("first").Trip(time.Minute)

	receipt, err := guard.Failover(ctx, group, []string{"first", "second", "third"},
		func(ctx context.Context, name string) (string, error) {
			return providers[name].Charge(ctx, 420)
		})

	fmt.Println(receipt, err)
	// Output: second charged 420 <nil>
}

func ExampleBalance() {
	ctx, replicas := context.Background(), map[string]*shop{"a": {}, "b": {down: true}, "c": {}}
	group, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "shop"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	group.Get("b").Trip(time.Minute)

	price, err := guard.Balance(ctx, group, []string{"a", "b", "c"},
		func(ctx context.Context, name string) (int, error) {
			return replicas[name].Price(ctx, "tea")
		})

	fmt.Println(price, err)
	// Output: 420 <nil>
}

func ExampleGo() {
	ctx, upstream := context.Background(), &shop{}

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "shop", CallTimeout: time.Minute})
	future := guard.Go(ctx, cb, func(ctx context.Context) (int, error) {
		return upstream.Price(ctx, "tea")
	})
	// Do something else, or select on future.Done().
	price, err := future.Wait(ctx)

	fmt.Println(price, err)
	// Output: 420 <nil>
}

func ExampleHealthCheck_Run() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	cb, upstream := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "shop"}), &shop{down: true}
	opened := make(chan circuitbreaker.Transition, 1)
	cb.OnEnter(circuitbreaker.StateOpen, func(t circuitbreaker.Transition) { opened <- t })

	health := guard.HealthCheck{Check: upstream.Ping, Interval: 10 * time.Second}
	go func() {
		if err := health.Run(ctx, cb); err != nil { // nil when ctx ends
			fmt.Println(err)
		}
	}()

	fmt.Println((<-opened).To)
	// Output: open
}

func ExampleHealthCheck_Once() {
	ctx, upstream := context.Background(), &shop{down: true}
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "shop"})

	// This runs every minute, so a failure has to hold for a little longer.
	err := guard.HealthCheck{Check: upstream.Ping, Hold: 90 * time.Second}.Once(ctx, cb)

	fmt.Println(err)
	fmt.Println(cb.State())
	// Output:
	// health check failed: connection refused
	// open
}
