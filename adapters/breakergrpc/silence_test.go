package breakergrpc_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/circuitbreaker/circuitbreaker"
)

// offer starts n calls at even intervals, cancels each after patience, and returns how many were refused.
func (r *rig) offer(n int, interval, patience time.Duration, do func(context.Context) error) int {
	var (
		refused atomic.Int64
		callers sync.WaitGroup
	)
	for range n {
		callers.Go(func() {
			ctx, cancel := context.WithCancel(r.Context())
			defer time.AfterFunc(patience, cancel).Stop()
			defer cancel()
			if errors.Is(do(ctx), circuitbreaker.ErrRejected) {
				refused.Add(1)
			}
		})
		time.Sleep(interval)
	}
	callers.Wait()
	return int(refused.Load())
}

func (r *rig) call(ctx context.Context) error { return call(ctx, r.conn) }

func (r *rig) watch(ctx context.Context) error {
	s, err := r.conn.NewStream(ctx, watch, method)
	if err != nil {
		return err
	}
	return drain(s)
}

// warmUp teaches the breaker that calls usually succeed in 10 ms.
func (r *rig) warmUp() {
	for range 200 {
		permit, err := r.cb.Allow(r.Context())
		if err != nil {
			r.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
		permit.Done(nil)
	}
}

func TestWatchesWithNoMessageYetAreNotAHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryRig(t, circuitbreaker.Settings{}, hang)
		r.warmUp()
		r.offer(600, 100*time.Millisecond, 5*time.Second, r.watch)
		r.wantTotals(circuitbreaker.Counts{Requests: 800, Successes: 200, Ignored: 600})
	})
}

func TestWatchesWithNoMessageYetGetThroughAfterAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryRig(t, circuitbreaker.Settings{}, hang)
		r.cb.Trip(time.Second)
		r.offer(150, 100*time.Millisecond, 5*time.Second, r.watch)
		if refused := r.offer(100, 100*time.Millisecond, 5*time.Second, r.watch); refused != 0 {
			t.Errorf("%d of 100 were refused", refused)
		}
	})
}

func TestSilentUnaryCallsAreAHangUnlessTheyAreLongPolls(t *testing.T) {
	for _, longPoll := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			r := newMemoryRig(t, circuitbreaker.Settings{}, hang)
			r.warmUp()
			r.interceptor.IsLongPoll = func(m string) bool { return longPoll && m == method }
			if refused := r.offer(300, 100*time.Millisecond, 20*time.Second, r.call); (refused == 0) != longPoll {
				t.Errorf("long poll %v: %d were refused", longPoll, refused)
			}
		})
	}
}

func TestSlowCallAppliesToAStreamsHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newMemoryRig(t, circuitbreaker.Settings{SlowCall: time.Second}, func(s grpc.ServerStream) error {
			time.Sleep(2 * time.Second)
			return answer(nil)(s)
		})
		if err := r.watch(t.Context()); err != nil {
			t.Error(err)
		}
		r.wantTotals(failure)
	})
}
