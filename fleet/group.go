package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

const (
	// maxSpares bounds a fleet's spare links.
	maxSpares = 10_000
	// maxMinorSpares is how many of them may be for anything less than a command or a running open period.
	maxMinorSpares = 1000
)

// A group links each member of a [circuitbreaker.Group] for as long as it is one.
type group struct {
	fleet   *Fleet
	members *circuitbreaker.Group
	prefix  string // of the members' names

	size     atomic.Int64
	churning atomic.Bool // it has evicted a member, so there may be no end to its keys
	refusing atomic.Bool // a member could not be shared, and OnError has heard

	// These belong to the sync under way.
	created      int64 // records that it has made for results while churning
	createdSince time.Time
}

func newGroup(f *Fleet, members *circuitbreaker.Group) *group {
	g := &group{fleet: f, members: members}
	if members.Name() != "" {
		g.prefix = members.Name() + "/"
	}
	return g
}

// Added implements [hook.GroupObserver]. Keys may come from anyone, so only the first that is refused is reported.
func (g *group) Added(name string, member hook.Breaker, fresh bool) {
	g.size.Add(1)
	if err := g.fleet.attach(&link{name: name, breaker: member, group: g}, fresh); err != nil {
		g.fleet.faults.note(&g.refusing, err)
	}
}

// Evicted implements [hook.GroupObserver].
func (g *group) Evicted(name string, member hook.Breaker) {
	g.size.Add(-1)
	g.churning.Store(true)
	for _, l := range g.fleet.queue.find(name) {
		if l.breaker == member && l.group == g {
			l.detach()
			g.fleet.queue.keep(l, l.spareLimit())
		}
	}
}

// retention returns how long to keep a member's record, or 0 if it should not be written. Apart from commands, a
// group that is churning makes records only for trips, no more than it has members in a minute, and keeps them briefly.
func (g *group) retention(r record, v view) time.Duration {
	if !g.churning.Load() || r.Manual || r.Commanded > 0 {
		return g.fleet.options.Retention
	}
	if v.local.Sub(g.createdSince) >= recent {
		g.created, g.createdSince = 0, v.local
	}
	if len(v.Data) == 0 {
		if r.Decision != tripped || g.created >= g.size.Load() {
			return 0
		}
		g.created++
	}
	return min(recent, g.fleet.options.Retention)
}

// mayList reports whether a healthy member may be written now.
func (g *group) mayList() bool {
	return !g.churning.Load() && g.fleet.ration.Load() > 0 && g.fleet.ration.Add(-1) >= 0
}

// spareLimit returns how many spare links there may be for l to be one of them.
func (l *link) spareLimit() int {
	k, n := l.known.Load(), l.read()
	switch {
	case len(n.commands) > 0 || k != nil && k.matters(k.advanced().store, l.fleet.options.Retention):
		return maxSpares
	case n.trip != nil || k != nil && k.Decision == tripped:
		return maxMinorSpares
	}
	return 0
}

// hint queues the links of name. If it has none, but a member of one of groups could have that name, it makes a spare
// link, whose first sync shows whether it is worth keeping.
func (f *Fleet) hint(groups []*group, name string) {
	f.queue.addNamed(name, func() *link {
		i := slices.IndexFunc(groups, func(g *group) bool { return strings.HasPrefix(name, g.prefix) })
		if i < 0 || checkName(name) != nil {
			return nil
		}
		l := &link{fleet: f, name: name, group: groups[i]}
		l.detached.Store(true)
		return l
	})
}

// scan compares the store's list of names with the links, and returns its length. It reads the records of keys that
// groups have yet to use, and marks the links that the list has lost.
func (f *Fleet) scan(ctx context.Context, groups []*group) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	names, err := list(ctx, f.store)
	f.faults.note(&f.faults.listing, err) // the names that could be listed still count
	listed := make(map[string]bool, len(names))
	for _, name := range names {
		listed[name] = true
	}
	for _, l := range f.queue.all() {
		l.unlisted.Store(err == nil && !listed[l.name])
	}
	slices.Reverse(names)
	unlinked := slices.DeleteFunc(names, func(name string) bool { return len(groups) == 0 || len(f.queue.find(name)) > 0 })
	for chunk := range slices.Chunk(unlinked, MaxLoad) {
		for _, name := range chunk {
			f.hint(groups, name)
		}
		if err = cmp.Or(err, f.await(ctx, nil)); ctx.Err() != nil || f.faults.loading.Load() {
			break
		}
	}
	return len(listed), err
}
