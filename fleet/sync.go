package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// Some writes for groups' members are rationed: see retention. The ration grows in each poll, up to a limit.
const rationPerPoll, maxRation = 4, 64

// errStale means that the record or a breaker changed during a sync, which must be repeated.
var errStale = errors.New("fleet: a record keeps changing")

// sync brings one record, as just loaded, and the breakers of its name into agreement. It is the whole protocol:
//
//  1. Merge the stored record with the one that this process knows, its own commands included (decision.go).
//  2. Obey the command that stands (follow.go). This comes before the write, which may be slow.
//  3. Add this process's results (report.go), and write the record if it has changed.
//  4. Follow its advice (follow.go).
//
// Nothing depends on why the sync came about, so a lost hint or a failed sync only delays.
func (f *Fleet) sync(v view) error {
	v.clock = v.advanced()
	e := f.entry(v.name)
	for _, l := range e.links {
		f.faults.note(&l.unreadable, v.err)
	}
	if !v.writable() && len(e.links) > 0 {
		return v.err
	}
	for attempt, obeyed := 0, false; !obeyed && attempt < maxAttempts; attempt++ {
		e, obeyed = f.mergeAndObey(v)
	}

	next, err := f.write(e, v, f.report(e, v.clock))
	switch {
	case errors.Is(err, errStale):
		return err
	case err != nil:
		next = e.known
	default:
		f.edit(v.name, func(now *entry) {
			now.known, now.result, now.pending = next, nil, len(now.changes) > 0
			now.unlisted = now.unlisted && !e.unlisted // a scan may have marked it since
		})
	}
	changed := len(f.entry(v.name).changes) > 0 // during the write, and following could undo that
	for _, l := range e.links {
		if l.reported(e.known, next, v.clock) || changed || !l.follow(next, v.clock) {
			err = cmp.Or(err, errStale)
		}
	}
	return err
}

// mergeAndObey returns the merged entry, and whether its breakers were all where its command puts them. It reads them
// before it takes their changes. So it cannot undo a transition that comes later, because that has ended the generation
// that it has read.
func (f *Fleet) mergeAndObey(v view) (e entry, obeyed bool) {
	links := f.entry(v.name).links
	for _, l := range links {
		l.observe(v.local)
	}
	e = f.edit(v.name, func(e *entry) {
		r := e.known.rebase(v.store)
		if len(v.data) == 0 && !r.matters(v.store, f.options.Retention) {
			r = blank
		}
		for _, c := range e.changes {
			if c = c.from.note(c); c.cause == hook.Command {
				r = c.from.reportCommand(r, c, v.clock)
			} else if !c.DryRun {
				e.result = &c
			}
		}
		e.known, e.changes, e.clock = v.record.rebase(v.store).merge(r, v.store), nil, v.clock
	})
	e.links, obeyed = links, true // one that was attached meanwhile has a sync to come
	for _, l := range links {
		obeyed = l.obey(e.known, v.clock) && obeyed
	}
	return e, obeyed
}

// report returns the record that e knows, with this process's results.
func (f *Fleet) report(e entry, c clock) record {
	r := e.known
	if e.result != nil {
		r = e.result.from.reportResult(r, *e.result, c)
	}
	for _, l := range e.links {
		r = l.reportCalls(r, c)
	}
	return r
}

// write stores next unless there is no need or no room, and returns the record that then stands for this process.
func (f *Fleet) write(e entry, v view, next record) (record, error) {
	if !v.writable() || e.dryRun() {
		return next, nil
	}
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
		f.faults.noteStore(&f.faults.hinting, during("sending hints", err))
		return v.record, nil
	case !swapped && err == nil:
		return next, errStale
	}
	f.faults.noteStore(&f.faults.writing, err)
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
