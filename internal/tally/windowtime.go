package tally

import (
	"sync/atomic"
	"time"
)

// steps is how many times a time window moves in its own length.
const steps = 50

type timeWindow struct {
	epoch time.Time
	step  time.Duration
	index atomic.Int64   // the newest step, counted from epoch
	marks [steps]Results // the totals at the start of each step, as a ring
}

// LastDuration returns an empty window over the last d, for counters that now read total. A result leaves it
// when its age is between 98% and 100% of d.
func LastDuration(d time.Duration, total Results) Window {
	w := &timeWindow{epoch: time.Now(), step: max(d/steps, 1)}
	for i := range w.marks {
		w.marks[i] = total
	}
	return w
}

func (w *timeWindow) Due() bool {
	return time.Since(w.epoch)-time.Duration(w.index.Load())*w.step >= w.step
}

func (w *timeWindow) Advance(total Results) {
	now, last := int64(time.Since(w.epoch)/w.step), w.index.Load()
	if now <= last {
		return
	}
	for i := max(last, now-steps) + 1; i <= now; i++ {
		w.marks[i%steps] = total
	}
	w.index.Store(now)
}

func (w *timeWindow) Failed(total Results) Results {
	oldest := w.marks[(w.index.Load()+1)%steps]
	return Results{total.Successes - oldest.Successes, total.Failures - oldest.Failures}
}
