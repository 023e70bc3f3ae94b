package recipes

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

func retry[T any](ctx context.Context, cb *circuitbreaker.CircuitBreaker, fn func(context.Context) (T, error)) (T, error) {
	return backoff.Retry(ctx, func() (value T, err error) {
		if err := cb.Wait(ctx); err != nil {
			return value, backoff.Permanent(err)
		}
		value, err = circuitbreaker.Do(ctx, cb, fn)
		ctx = circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityRetry) // for the next try
		if outcome, _ := circuitbreaker.OutcomeOf(err); outcome == circuitbreaker.Success {
			return value, backoff.Permanent(err) // nil, or an answer such as guard.Final(errNotFound)
		}
		return value, err
	}, backoff.WithMaxTries(5))
}

func TestRetry(t *testing.T) {
	errNotFound := errors.New("not found")
	for name, tt := range map[string]struct {
		openFor  time.Duration
		failures int
		err      error
		calls    int
		want     error
	}{
		"a glitch is retried":            {failures: 2, err: errDown, calls: 3},
		"the tries run out":              {failures: 9, err: errDown, calls: 5, want: errDown},
		"an answer is not retried":       {failures: 9, err: guard.Final(errNotFound), calls: 1, want: errNotFound},
		"an open period uses up no try":  {openFor: 5 * time.Minute, failures: 4, err: errDown, calls: 5},
		"the context bounds the waiting": {openFor: 2 * time.Hour, want: context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cb, calls := circuitbreaker.MustNew(circuitbreaker.Settings{}), 0
				if tt.openFor > 0 {
					cb.Trip(tt.openFor)
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				value, err := retry(ctx, cb, func(context.Context) (bool, error) {
					if calls++; calls <= tt.failures {
						return false, tt.err
					}
					return true, nil
				})
				if refused := cb.Snapshot().Totals.Rejected; !errors.Is(err, tt.want) || value != (err == nil) || calls != tt.calls || refused != 0 {
					t.Errorf("got %v, %v, after %d calls and %d refusals", value, err, calls, refused)
				}
			})
		})
	}
}

func TestRetriesAddLittleLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 2000
		cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		var calls atomic.Int64
		var wg sync.WaitGroup
		for range jobs {
			wg.Go(func() {
				_, _ = retry(ctx, cb, func(context.Context) (bool, error) {
					if calls.Add(1)%2 == 0 {
						return false, errDown
					}
					return true, nil
				})
			})
			time.Sleep(10 * time.Millisecond)
		}
		wg.Wait()
		if load := float64(calls.Load()) / jobs; load < 1.1 || load > 1.3 {
			t.Errorf("with half of the calls failing, the load is %.2f times that of the first tries", load)
		}
	})
}
