package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A group makes or renews a record of its own accord only so often, in each poll and in all.
const rationPerPoll, maxRation = 4, 64

// errStale means that the record or a breaker changed during a sync, which must be repeated.
var errStale = errors.New("fleet: a record keeps changing")

// sync brings one record, as just loaded, and the breakers of its name into agreement. It is the whole protocol:
//
//  1. Merge the stored record with the one that this process knows (decision.go).
//  2. Add what has happened here (report.go), and write the record if it has changed.
//  3. Obey its command, or follow its advice (follow.go).
//
// Nothing depends on why the sync came about, so a lost hint or a failed sync only delays.
func (f *Fleet) sync(v view) error {
	v.clock = v.advanced()
	// The breakers are read before their changes are taken. So a change that this sync misses has ended the generation
	// that it saw, and it cannot undo that change.
	e := f.entry(v.name)
	live := len(e.links) == 0 && e.group != nil && !e.group.Settings().DryRun
	for _, l := range e.links {
		if f.faults.note(&l.unreadable, v.err); !v.writable() {
			return v.err
		}
		l.observe(v.local)
		live = live || !l.status.DryRun
	}
	known := f.edit(v.name, func(e *entry) { e.known, e.changes, f.clock = f.merge(e, v), nil, v.clock }).known

	next := known
	for _, l := range e.links {
		next = l.reportCalls(next, v.clock)
	}
	var err error
	if live && v.writable() {
		next, err = f.write(e, v, next)
	}
	switch {
	case errors.Is(err, errStale):
		return err
	case err != nil:
		next = known
	default:
		f.edit(v.name, func(e *entry) { e.known, e.pending, e.unlisted = next, len(e.changes) > 0, false })
	}
	for _, l := range e.links {
		if l.reported(known, next, v.clock) || !l.obey(next, v.clock) || !l.follow(next, v.clock) {
			err = cmp.Or(err, errStale)
		}
	}
	return err
}

// merge returns the stored record, together with what e knows and its changes. Commands are added before the stored
// record is, so that they do not outrank a later one in it, and trips after, so that they can defer to it.
func (f *Fleet) merge(e *entry, v view) record {
	r := e.known.rebase(v.store)
	if len(v.data) == 0 && !r.matters(v.store, f.options.Retention) {
		r = blank
	}
	for _, c := range e.changes {
		if c.cause == hook.Command {
			r = c.from.reportCommand(r, c, v.clock)
		}
	}
	r = v.record.rebase(v.store).merge(r, v.store)
	for _, c := range e.changes {
		r = c.from.reportResult(r, c, v.clock)
	}
	return r
}

// write stores next unless there is no need or no room, and returns the record that then stands for this process.
func (f *Fleet) write(e entry, v view, next record) (record, error) {
	retention := f.retention(e, v, next)
	if retention == 0 {
		return v.record, nil
	}
	next.Bare = next.Bare || e.group != nil && e.group.Name() == ""
	ctx, cancel := context.WithTimeout(f.ctx, storeTimeout)
	defer cancel()
	swapped, err := f.client.write(ctx, &v, next, retention, next.news() != v.record.news())
	switch {
	case swapped && err != nil:
		f.faults.note(&f.faults.hinting, during("sending hints", err))
		return v.record, nil
	case !swapped && err == nil:
		return next, errStale
	}
	f.faults.note(&f.faults.writing, err)
	return v.record, err
}

// retention returns how long the store should keep next, or 0 if it should not be written.
//
// An unchanged record is written now and then, so that operators and new processes can find it. A group that has begun to
// evict may have no end of keys, so apart from commands it makes records only for trips, and keeps them briefly.
func (f *Fleet) retention(e entry, v view, next record) time.Duration {
	keep, changed := f.options.Retention, next != v.record
	wanted := len(e.links) > 0 || next.matters(v.store, keep)
	due := e.unlisted || !next.forced() && v.store.Sub(next.Updated) >= keep/2
	switch {
	case !changed && (!wanted || !due):
	case e.group == nil || next.Manual || next.Commanded > 0:
		return keep
	case !hook.GroupOf(e.group).HasEvicted() && (changed || f.takeRation()):
		return keep
	case changed && (len(v.data) > 0 || next.Decision == tripped && f.takeRation()):
		return min(recent, keep)
	}
	return 0
}

func (f *Fleet) takeRation() bool {
	taken := min(f.ration, 1)
	f.ration -= taken
	return taken > 0
}
