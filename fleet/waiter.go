package fleet

import (
	"cmp"
	"context"
	"errors"
)

// A waiter is a caller that waits for some tasks to end.
type waiter struct {
	left int
	err  error // the first; set before done is closed
	done chan struct{}
}

// request queues a sync of each name, and returns a waiter for them all.
func (f *Fleet) request(p priority, names ...string) *waiter {
	w := &waiter{left: len(names), done: make(chan struct{})}
	if len(names) == 0 {
		close(w.done)
	}
	f.queueReads(newTasks(p, names, w)...)
	return w
}

// await returns the first fault of w's tasks.
func (f *Fleet) await(ctx context.Context, w *waiter) error {
	select {
	case <-w.done:
		return cmp.Or(w.err, context.Cause(f.ctx))
	case <-f.ctx.Done():
		return context.Cause(f.ctx)
	case <-ctx.Done():
		return during("waiting for the store", ctx.Err())
	}
}

// finish ends a task. If it has failed with a change to write, the next poll begins it again. A caller such as Close
// cannot wait for that, so its task gets a second turn if it was crowded out: the store may only be slow.
func (f *Fleet) finish(t *task, err error) {
	if errors.Is(err, errCrowdedOut) && len(t.waiters) > 0 && !t.crowdedOut {
		t.crowdedOut = true
		f.queueReads(t)
		return
	}
	if err != nil && f.entry(t.name).pending {
		f.retries.push(&task{name: t.name})
	}
	for _, w := range t.waiters {
		w.err = cmp.Or(w.err, err)
		w.left--
		if w.left == 0 {
			close(w.done)
		}
	}
}
