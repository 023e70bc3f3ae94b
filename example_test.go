package circuitbreaker_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func fetchPrice(context.Context, string) (int, error) { return 0, errors.New("connection refused") }

func Example() {
	ctx := context.Background()

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "prices"})
	cb.OnEnter(circuitbreaker.StateOpen, func(t circuitbreaker.Transition) {
		fmt.Printf("%v to %v: generation %d had %d failures\n", t.From, t.To, t.Ended.Number, t.Ended.Counts.Failures)
	})

	for range 6 { // while the upstream is down
		price, err := circuitbreaker.Do(ctx, cb, func(ctx context.Context) (int, error) {
			return fetchPrice(ctx, "tea")
		})
		if err == nil {
			fmt.Println(price)
		}
	}
	// Output: closed to open: generation 1 had 6 failures
}

func ExampleSettings() {
	cb, err := circuitbreaker.New(circuitbreaker.Settings{
		Name:        "orders",
		FailureRate: 0.5, // of at least 20 results in the last 10 s
		CallTimeout: 2 * time.Second,
		Classify: func(err error) circuitbreaker.Outcome {
			if errors.Is(err, sql.ErrNoRows) {
				return circuitbreaker.Success // the database answered
			}
			return circuitbreaker.Failure
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	err = cb.Run(context.Background(), func(context.Context) error { return sql.ErrNoRows })
	fmt.Println(err, "- successes:", cb.Counts().Successes)
	// Output: sql: no rows in result set - successes: 1
}

func ExampleRejectedError() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "prices"})
	defer cb.Reset()
	cb.Trip(time.Hour)
	err := cb.Run(context.Background(), func(context.Context) error { return nil })

	var refusal *circuitbreaker.RejectedError
	if errors.As(err, &refusal) && !refusal.RetryAt.IsZero() {
		fmt.Println(refusal, "for", time.Until(refusal.RetryAt).Round(time.Minute))
	}
	// Output: circuit breaker "prices" is open for 1h0m0s
}

var errSoldOut = errors.New("sold out")

func ExampleMark() {
	ctx, cb := context.Background(), circuitbreaker.MustNew(circuitbreaker.Settings{})

	err := cb.Run(ctx, func(context.Context) error {
		return circuitbreaker.Mark(errSoldOut, circuitbreaker.Success) // the upstream has answered
	})

	fmt.Println(err, errors.Is(err, errSoldOut), cb.Counts().Successes)
	// Output: sold out true 1
}

func ExampleCircuitBreaker_Outages() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{OpenTimeout: time.Minute})
	for range 10 {
		_, _ = circuitbreaker.Do(context.Background(), cb, func(ctx context.Context) (int, error) { return fetchPrice(ctx, "tea") })
	}
	cb.Reset()

	for _, o := range cb.Outages() {
		fmt.Println(o.Rule, o.Cause, "- refused:", o.Refused, "over:", !o.Ended.IsZero())
	}
	// Output: failures connection refused - refused: 4 over: true
}

func openStream(context.Context) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader("a long report")), nil
}

func download(ctx context.Context, cb *circuitbreaker.CircuitBreaker, to io.Writer) error {
	permit, err := cb.Allow(ctx)
	if err != nil {
		return err
	}
	defer permit.Fail(nil) // counts only if a panic skips Done

	stream, err := openStream(permit.Context())
	if err == nil {
		defer stream.Close()
		permit.Answered()
		_, err = io.Copy(to, stream)
	}
	permit.Done(err)
	return err
}

func ExampleCircuitBreaker_Allow() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{SlowCall: time.Minute})
	var report strings.Builder
	err := download(context.Background(), cb, &report)
	fmt.Println(report.String(), err, cb.Counts().Successes)
	// Output: a long report <nil> 1
}

func ExampleCircuitBreaker_Execute() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
	fmt.Println(cb.Execute(func() (any, error) { return "pong", nil }))
	// Output: pong <nil>
}

func ExampleCircuitBreaker_OnEnter() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "prices", OpenTimeout: time.Minute})
	defer cb.Reset()

	cancel := cb.OnEnter(circuitbreaker.StateOpen, func(t circuitbreaker.Transition) {
		fmt.Printf("%s opened after %d failures: %v\n", t.Name, t.Ended.Counts.Failures, t.Err)
	})
	defer cancel()

	for range 10 {
		_, _ = circuitbreaker.Do(context.Background(), cb, func(ctx context.Context) (int, error) { return fetchPrice(ctx, "tea") })
	}
	// Output: prices opened after 6 failures: connection refused
}

func ExampleCircuitBreaker_History() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{ConsecutiveFailures: 2, OpenTimeout: time.Minute})
	for range 5 {
		_, _ = circuitbreaker.Do(context.Background(), cb, func(ctx context.Context) (int, error) { return fetchPrice(ctx, "tea") })
	}
	cb.Reset()

	for _, g := range cb.History() {
		fmt.Println(g.Number, g.State, "failed:", g.Counts.Failures, "refused:", g.Counts.Rejected)
	}
	// Output:
	// 1 closed failed: 2 refused: 0
	// 2 open failed: 0 refused: 3
}

func ExampleCircuitBreaker_Configure() {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{FailureRate: 0.5, DryRun: true})

	settings := cb.Settings()
	settings.DryRun = false
	if err := cb.Configure(settings); err != nil {
		log.Fatal(err)
	}

	fmt.Println(cb.Snapshot().DryRun, cb.Settings().FailureRate)
	// Output: false 0.5
}

func ExampleGroup() {
	shards, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "db"}, 0)
	if err != nil {
		log.Fatal(err)
	}
	shards.Get("eu-1").ForceOpen()

	for _, shard := range []string{"eu-1", "us-1"} {
		err := shards.Get(shard).Run(context.Background(), func(context.Context) error { return nil })
		fmt.Println(shard, err)
	}
	// Output:
	// eu-1 circuit breaker "db/eu-1" is open (forced)
	// us-1 <nil>
}

// What follows is the manual's section on testing one's own code.

func price(ctx context.Context, cb *circuitbreaker.CircuitBreaker) (int, error) {
	return circuitbreaker.Do(ctx, cb, func(ctx context.Context) (int, error) { return fetchPrice(ctx, "tea") })
}

func TestYourCodeWithARefusal(t *testing.T) {
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
	cb.ForceOpen()
	_, err := price(t.Context(), cb)
	if !errors.Is(err, circuitbreaker.ErrRejected) {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestYourCodeInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
		for range 6 {
			_, _ = price(t.Context(), cb) // it fails
		}
		wantState(t, cb, circuitbreaker.StateOpen)
		time.Sleep(time.Second) // takes no real time
		wantState(t, cb, circuitbreaker.StateHalfOpen)
	})
}

func wantState(t *testing.T, cb *circuitbreaker.CircuitBreaker, want circuitbreaker.State) {
	t.Helper()
	if got := cb.State(); got != want {
		t.Fatalf("the breaker is %v, want %v", got, want)
	}
}
