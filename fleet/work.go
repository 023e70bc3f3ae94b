package fleet

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// workers is how many operations a fleet has in flight at most.
const workers = 4

// work makes visits, with one Load for as many as are waiting.
func (f *Fleet) work() {
	for jobs := f.agenda.take(); jobs != nil; jobs = f.agenda.take() {
		names := make([]string, len(jobs))
		for i, j := range jobs {
			names[i] = j.link.name
		}
		views, storeErr := f.load(names...)
		for i, j := range jobs {
			err := storeErr
			if err == nil {
				err = j.link.visit(views[i], j.why)
			}
			if errors.Is(err, context.DeadlineExceeded) {
				storeErr = err // or each of the rest would wait as long
			}
			if err != nil && !isConflict(err) {
				j.link.needTurns(false)
			}
			f.agenda.finish(j, err, f.faults.storeFailed)
		}
	}
}

func (f *Fleet) load(names ...string) ([]view, error) {
	ctx, cancel := context.WithTimeout(f.ctx, patience)
	defer cancel()
	views, err := load(ctx, f.store, names...)
	f.unreadable.Store(err != nil)
	return views, err
}

// poll starts at a random phase, or processes that were deployed together would poll together.
func (f *Fleet) poll() {
	for wait := 1 + rand.N(f.options.PollInterval); pause(f.ctx, wait); wait = f.options.PollInterval {
		f.agenda.poll()
	}
}

// watch keeps the hints coming. Their failure is a fault of its own only if it lasts while the store is otherwise
// well.
func (f *Fleet) watch() {
	const lasting = 3
	var failures atomic.Int32
	for {
		err := f.store.Watch(f.ctx, func(name string) {
			if name == "" && failures.Swap(0) >= lasting {
				f.faults.hintsKnown.Store(false)
			}
			f.agenda.hint(name)
		})
		if !pause(f.ctx, patience) {
			return
		}
		if err != nil && !f.agenda.faulty() && failures.Add(1) >= lasting {
			f.faults.hintsFailed(err)
		}
	}
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
