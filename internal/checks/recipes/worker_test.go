package recipes

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func work(ctx context.Context, cb *circuitbreaker.CircuitBreaker, queue *Queue, handle func(context.Context, Job) error) error {
	ctx = circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityBackground)
	for {
		if err := cb.Wait(ctx); err != nil {
			return err
		}
		job, err := queue.Receive(ctx)
		if err != nil {
			return err
		}
		ran := false
		err = cb.Run(ctx, func(ctx context.Context) error {
			ran = true
			return handle(ctx, job)
		})
		switch {
		case err == nil:
			queue.Ack(job)
		case ran && cb.State() == circuitbreaker.StateClosed && cb.Counts().ConsecutiveFailures <= 1:
			queue.Retry(job) // uses one of the job's attempts
		default:
			queue.Release(job) // uses none: the job was refused, or others are failing too
		}
	}
}

const maxAttempts = 5

type Job struct{ id, attempts int }

// A Queue stands in for a broker. A job that has used its attempts goes to the dead letters.
type Queue struct {
	jobs                  chan Job
	acked, dead, released atomic.Int64
}

func newQueue(jobs int) *Queue {
	q := &Queue{jobs: make(chan Job, jobs)}
	for id := range jobs {
		q.jobs <- Job{id: id}
	}
	return q
}

func (q *Queue) Receive(ctx context.Context) (Job, error) {
	select {
	case job := <-q.jobs:
		time.Sleep(time.Millisecond)
		return job, nil
	case <-ctx.Done():
		return Job{}, ctx.Err()
	}
}

func (q *Queue) Ack(Job) { q.acked.Add(1) }

func (q *Queue) Release(job Job) {
	q.released.Add(1)
	q.jobs <- job
}

func (q *Queue) Retry(job Job) {
	if job.attempts++; job.attempts == maxAttempts {
		q.dead.Add(1)
		return
	}
	q.jobs <- job
}

var errDown = errors.New("connection refused")

func TestWorkersRideOutAnOutage(t *testing.T) {
	const jobs, workers, outage = 200, 20, 10 * time.Minute
	for name, tt := range map[string]struct {
		settings     circuitbreaker.Settings
		down, forced bool
		few          bool  // so that each job is a probe many times
		poison       int64 // jobs that always fail
	}{
		"the upstream is down":       {down: true},
		"and jobs are few":           {down: true, few: true},
		"and some jobs always fail":  {down: true, poison: 3},
		"and recovery is gradual":    {down: true, settings: circuitbreaker.Settings{RampUp: 10 * time.Second}},
		"one job always fails":       {poison: 1},
		"the breaker is forced open": {forced: true},
		"more workers than slots":    {settings: circuitbreaker.Settings{MaxConcurrent: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				jobs := int64(jobs)
				if tt.few {
					jobs = 10
				}
				cb, queue, start := circuitbreaker.MustNew(tt.settings), newQueue(int(jobs)), time.Now()
				if tt.forced {
					cb.ForceOpen()
					time.AfterFunc(outage, cb.Reset)
				}
				handle := func(_ context.Context, job Job) error {
					time.Sleep(50 * time.Millisecond)
					if tt.down && time.Since(start) < outage || int64(job.id) < tt.poison {
						return errDown
					}
					return nil
				}
				ctx, cancel := context.WithTimeout(t.Context(), outage+2*time.Minute)
				defer cancel()
				var wg sync.WaitGroup
				for range workers {
					wg.Go(func() {
						if err := work(ctx, cb, queue, handle); !errors.Is(err, context.DeadlineExceeded) {
							t.Errorf("a worker ended with %v", err)
						}
					})
				}
				wg.Wait()
				acked, dead, released := queue.acked.Load(), queue.dead.Load(), queue.released.Load()
				dead += int64(len(queue.jobs)) // bad jobs that are all that is left look like an outage, and stay in the queue
				// Workers that spun on refusals would release 20,000 jobs a second.
				if acked != jobs-tt.poison || dead != tt.poison || released > 50_000 {
					t.Errorf("%d jobs are done and %d are dead, after %d releases", acked, dead, released)
				}
			})
		})
	}
}

// With quick failures and no delay before a job comes back, a busy breaker lets many attempts through before it opens.
func TestOnlyABadJobUsesUpItsAttempts(t *testing.T) {
	for _, gap := range []time.Duration{time.Second, 200 * time.Millisecond, 10 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			const bad = 10
			jobs := int(3 * time.Minute / gap)
			cb, queue, start := circuitbreaker.MustNew(circuitbreaker.Settings{}), &Queue{jobs: make(chan Job, jobs)}, time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
			defer cancel()
			go func() {
				for id := range jobs {
					queue.jobs <- Job{id: id}
					time.Sleep(gap)
				}
			}()
			_ = work(ctx, cb, queue, func(_ context.Context, job Job) error {
				if now := time.Since(start); now > time.Minute && now < 2*time.Minute || job.id == bad {
					return errDown
				}
				return nil
			})
			if acked, dead := queue.acked.Load(), queue.dead.Load(); acked != int64(jobs-1) || dead != 1 {
				t.Errorf("of %d jobs, %d are done and %d are dead", jobs, acked, dead)
			}
		})
	}
}
