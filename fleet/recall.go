package fleet

import (
	"cmp"
	"context"
	"slices"
	"strings"
)

const (
	// maxScanned and maxRecalled bound the records that ShareGroup reads, and the members that it makes of them.
	maxScanned  = 20_000
	maxRecalled = 1000
)

// recall makes the members that the fleet knows to be in trouble, and returns their links. Get never waits for the
// store, so without this a process that makes just one call would never be refused.
//
// It gives up quietly at a fault: each member still takes up its record when it is first used, and reports it then.
func (g *sharedGroup) recall(ctx context.Context) []*link {
	f, prefix := g.fleet, g.group.Prefix()
	names, _ := f.store.List(ctx)
	names = slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, prefix) || f.agenda.find(name) != nil
	})

	type candidate struct {
		name string
		rank int64
	}
	var troubled []candidate
	for chunk := range slices.Chunk(names[:min(len(names), maxScanned)], MaxLoad) {
		views, err := load(ctx, f.store, chunk...)
		if err != nil {
			break
		}
		for _, v := range views {
			r, _ := v.record() // blank if it cannot be read
			if (prefix != "" || r.Bare) && (r.rule().holds() || r.Streak.count(v.store, f.options.StreakExpiry) > 0) {
				troubled = append(troubled, candidate{v.name, r.urgency(v)})
			}
		}
	}
	slices.SortFunc(troubled, func(a, b candidate) int { return cmp.Compare(b.rank, a.rank) })

	var links []*link
	for _, c := range troubled[:min(len(troubled), maxRecalled, g.group.Room())] {
		g.group.Add(c.name[len(prefix):])
		if l := f.agenda.find(c.name); l != nil {
			links = append(links, l)
		}
	}
	return links
}

// urgency puts forces first, then running open periods, and then what was written last.
func (r record) urgency(v view) int64 {
	if r.rule().forced {
		return maxVersion
	}
	if left := r.left(v.store); left > 0 {
		return left.Milliseconds()
	}
	return r.Updated.Sub(v.store).Milliseconds()
}
