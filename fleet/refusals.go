package fleet

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// manyNames is how many names must fail in a row before the fault is taken for the store's, and not for theirs.
	manyNames = 8
	// maxDoublings limits the wait after a refusal to 32 polls.
	maxDoublings = 5
)

// failedNames are the different names that have failed since a call last succeeded, up to manyNames.
type failedNames []string

func (n failedNames) many() bool { return len(n) == manyNames }

func (n *failedNames) add(name string) {
	if !n.many() && !slices.Contains(*n, name) {
		*n = append(*n, name)
	}
}

// refusals has writes back off, for all breakers together, while the store refuses them: as when its user may only read.
// That begins after manyNames refusals in a row, and covers only the names that were refused until those are as many. So a
// slip holds back nothing, and the trouble of a few names holds back no others.
type refusals struct {
	names  failedNames
	count  int // since the last write that succeeded
	last   time.Time
	err    error
	tryNow atomic.Bool // Sync or Close has been called since the last refusal
}

// note takes the error of a write. One that only took too long is no refusal: it may have waited for its name's lock.
func (r *refusals) note(name string, err error) {
	if errors.Is(err, context.DeadlineExceeded) {
		return
	}
	r.names.add(name)
	r.count++
	r.last, r.err = time.Now(), err
	r.tryNow.Store(false)
}

// holdBack returns the last refusal if it is too soon to try w. A new command is always tried. Of other changes, one is
// tried in each poll. For a write that only renews a record, the wait doubles with each refusal.
func (r *refusals) holdBack(w *write, poll time.Duration) error {
	suspect := r.names.many() || slices.Contains(r.names, w.view.name)
	if r.count < manyNames || !suspect || w.entry.priority > repair || r.tryNow.Load() {
		return nil
	}
	wait := poll / 2 // the next poll's write may come a little less than a poll after this one's
	if w.next == w.view.record {
		wait = poll << min(r.count-manyNames, maxDoublings)
	}
	if time.Since(r.last) < wait {
		return r.err
	}
	return nil
}
