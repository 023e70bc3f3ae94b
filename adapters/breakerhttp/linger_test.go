package breakerhttp_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func noEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	silent(w, r)
}

// listen opens a stream every interval, reads each until its context from limit ends, and returns how many were refused.
func (r rig) listen(streams int, interval time.Duration, accept string, limit func() (context.Context, context.CancelFunc)) int {
	var (
		refused atomic.Int64
		callers sync.WaitGroup
	)
	for range streams {
		callers.Go(func() {
			ctx, cancel := limit()
			defer cancel()
			req := request(ctx, http.MethodGet, r.url, nil)
			req.Header.Set("Accept", accept)
			resp, err := r.Do(req)
			if err == nil {
				_, _ = readAll(resp)
			} else if errors.Is(err, circuitbreaker.ErrRejected) {
				refused.Add(1)
			}
		})
		time.Sleep(interval)
	}
	callers.Wait()
	return int(refused.Load())
}

func cancelledAfter(d time.Duration, cause error) func() (context.Context, context.CancelFunc) {
	return func() (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancelCause(context.Background())
		time.AfterFunc(d, func() { cancel(cause) })
		return ctx, func() { cancel(nil) }
	}
}

func TestStreamsThatNeverBeginAreMostlyRefused(t *testing.T) {
	for _, accept := range []string{"application/json", "text/event-stream"} {
		for name, limit := range map[string]func() (context.Context, context.CancelFunc){
			"given up after 8 s":  cancelledAfter(8*time.Second, context.DeadlineExceeded),
			"given up after 30 s": cancelledAfter(30*time.Second, context.DeadlineExceeded),
			"a deadline of 60 s": func() (context.Context, context.CancelFunc) {
				return context.WithTimeout(context.Background(), time.Minute)
			},
		} {
			t.Run(accept+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					const streams = 1200
					refused := memoryRig(t, settings{}, noEvents).listen(streams, 500*time.Millisecond, accept, limit)
					if refused <= streams/2 {
						t.Errorf("%d of %d were refused", refused, streams)
					}
				})
			})
		}
	}
}

func TestStreamsThatAreQuietByDesignAreNoFailure(t *testing.T) {
	for _, accept := range []string{"application/json", "text/event-stream"} {
		for _, s := range []settings{{}, {SlowCall: time.Second}} {
			t.Run(fmt.Sprint(accept, "/SlowCall=", s.SlowCall), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := memoryRig(t, s, noEvents)
					warmUp(r.cb)
					refused := r.listen(200, 500*time.Millisecond, accept, cancelledAfter(5*time.Minute, nil))
					if c := r.cb.Snapshot().Totals; refused != 0 || c.Failures != 0 {
						t.Errorf("totals are %+v", c)
					}
				})
			})
		}
	}
}

func TestAQuietStreamAsTheProbeClosesInTheEnd(t *testing.T) {
	for accept, after := range map[string]time.Duration{"text/event-stream": 10 * time.Second, "*/*": 2 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			r := memoryRig(t, settings{}, noEvents)
			halfOpen(t, r.cb)
			go r.listen(1, 0, accept, cancelledAfter(after+time.Minute, nil))
			time.Sleep(after - time.Second)
			wantState(t, r.cb, circuitbreaker.StateHalfOpen)
			time.Sleep(2 * time.Second)
			wantState(t, r.cb, circuitbreaker.StateClosed)
			time.Sleep(time.Minute)
		})
	}
}

func TestEveryAbandonedBodyIsSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, cb := stubbed(settings{}, func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, ContentLength: 1, Body: io.NopCloser(http.NoBody)}, nil
		})
		ctx, cancel := context.WithCancel(t.Context())
		const bodies = 1000 // far more than there are slots
		for range bodies {
			must(transport.RoundTrip(request(ctx, http.MethodGet, stubURL, nil)))
		}
		cancel()
		time.Sleep(100 * time.Millisecond)
		wantTotals(t, cb, counts{Requests: bodies, Ignored: bodies})
	})
}
