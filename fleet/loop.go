package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// maxAttempts bounds the tries in one round, so that a record that many are writing does not hold up the others.
	maxAttempts = 64
	// The store is scanned after every scanPolls polls, and one more for each scanRate names that it holds. So the cost
	// for each poll stays the same however many those are.
	scanPolls = 10
	scanRate  = 100
	// The writes that only keep groups' healthy members listed are rationed, in each poll and in all.
	rationPerPoll = 4
	maxRation     = 64
)

// errStale means that the record or the breaker changed during a sync, which must be repeated.
var errStale = errors.New("fleet: a record keeps changing")

// work is the one goroutine that syncs links.
func (f *Fleet) work() {
	for f.ctx.Err() == nil {
		select {
		case <-f.queue.wake:
			r := f.queue.take()
			r.err = f.syncAll(slices.Collect(maps.Keys(r.links)))
			close(r.done)
		case <-f.ctx.Done():
		}
	}
}

// syncAll syncs links, with one Load for up to MaxLoad of them, and returns the first error.
func (f *Fleet) syncAll(links []*link) (first error) {
	var views []view
	var storeErr error // once it is set the rest are not tried, as each might wait as long
	attempts := map[*link]int{}
	for ; len(links) > 0; links = links[1:] {
		if len(views) == 0 && storeErr == nil {
			views, storeErr = f.load(links[:min(len(links), MaxLoad)])
		}
		l, err := links[0], storeErr
		if err == nil {
			err, views = l.sync(views[0]), views[1:]
		}
		if errors.Is(err, context.DeadlineExceeded) {
			storeErr = err
		}
		if errors.Is(err, errStale) && attempts[l] < maxAttempts {
			attempts[l]++
			links = append(links, l)
		} else if first = cmp.Or(first, err); err != nil && (l.unwritten || l.read().pending()) {
			f.queue.addLater(l)
		}
	}
	return first
}

// await syncs links, and any others that are queued.
func (f *Fleet) await(ctx context.Context, links []*link) error {
	r := f.queue.add(links...)
	select {
	case <-r.done:
		return r.err
	case <-f.ctx.Done():
		return errClosed
	case <-ctx.Done():
		return fmt.Errorf("fleet: waiting for the store: %w", ctx.Err())
	}
}

func (f *Fleet) load(links []*link) ([]view, error) {
	ctx, cancel := context.WithTimeout(f.ctx, storeTimeout)
	defer cancel()
	names := make([]string, len(links))
	for i, l := range links {
		names[i] = l.name
	}
	views, err := load(ctx, f.store, names...)
	f.faults.noteLoad(err)
	return views, err
}

// poll makes up for lost hints and failed syncs. It starts at a random phase, or processes that were deployed together
// would poll together.
func (f *Fleet) poll() {
	var unpolled []string
	untilScan := scanPolls
	for wait := 1 + rand.N(f.options.PollInterval); pause(f.ctx, wait); wait = f.options.PollInterval {
		if len(unpolled) == 0 {
			unpolled = slices.Sorted(slices.Values(f.queue.names()))
		}
		f.ration.Store(min(f.ration.Load()+rationPerPoll, maxRation))
		n := min(len(unpolled), MaxLoad)
		_ = f.await(f.ctx, f.queue.find(unpolled[:n]...)) // OnError hears of it
		unpolled = unpolled[n:]

		if untilScan--; untilScan <= 0 && !f.faults.loading.Load() {
			listed, _ := f.scan(f.ctx, f.sharedGroups())
			untilScan = scanPolls + listed/scanRate
		}
	}
}

// watch keeps the hints coming. Their failure is a fault of its own only if it lasts while the store is otherwise well.
func (f *Fleet) watch() {
	const lasting = 3
	var failures atomic.Int32
	for {
		err := f.store.Watch(f.ctx, func(name string) {
			if name != "" {
				f.hint(f.sharedGroups(), name)
				f.queue.add()
				return
			}
			if failures.Swap(0) >= lasting {
				f.faults.hinting.Store(false)
			}
			f.queue.add(f.queue.all()...)
		})
		if !pause(f.ctx, storeTimeout) {
			return
		}
		if err != nil && !f.faults.loading.Load() && failures.Add(1) >= lasting {
			f.faults.hintsFailed(err)
		}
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
