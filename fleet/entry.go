package fleet

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

const (
	// maxSpares bounds the entries that have no breaker.
	maxSpares = 10_000
	// maxMinorSpares is how many of them may be for anything less than a command or a running open period.
	maxMinorSpares = 1000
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
	unlisted bool                  // the store's list of names lacked this one
}

// edit changes name's entry, which it first makes if there is none, and returns a copy. A spare entry is then dropped if it
// is of no use, or there is no room for it.
func (f *Fleet) edit(name string, change func(*entry)) entry {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.entries[name] == nil {
		f.entries[name] = &entry{group: f.groupOf(name), known: blank}
	}
	e := f.entries[name]
	change(e)
	if len(e.links) == 0 && !f.hasRoomFor(e) {
		delete(f.entries, name)
	}
	return *e
}

func (f *Fleet) hasRoomFor(spare *entry) bool {
	spares, isCommand := len(f.entries)-f.links, func(c change) bool { return c.cause == hook.Command }
	if slices.ContainsFunc(spare.changes, isCommand) || spare.known.matters(spare.clock.store, f.options.Retention) {
		return spares <= maxSpares
	}
	return (spare.pending || spare.known.Decision == tripped) && spares <= maxMinorSpares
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
func (f *Fleet) attach(l *link, fresh bool) error {
	if err := checkName(l.name); err != nil {
		return err
	}
	e := f.entry(l.name)
	if l.group == nil && slices.ContainsFunc(e.links, func(other *link) bool { return other.group == nil && other.breaker != l.breaker }) {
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
		e.links, f.links = append(e.links, l), f.links+1
	})
	f.enqueue(l.name)
	return nil
}
