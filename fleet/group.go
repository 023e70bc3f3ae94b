package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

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

// attachGroup shares each member of g for as long as it is one.
func (f *Fleet) attachGroup(g *circuitbreaker.Group) error {
	added := func(name string, member hook.Breaker, fresh bool) {
		// Keys may come from anyone, so only the first that is refused is reported.
		if err := f.attach(&link{fleet: f, name: name, breaker: member, group: g}, fresh); err != nil {
			f.faults.note(&f.faults.sharing, err)
		}
	}
	if !hook.GroupOf(g).Attach(added) {
		return errors.New("fleet: the group is shared already")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups = append(f.groups, g)
	return nil
}

// groupOf returns a group in which a member could have this name, or nil. The caller holds f.mu.
func (f *Fleet) groupOf(name string) *circuitbreaker.Group {
	for _, g := range f.groups {
		if (g.Name() == "" || strings.HasPrefix(name, g.Name()+"/")) && checkName(name) == nil {
			return g
		}
	}
	return nil
}

// scan compares the store's list of names with the entries. It marks those that the list has lost, and syncs the keys
// that groups have yet to use, from the end of the list, where forces are.
func (f *Fleet) scan(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	listed, err := f.store.List(ctx)
	err = during("listing", err)
	f.faults.noteStore(&f.faults.listing, err) // the names that could be listed still count
	f.polls.Store(int64(-len(listed) / scanRate))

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

	for batch := range slices.Chunk(unused, MaxLoad) {
		if err = cmp.Or(err, f.await(ctx, batch...)); ctx.Err() != nil || f.down.Load() {
			break
		}
	}
	return err
}
