package fleet

import (
	"context"
	"errors"
	"sync"
	"time"
)

// maxDoublings limits the wait after a refusal to 32 polls.
const maxDoublings = 5

// refusals has writes back off, for all breakers together, while the store refuses them: as when its user may only read.
// That begins after manyNames refusals in a row, and covers only the names that were refused until those are as many. So a
// slip holds back nothing, and the trouble of a few names holds back no others.
type refusals struct {
	mu    sync.Mutex
	names map[string]bool // refused since the last write that succeeded, up to manyNames
	count int
	last  time.Time
	err   error
}

// note takes the error of a write. One that only took too long is no refusal: it may have waited for its name's lock.
func (r *refusals) note(name string, err error) {
	if errors.Is(err, context.DeadlineExceeded) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.names == nil {
		r.names = map[string]bool{}
	}
	if len(r.names) < manyNames {
		r.names[name] = true
	}
	r.count++
	r.last, r.err = time.Now(), err
}

// holdBack returns the last refusal if it is too soon to try w. A new command is always tried. Of other changes, one is
// tried in each poll. For a write that only renews a record, the wait doubles with each refusal.
func (r *refusals) holdBack(w *write, poll time.Duration) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	suspect := r.names[w.view.name] || len(r.names) == manyNames
	if r.count < manyNames || !suspect || w.entry.priority > repair {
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

// tryAgain lets the next write be tried at once.
func (r *refusals) tryAgain() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = time.Time{}
}

func (r *refusals) reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.names, r.count = nil, 0
}
