package coretest

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

const ms = time.Millisecond

// A job is what one caller does. It returns what the caller got.
type job func(context.Context) error

// A world is a breaker with callers on goroutines of their own, in virtual time.
type world struct {
	*Rig
	ctx     context.Context // ends with the test
	rng     *rand.Rand      // for the test's own goroutine
	callers sync.WaitGroup
}

func inWorld(t *testing.T, s Settings, test func(*testing.T, *world)) {
	t.Helper()
	Bubble(t, s, func(t *testing.T, r *Rig) {
		ctx, stop := context.WithCancel(t.Context())
		w := &world{Rig: r, ctx: ctx, rng: rand.New(rand.NewPCG(1, 2))}
		defer w.callers.Wait()
		defer stop()
		test(t, w)
	})
}

// takes is an upstream that answers with err after d.
func takes(d time.Duration, err error) job {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var hangs = takes(1000*time.Hour, nil)

func (w *world) calling(upstream job) job {
	return func(ctx context.Context) error { return w.Run(ctx, upstream) }
}

func within(d time.Duration, j job) job {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		return j(ctx)
	}
}

func cancelledAfter(d time.Duration, j job) job {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(d, cancel).Stop()
		return j(ctx)
	}
}

// inParallel runs j n times at once, as an errgroup does: the first error cancels the rest.
func inParallel(n int, j job) job {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var wg sync.WaitGroup
		for range n {
			wg.Go(func() {
				if err := j(ctx); err != nil {
					cancel(err)
				}
			})
		}
		wg.Wait()
		return context.Cause(ctx)
	}
}

// fates counts how jobs have ended so far.
type fates struct{ offered, served, refused atomic.Int64 }

func (f *fates) refusedShare() float64 { return float64(f.refused.Load()) / float64(f.offered.Load()) }

// offer starts jobs at random, rate a second, for d. It does not wait for the last ones to end.
func (w *world) offer(rate float64, d time.Duration, j job) *fates {
	return w.offerBy(w.rng, rate, d, j)
}

func (w *world) offerBy(rng *rand.Rand, rate float64, d time.Duration, j job) *fates {
	f := new(fates)
	for end := time.Now().Add(d); time.Now().Before(end) && w.ctx.Err() == nil; {
		f.offered.Add(1)
		w.callers.Go(func() {
			if err := j(w.ctx); err == nil {
				f.served.Add(1)
			} else if errors.Is(err, ErrRejected) {
				f.refused.Add(1)
			}
		})
		time.Sleep(min(time.Duration(rng.ExpFloat64()/rate*float64(time.Second)), time.Until(end)))
	}
	return f
}

// beside is offer in the background, until the test ends.
func (w *world) beside(rate float64, j job) {
	rng := rand.New(rand.NewPCG(w.rng.Uint64(), 0))
	w.callers.Go(func() { w.offerBy(rng, rate, 1000*time.Hour, j) })
}

// retrying repeats j in the background, after a millisecond or at a refusal's RetryAt.
func (w *world) retrying(j job, atRetryAt bool) {
	w.callers.Go(func() {
		for w.ctx.Err() == nil {
			pause := ms
			var refusal *RejectedError
			if errors.As(j(w.ctx), &refusal) && atRetryAt && !refusal.RetryAt.IsZero() {
				pause = time.Until(refusal.RetryAt)
			}
			_ = takes(pause, nil)(w.ctx)
		}
	})
}

// warmUp makes the breaker busy, with calls that take d.
func (w *world) warmUp(rate float64, d time.Duration) {
	w.offer(rate, 15*time.Second+2*d, w.calling(takes(d, nil)))
	synctest.Wait()
}

// server is an upstream that works through a queue, unaware that a caller has given up.
func server(service func() time.Duration) job {
	var mu sync.Mutex
	var busyUntil time.Time
	return func(ctx context.Context) error {
		mu.Lock()
		if now := time.Now(); busyUntil.Before(now) {
			busyUntil = now
		}
		busyUntil = busyUntil.Add(service())
		wait := time.Until(busyUntil)
		mu.Unlock()
		return takes(wait, nil)(ctx)
	}
}

func always(d time.Duration) func() time.Duration { return func() time.Duration { return d } }

func (w *world) trips() uint64 { return w.Snapshot().Trips }

func (w *world) rule() Rule {
	o, _ := w.Outage()
	return o.Rule
}

// pace makes instant calls, gap apart, whose results are the letters of pattern: S for a success, and F for a failure.
func (w *world) pace(gap time.Duration, times int, pattern string) {
	for _, letter := range strings.Repeat(pattern, times) {
		_ = w.Call(map[rune]error{'F': ErrDown}[letter])
		time.Sleep(gap)
	}
}

type retryAfter time.Duration

func (retryAfter) Error() string               { return http.StatusText(http.StatusTooManyRequests) }
func (d retryAfter) RetryAfter() time.Duration { return time.Duration(d) }
