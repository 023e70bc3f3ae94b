package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

const (
	// The store is scanned after every scanPolls polls, and one more for each scanRate names that it holds. So the cost
	// for each poll stays the same however many those are.
	scanPolls, scanRate = 10, 100
	// maxScan bounds the records that one scan reads.
	maxScan = 20_000
)

// A group shares each member of a [circuitbreaker.Group] for as long as it is one.
type group struct {
	fleet   *Fleet
	members *circuitbreaker.Group

	churning atomic.Bool // it has evicted a member, so there may be no end to its keys
}

func (g *group) attach() error {
	if !hook.GroupOf(g.members).Attach(g) {
		return errors.New("fleet: the group is shared already")
	}
	g.fleet.mu.Lock()
	defer g.fleet.mu.Unlock()
	g.fleet.groups = append(g.fleet.groups, g)
	return nil
}

// Added implements [hook.GroupObserver]. Keys may come from anyone, so only the first that is refused is reported.
func (g *group) Added(name string, member hook.Breaker, fresh bool) {
	if err := g.fleet.attach(&link{fleet: g.fleet, name: name, breaker: member, group: g}, fresh); err != nil {
		g.fleet.faults.note(&g.fleet.faults.sharing, err)
	}
}

// Evicted implements [hook.GroupObserver].
func (g *group) Evicted(name string) {
	g.churning.Store(true)
	for _, l := range g.fleet.entry(name).links {
		if l.group == g {
			g.fleet.detach(l)
		}
	}
}

// groupOf returns a group in which a member could have this name, or nil. The caller holds f.mu.
func (f *Fleet) groupOf(name string) *group {
	for _, g := range f.groups {
		if (g.members.Name() == "" || strings.HasPrefix(name, g.members.Name()+"/")) && checkName(name) == nil {
			return g
		}
	}
	return nil
}

// scan compares the store's list of names with the entries. It marks those that the list has lost, and syncs the keys
// that groups have yet to use, from the end of the list, where forces are.
func (f *Fleet) scan() error {
	ctx, cancel := context.WithTimeout(f.ctx, listTimeout)
	defer cancel()
	listed, err := f.store.List(ctx)
	err = during("listing", err)
	f.faults.note(&f.faults.listing, err) // the names that could be listed still count
	f.polls = -len(listed) / scanRate

	var unused []string
	f.mu.Lock()
	for _, e := range f.entries {
		e.unlisted = err == nil
	}
	for _, name := range slices.Backward(listed) {
		if e := f.entries[name]; e != nil {
			e.unlisted = false
		} else if f.groupOf(name) != nil && len(unused) < maxScan {
			unused = append(unused, name)
		}
	}
	f.mu.Unlock()
	return cmp.Or(err, f.syncAll(unused))
}
