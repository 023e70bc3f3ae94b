package fleet

import (
	"cmp"
	"context"
	"slices"
)

const (
	// The store is scanned after every scanPolls polls, and one more for each scanRate names that it holds. So the cost
	// for each poll stays the same however many those are.
	scanPolls, scanRate = 10, 100
	// maxScan bounds the records that one scan reads.
	maxScan = 20_000
)

// scan compares the store's list of names with the entries, and syncs the keys that groups have yet to use. Once brief has
// ended it stops after the forces, and leaves the rest to a scan at the next poll.
func (f *Fleet) scan(brief, ctx context.Context) error {
	f.pollsToScan.Store(scanPolls)
	listCtx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	listed, err := f.list(listCtx)
	if ctx.Err() != nil {
		f.scanAtNextPoll()
		return during("listing", ctx.Err())
	}
	f.faults.noteStore(&f.faults.listing, err) // the names that could be listed still count

	for batch := range slices.Chunk(f.compareWithList(listed, err == nil), MaxLoad) {
		err = cmp.Or(err, f.await(ctx, f.request(advice, batch...)))
		if f.ctx.Err() != nil || f.faults.down.Load() {
			return err
		}
		moreForces := f.entry(batch[len(batch)-1]).known.forced()
		if ctx.Err() != nil || brief.Err() != nil && !moreForces {
			f.scanAtNextPoll()
			return err
		}
	}
	if f.pollsToScan.Load() > 0 { // or another scan has been asked for meanwhile
		f.pollsToScan.Add(int64(len(listed) / scanRate))
	}
	return err
}

func (f *Fleet) scanAtNextPoll() { f.pollsToScan.Store(0) }

// compareWithList marks the entries that a whole list has lost. It returns the names that a group could have and that
// have no entry, from the end of the list, where forces are.
func (f *Fleet) compareWithList(listed []string, whole bool) (unused []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range f.entries {
		e.unlisted = whole
	}
	for _, name := range slices.Backward(listed) {
		if e := f.entries[name]; e != nil {
			e.unlisted = false
		} else if len(unused) < maxScan && f.groupOf(name) != nil {
			unused = append(unused, name)
		}
	}
	return unused
}
