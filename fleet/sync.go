package fleet

import (
	"errors"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// maxAttempts bounds the tries of one task. If a record changes that often, the task waits for the next poll.
const maxAttempts = 64

var errStale = errors.New("fleet: a record keeps changing")

// sync brings one record, as the task has read it, and the breakers of its name into agreement. It is the whole protocol:
//
//  1. Merge the stored record with the one that this process knows, its own commands included (decision.go).
//  2. Obey the command that stands (follow.go). This never waits for a write.
//  3. Add this process's results (report.go), and write the record if it has changed (write.go).
//  4. Follow its advice (follow.go).
//
// If there is a write to make, sync returns it, and step 4 comes after that. Nothing depends on why the sync came about,
// so a lost hint or a failed sync only delays.
func (f *Fleet) sync(t *task) *write {
	v := *t.view
	v.clock = v.advanced()
	e := f.entry(v.name)
	if e.knowsBetterThan(v) { // the task of that later read does the rest
		if len(t.waiters) > 0 {
			f.queueReads(t)
		}
		return nil
	}
	for _, l := range e.links {
		f.faults.note(&l.unreadable, v.err)
	}
	if !v.writable() && len(e.links) > 0 {
		f.finish(t, v.err)
		return nil
	}
	for attempt, obeyed := 0, false; !obeyed && attempt < maxAttempts; attempt++ {
		e, obeyed = f.mergeAndObey(v)
	}

	// A name has one write at a time, except that a new command does not wait for the one before.
	if underWay := f.writing[v.name]; underWay != nil {
		underWay.overtaken = true
		newCommand := e.priority > repair && e.movedOn(underWay.entry)
		if !newCommand {
			f.behindWrites.push(t)
			return nil
		}
	}
	w := newWrite(t, e, v)
	if !v.writable() || e.dryRun() {
		f.conclude(w, w.next)
		return nil
	}
	keep, rationed := f.keep(w)
	if rationed && !t.rationed && f.ration > 0 {
		f.ration--
		t.rationed = true
	}
	if keep == 0 || rationed && !t.rationed {
		f.conclude(w, v.record)
		return nil
	}
	w.keep = keep
	if w.next.stamp == e.known.stamp { // this process has nothing to say against the advice, which so need not wait
		f.follow(w, w.next)
	}
	return w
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
		r := e.known.rebase(v.clock)
		if len(v.data) == 0 && !r.matters(v.store) {
			r = blank
		}
		for _, c := range e.changes {
			c = c.from.note(c)
			if c.cause == hook.Command {
				r = c.from.reportCommand(r, c, v.clock)
			} else if !c.DryRun {
				e.result = &c
			}
		}
		e.known = v.record.rebase(v.clock).merge(r, v.store)
		e.changes, e.clock = nil, v.clock
	})
	e.links = links // one that was attached meanwhile has a sync to come
	obeyed = true
	for _, l := range links {
		obeyed = l.obey(e.known, v.clock) && obeyed
	}
	return e, obeyed
}

// conclude ends a sync, with the record that then stands for this process.
func (f *Fleet) conclude(w *write, stands record) {
	f.settle(w, stands)
	moved := w.noteReported(stands)
	if !moved && !w.overtaken { // a later read has later advice
		moved = !f.follow(w, stands)
	}
	if moved { // a breaker is no longer as the sync has read it
		f.repeat(w.task)
	} else {
		f.finish(w.task, nil)
	}
}

// settle notes that the changes which w has merged need no further write, and posts any command among them.
func (f *Fleet) settle(w *write, stands record) {
	name := w.view.name
	f.edit(name, func(e *entry) {
		e.unlisted = e.unlisted && !w.entry.unlisted // a scan may have marked it since
		if !e.movedOn(w.entry) {
			e.priority = advice
		}
		if !w.overtaken {
			e.known = stands
			e.result = nil
			e.pending = len(e.changes) > 0
		}
	})
	if w.entry.priority > advice {
		f.announce(name, w.entry.priority)
	}
}

// follow reports false if a breaker has moved since it was read.
func (f *Fleet) follow(w *write, r record) (followed bool) {
	if len(f.entry(w.view.name).changes) > 0 { // following could undo them
		return false
	}
	followed = true
	for _, l := range w.entry.links {
		followed = l.follow(r, w.view.clock) && followed
	}
	return followed
}

// repeat reads the task's record again.
func (f *Fleet) repeat(t *task) {
	t.attempts++
	if t.attempts > maxAttempts {
		f.finish(t, errStale)
	} else {
		f.queueReads(t)
	}
}
