// Package probe leases the slots of a half-open breaker, and counts its probes' votes.
package probe

import (
	"slices"
	"sync"
	"time"
)

const (
	// extraSlots is how many slots an extension adds while it lasts, and Widen for good, up to maxWidened.
	extraSlots = 3
	maxWidened = 1024
)

// A Probe is one trial call, with any calls that are made on its behalf. It has one vote.
type Probe struct {
	began    time.Time
	voted    bool // or abstained
	overlaps bool // another was running when it began
	noSlot   bool
	ended    bool
	timer    *time.Timer
}

// A Set is the probes of one half-open generation. The zero value is ready to use.
type Set struct {
	mu                  sync.Mutex
	undecided           []*Probe // those that may still hold a slot or be awaited
	successes, failures int
	running             int
	widened             int
	extendedUntil       time.Time
	await               time.Duration
	overlapsLeft        int // yet to fail
	over                bool
}

// Lease returns a new probe, unless the trial is over or slots probes that are younger than lease have yet to vote.
func (t *Set) Lease(slots int, lease time.Duration) *Probe {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if free, _ := t.free(now, slots, lease); !free {
		return nil
	}
	p := &Probe{began: now, overlaps: t.running > 0}
	t.running++
	t.undecided = append(t.undecided, p)
	return p
}

// Free reports whether Lease would return a probe and, if not, in how long the first lease runs out.
func (t *Set) Free(slots int, lease time.Duration) (free bool, in time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.free(time.Now(), slots, lease)
}

func (t *Set) free(now time.Time, slots int, lease time.Duration) (free bool, in time.Duration) {
	extra := t.widened
	if now.Before(t.extendedUntil) {
		extra += extraSlots
	}
	if len(t.undecided)-extra < slots {
		return !t.over, lease
	}
	t.undecided = slices.DeleteFunc(t.undecided, func(p *Probe) bool {
		return p.voted || p.timer == nil && now.Sub(p.began) >= max(lease, t.await)
	})
	held, in := 0, lease
	for _, p := range t.undecided {
		if left := lease - now.Sub(p.began); left > 0 && !p.noSlot {
			held, in = held+1, min(in, left)
		}
	}
	return !t.over && held-extra < slots, in
}

// For casts a vote for closing, and reports whether it decided the trial by being the last one needed.
func (t *Set) For(p *Probe, needed int) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.vote(p) {
		return false
	}
	t.successes++
	t.over = t.successes >= needed
	return t.over
}

// ForAfter runs vote once d has passed, unless p has voted or the trial is over by then. If p was released, it holds
// its slot again.
func (t *Set) ForAfter(p *Probe, d time.Duration, vote func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p.timer == nil && !p.voted && !t.over {
		p.timer, p.noSlot = time.AfterFunc(d, vote), false
	}
}

// Against is For, for opening again. In a trial that was extended it decides only once the extension is over, and the
// probes that began in time have voted or been awaited.
func (t *Set) Against(p *Probe, needed int) bool {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.vote(p) {
		return false
	}
	t.failures++
	if p.overlaps && now.Before(t.extendedUntil) {
		if t.overlapsLeft--; t.overlapsLeft == 0 {
			t.extendedUntil = now
		}
	}
	awaited := func(q *Probe) bool { return !q.voted && q.began.Before(t.extendedUntil) && now.Sub(q.began) < t.await }
	t.over = t.failures >= needed && !now.Before(t.extendedUntil) && !slices.ContainsFunc(t.undecided, awaited)
	return t.over
}

// Abstain frees the probe's slot without a vote.
func (t *Set) Abstain(p *Probe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.vote(p)
}

// vote uses up p's vote, and reports whether it counts. A probe keeps its vote when its lease runs out.
func (t *Set) vote(p *Probe) bool {
	counts := !p.voted && !t.over
	if p.voted = true; p.timer != nil {
		p.timer.Stop()
	}
	return counts
}

// MayVote reports whether a vote by p would count.
func (t *Set) MayVote(p *Probe) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !p.voted && !t.over
}

// Votes returns how many probes have voted for closing, and how many against.
func (t *Set) Votes() (successes, failures int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.successes, t.failures
}

// An Extension gives other callers their chance after a probe has failed. The zero value gives none.
type Extension struct {
	Length time.Duration // for which more probes are admitted, and failures do not decide
	Await  time.Duration // how long each of those probes may keep a failure from deciding
	// Failures ends it early, when that many probes have failed that began while another was running. They cannot
	// have been one caller's retries.
	Failures int
}

// Extend begins e.
func (t *Set) Extend(e Extension) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.extendedUntil, t.await, t.overlapsLeft = time.Now().Add(e.Length), e.Await, e.Failures
}

// Widen adds slots for the rest of the trial.
func (t *Set) Widen() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.widened = min(t.widened+extraSlots, maxWidened)
}

// Release frees p's slot, and leaves it its vote.
func (t *Set) Release(p *Probe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.noSlot = true
}

// End notes that the call for which p was leased has ended.
func (t *Set) End(p *Probe) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.ended = true
	t.running--
}

// Running reports whether the call for which p was leased is still running.
func (t *Set) Running(p *Probe) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !p.ended
}

// Stop ends the trial and its timers.
func (t *Set) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.over = true
	for _, p := range t.undecided {
		t.vote(p)
	}
	t.undecided = nil
}
