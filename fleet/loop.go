package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

// maxAttempts bounds the tries in one round, so that a record that many are writing does not hold up the others.
const maxAttempts = 64

// A round is one sync of each name that was queued when it began.
type round struct {
	names map[string]bool
	err   error // the first; set before done is closed
	done  chan struct{}
}

func newRound() *round { return &round{names: map[string]bool{}, done: make(chan struct{})} }

// enqueue puts names in the next round, starts that as soon as it can, and returns it.
func (f *Fleet) enqueue(names ...string) *round {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		f.next.names[name] = true
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
	return f.next
}

// await syncs names, and any others that are queued.
func (f *Fleet) await(ctx context.Context, names ...string) error {
	r := f.enqueue(names...)
	select {
	case <-r.done:
		return r.err
	case <-f.ctx.Done():
		return context.Cause(f.ctx)
	case <-ctx.Done():
		return during("waiting for the store", ctx.Err())
	}
}

// work is the one goroutine that syncs. Its polls make up for lost hints. They start at a random phase, or processes that
// were deployed together would poll together.
func (f *Fleet) work() {
	var unpolled []string
	for poll := time.After(1 + rand.N(f.options.PollInterval)); f.ctx.Err() == nil; {
		select {
		case <-f.wake:
			f.runRound()
		case <-poll:
			if len(unpolled) == 0 {
				unpolled = slices.Sorted(slices.Values(f.names()))
			}
			n := min(len(unpolled), MaxLoad)
			f.enqueue(unpolled[:n]...)
			unpolled, poll = unpolled[n:], time.After(f.options.PollInterval)
			f.ration = min(f.ration+rationPerPoll, maxRation)
			if (n == 0 || !f.down.Load()) && f.polls.Add(1) == scanPolls {
				f.running.Go(func() { _ = f.scan(f.ctx) }) // aside, as a list may be slow
			}
		case <-f.ctx.Done():
		}
	}
}

// runRound leaves a change that could not be written for the next round, which a poll starts at the latest.
func (f *Fleet) runRound() {
	f.mu.Lock()
	r := f.next
	f.next = newRound()
	f.mu.Unlock()
	defer close(r.done)
	r.err = f.syncAll(slices.Collect(maps.Keys(r.names)))

	f.mu.Lock()
	defer f.mu.Unlock()
	for name := range r.names {
		if e := f.entries[name]; e != nil && e.pending {
			f.next.names[name] = true
		}
	}
}

// syncAll returns the first error. Once the store is down or slow the rest are not tried, as each might wait as long.
func (f *Fleet) syncAll(names []string) (first error) {
	for attempts := map[string]int{}; len(names) > 0; {
		ctx, cancel := context.WithTimeout(f.ctx, storeTimeout)
		views, err := f.load(ctx, names[:min(len(names), MaxLoad)]...)
		cancel()
		f.down.Store(err != nil)
		f.faults.noteStore(&f.faults.reading, err)
		if err != nil {
			return cmp.Or(first, err)
		}
		names = names[len(views):]
		for _, v := range views {
			if err = f.sync(v); errors.Is(err, errStale) && attempts[v.name] < maxAttempts {
				attempts[v.name]++
				names = append(names, v.name)
			} else if first = cmp.Or(first, err); errors.Is(err, context.DeadlineExceeded) {
				return first
			}
		}
	}
	return first
}

// listen queues each hinted name that has an entry, or that a group's future member could have if there is room. Hints
// that break off are no fault, unless they cannot be had again.
func (f *Fleet) listen() {
	var listening atomic.Bool
	hint := func(name string) {
		listening.Store(true)
		f.mu.Lock()
		wanted := f.entries[name] != nil || f.groupOf(name) != nil && len(f.next.names) < maxSpares
		f.mu.Unlock()
		if wanted {
			f.enqueue(name)
		} else if name == "" { // some have been missed
			f.enqueue(f.names()...)
		}
	}
	for again := true; again; again = pause(f.ctx, storeTimeout) {
		err := f.store.Watch(f.ctx, hint)
		if listening.Swap(false) {
			err = nil
		}
		f.faults.noteStore(&f.faults.hinting, during("listening for hints", err))
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
