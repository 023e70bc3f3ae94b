package fleet

import (
	"context"
	"slices"
	"sync/atomic"
	"time"
)

// relisten is the pause before hints that have broken off are asked for again.
const relisten = time.Second

// poll makes up for lost hints, and tries again what has failed.
func (f *Fleet) poll() {
	if len(f.unpolled) == 0 {
		f.unpolled = slices.Sorted(slices.Values(f.names()))
	}
	batch := f.unpolled[:min(len(f.unpolled), MaxLoad)]
	f.unpolled = f.unpolled[len(batch):]
	if !f.pollFindsEveryCommand() {
		f.enqueue(incoming, BulletinName)
	}
	f.queueReads(f.retries.takeAll()...)
	f.enqueue(advice, batch...)
	signal(f.postDue)

	f.ration = min(f.ration+rationPerPoll, maxRation)
	if len(batch) > 0 && f.faults.down.Load() { // with nothing to read, only a scan can find that the store is back
		return
	}
	left := f.pollsToScan.Add(-1)
	if left <= 0 {
		signal(f.scanDue)
	}
}

// pollFindsEveryCommand reports whether one read, which no earlier one holds up, covers every name that matters here.
func (f *Fleet) pollFindsEveryCommand() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.groups) == 0 && len(f.entries) <= MaxLoad && len(f.reads[advice].calls) == 0
}

// listen queues the names that the store hints at. Hints that break off are no fault, unless they cannot be had again.
func (f *Fleet) listen() {
	for {
		var listening atomic.Bool
		err := f.store.Watch(f.ctx, func(name string) {
			listening.Store(true)
			f.hear(advice, name)
		})
		if listening.Load() {
			err = nil
		}
		f.faults.noteStore(&f.faults.hinting, during("listening for hints", err))
		if !pause(f.ctx, relisten) {
			return
		}
	}
}

// hear takes word that a record has changed. The empty name means that any may have.
func (f *Fleet) hear(p priority, name string) {
	switch {
	case name == "":
		f.enqueue(advice, f.names()...)
	case name == BulletinName:
		f.enqueue(incoming, name)
	case f.wants(p, name):
		f.enqueue(p, name)
	}
}

// wants reports whether name has an entry, or is one that a group's future member could have and the lane has room.
func (f *Fleet) wants(p priority, name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.entries[name] != nil || f.groupOf(name) != nil && f.reads[p].waiting.len() < maxSpares
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
