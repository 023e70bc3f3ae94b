package fleet

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
)

const (
	// An entry with no breaker is kept only while there are so many or fewer: for a command, for a running open period,
	// and for anything less. So results can never take the room of commands.
	maxCommandSpares = 20_000
	maxSpares        = 10_000
	maxMinorSpares   = 1000
)

// An entry is what this process knows of one name. A spare one has no breaker: it keeps track of a record for a
// group's future member, or has yet to write the changes of one that was evicted.
type entry struct {
	links    []*link               // two groups, or a group and a lone breaker, may have a name in common
	group    *circuitbreaker.Group // nil if a breaker that was shared on its own has the name
	known    record                // as this process believes that it should be stored
	clock    clock                 // of the sync that set known
	changes  []change              // not yet merged into known
	result   *change               // the last trip or recovery, until it is written
	pending  bool                  // a change has yet to be written
	priority priority              // that of the most urgent command among those changes, or advice
	unlisted bool                  // the store's list of names lacked this one
}

// edit changes name's entry, which it first makes if there is none, and returns a copy. A spare entry may then be dropped.
func (f *Fleet) edit(name string, change func(*entry)) entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.entries[name] == nil {
		f.entries[name] = &entry{group: f.groupOf(name), known: blank}
	}
	e := f.entries[name]
	change(e)
	if !f.keeps(e) {
		delete(f.entries, name)
	}
	return *e
}

// keeps reports whether e has a breaker, or is a spare for which there is use and room. The caller holds f.mu.
func (f *Fleet) keeps(e *entry) bool {
	spares := len(f.entries) - f.links
	r, now := &e.known, e.clock.store
	switch {
	case len(e.links) > 0:
		return true
	case e.priority > advice || r.binds(now):
		return spares <= maxCommandSpares
	case r.matters(now):
		return spares <= maxSpares
	}
	return (e.pending || r.Decision == tripped) && spares <= maxMinorSpares
}

// knowsBetterThan reports whether e has taken up a later read than v, and knows of any force or Reset that v shows.
func (e entry) knowsBetterThan(v view) bool {
	return v.sent.Before(e.clock.sent) && v.record.Commanded <= e.known.Commanded
}

// movedOn reports whether e has a decision or a change that an earlier copy of the entry did not.
func (e entry) movedOn(earlier entry) bool {
	return len(e.changes) > 0 || e.known.stamp != earlier.known.stamp
}

// dryRun reports whether the entry is only for breakers that must write nothing.
func (e entry) dryRun() bool {
	if len(e.links) == 0 {
		return e.group == nil || e.group.Settings().DryRun
	}
	return !slices.ContainsFunc(e.links, func(l *link) bool { return !l.status.DryRun })
}

// entry returns a copy of name's entry, which is empty if there is none.
func (f *Fleet) entry(name string) entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	return *cmp.Or(f.entries[name], &entry{known: blank})
}

func (f *Fleet) names() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.entries))
}

// attach shares one breaker. A fresh one, which no caller has seen, starts from what the fleet knows under its name.
// For any other, the caller queues a sync.
func (f *Fleet) attach(l *link, fresh bool) error {
	if err := checkName(l.name); err != nil {
		return err
	}
	e := f.entry(l.name)
	anotherLone := func(other *link) bool { return other.group == nil && other.breaker != l.breaker }
	if l.group == nil && slices.ContainsFunc(e.links, anotherLone) {
		return about(l.name, errors.New("this fleet already shares a breaker of that name"))
	}
	if !l.breaker.Attach(l) {
		return about(l.name, errors.New("it is shared already"))
	}
	if fresh && e.known != blank {
		now := e.clock.advanced()
		l.observe(now.local)
		l.obey(e.known, now)
		l.follow(e.known, now)
	}
	f.edit(l.name, func(e *entry) {
		if len(e.links) == 0 || l.group == nil {
			e.group = l.group
		}
		e.links = append(e.links, l)
		f.links++
	})
	if fresh {
		f.enqueue(advice, l.name)
	}
	return nil
}
