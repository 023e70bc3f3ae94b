package fleet

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// Some writes for groups' members are rationed: see keep. The ration grows in each poll, up to a limit.
const rationPerPoll, maxRation = 4, 64

var errCrowdedOut = fmt.Errorf("fleet: the store left several calls unanswered: %w", context.DeadlineExceeded)

// A write is what one sync would store, with all that it was made from.
type write struct {
	task     *task
	entry    entry
	view     view
	statuses []hook.Status // of the entry's links

	next record
	keep time.Duration

	overtaken bool // while it was under way, a later read was merged into the entry; its task does the rest
}

// newWrite adds this process's results to the record that e knows.
func newWrite(t *task, e entry, v view) *write {
	w := &write{task: t, entry: e, view: v, next: e.known}
	if e.result != nil {
		w.next = e.result.from.reportResult(w.next, *e.result, v.clock)
	}
	for _, l := range e.links {
		w.next = l.reportCalls(w.next, v.clock)
		w.statuses = append(w.statuses, l.status)
	}
	return w
}

// priority is at least that of a repair if the write puts back a command.
func (w *write) priority() priority {
	p, stored := max(w.task.priority, w.entry.priority), w.view.record
	if w.next.Commanded != stored.Commanded || w.next.Manual && w.next.stamp != stored.stamp {
		return max(p, repair)
	}
	return p
}

// noteReported tells each link which record stands after its report, and returns whether that has opened any breaker.
func (w *write) noteReported(stands record) (opened bool) {
	for i, s := range w.statuses {
		opened = w.entry.links[i].reported(s, w.entry.known, stands, w.view.clock) || opened
	}
	return opened
}

// keep returns how long the store should keep the record, or 0 if it should not be written, and whether the write
// must come out of the ration.
//
// An unchanged record is written now and then, so that operators and new processes can find it. A group that has begun to
// evict may have no end of keys, so apart from commands it makes records only for trips, and keeps them briefly.
func (f *Fleet) keep(w *write) (d time.Duration, rationed bool) {
	e, v, next := w.entry, w.view, w.next
	retention := f.retention(w)
	changed := next != v.record
	wanted := len(e.links) > 0 || next.matters(v.store)
	expiring := !next.forced() && v.store.Sub(next.Updated) >= retention/2
	due := e.unlisted || expiring || retention.Truncate(time.Millisecond) > next.retention()
	switch {
	case !changed && (!wanted || !due):
		return 0, false
	case e.group == nil || next.Manual || next.Commanded > 0:
		return retention, false
	case !hook.GroupOf(e.group).HasEvicted():
		return retention, !changed
	case changed && len(v.data) > 0:
		return min(recent, retention), false
	case changed && next.Decision == tripped:
		return min(recent, retention), true
	}
	return 0, false
}

// retention is the option if that is set. Otherwise the record keeps its own, so that a program which only gives a command
// does not cut short the memory of a job that runs rarely.
func (f *Fleet) retention(w *write) time.Duration {
	return cmp.Or(f.options.Retention, max(w.view.record.retention(), w.next.retention()))
}

// send makes the write, unless the store has been refusing them.
func (f *Fleet) send(l *lane, w *write) {
	name := w.view.name
	if err := f.refusals.holdBack(w, f.options.PollInterval); err != nil {
		w.statuses = nil // so that its failures still count in the next write
		f.failWrite(w, err)
		return
	}
	f.writing[name] = w

	next := w.next.retainedFor(f.retention(w))
	written, swapped := w.view, false
	swap := func(ctx context.Context) (err error) {
		swapped, err = f.write(ctx, &written, next, w.keep, next.news() != w.view.record.news())
		return err
	}
	f.start(l, swap, func(err error) {
		if f.writing[name] == w {
			delete(f.writing, name)
		}
		switch {
		case swapped:
			f.wrote(w, written.record, err)
		case err == nil: // another process wrote first
			f.repeat(w.task)
		default:
			f.refusals.note(name, err)
			f.faults.noteStore(&f.faults.writing, err)
			f.failWrite(w, err)
		}
		if next := f.behindWrites.find(name); next != nil {
			f.behindWrites.remove(next)
			if next.view.record == w.view.record { // it was read too early to see this write
				next.view.data, next.view.record, next.view.err = written.data, written.record, written.err
			}
			f.takeUp(next)
		}
	})
}

// wrote ends a write that has been stored, although its hint may have failed.
func (f *Fleet) wrote(w *write, stored record, hintErr error) {
	f.refusals.names, f.refusals.count = nil, 0
	f.faults.noteStore(&f.faults.writing, nil)
	if hintErr != nil {
		f.faults.noteStore(&f.faults.hinting, during("sending hints", hintErr))
	}
	f.conclude(w, stored)
}

// failWrite leaves the changes for the next poll. A command among them gives way to new ones from then on.
func (f *Fleet) failWrite(w *write, err error) {
	f.edit(w.view.name, func(e *entry) {
		if !e.movedOn(w.entry) {
			e.priority = min(e.priority, repair)
		}
	})
	w.noteReported(w.entry.known)
	f.finish(w.task, err)
}
