// Package tally counts the calls of one generation exactly, with no lock for an admission, a refusal or a
// success that follows a success.
package tally

import (
	"sync"
	"sync/atomic"
)

// Counts converts to the root package's type of the same name.
type Counts struct {
	Requests, Successes, Failures, Ignored    uint64
	Rejected                                  uint64
	ConsecutiveSuccesses, ConsecutiveFailures uint64
}

// A Tally counts until it is sealed. After that its counting methods change nothing and report false, so each
// call is either in the final counts or knows that it is not. The zero value is ready to use.
type Tally struct {
	first    Shard
	more     atomic.Pointer[[]paddedShard]
	window   atomic.Pointer[Window]
	failing  atomic.Bool // streak > 0, for reading without mu
	brokeOff bool        // the last failure came after an answer; guarded by mu

	failures, ignored atomic.Uint64 // written under mu
	answers           atomic.Uint32 // it may wrap around
	parked            atomic.Int32  // calls in flight that are not waiting for the upstream

	mu       sync.Mutex
	streak   uint64 // failures in a row
	runStart uint64 // the number of successes when the last streak ended
	final    *Counts
}

// Admit counts a request and returns the shard to give to Succeed, or nil if t is sealed.
func (t *Tally) Admit() *Shard { return t.arrive(true) }

// Sampled reports whether the next call is one of the sample, which leaves out untimed calls of every 2³².
func (t *Tally) Sampled(untimed uint32) bool {
	return untimed == 0 || Lot(t.Shard().requests.Load()) >= untimed
}

// Arrivals counts the calls that have been admitted or refused.
type Arrivals struct{ Requests, Rejected uint64 }

// Arrivals takes no lock.
func (t *Tally) Arrivals() (a Arrivals) {
	for shard := range t.shards {
		a.Requests += shard.requests.Load() &^ sealed
		a.Rejected += shard.rejected.Load() &^ sealed
	}
	return a
}

// Reject counts a refusal.
func (t *Tally) Reject() bool { return t.arrive(false) != nil }

// Succeed counts a success, which ends a streak of failures.
func (t *Tally) Succeed(shard *Shard) bool {
	if w := t.window.Load(); t.failing.Load() || w != nil && (*w).Due() {
		return t.succeedLocked(shard)
	}
	return shard.successes.Add(1) < sealed
}

// TrySucceed is the common case of Succeed, small enough to be inlined. If it reports false, call Succeed.
func (t *Tally) TrySucceed(shard *Shard) bool {
	return !t.failing.Load() && t.window.Load() == nil && shard.successes.Add(1) < sealed
}

func (t *Tally) succeedLocked(shard *Shard) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.final != nil {
		return false
	}
	if w := t.window.Load(); w != nil {
		(*w).Advance(t.results())
	}
	t.setStreak(0)
	shard.successes.Add(1)
	return true
}

// Fail counts a failure, of a call that had answered or not. It sets recent, which must be zero, to the counts
// that rules judge: those of the window if there is one, else all. The streak is whole either way.
func (t *Tally) Fail(answered bool, recent *Counts) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.final != nil {
		return false
	}
	t.setStreak(t.streak + 1)
	t.brokeOff = answered
	w := t.window.Load()
	if w == nil {
		t.failures.Add(1)
		t.sum(recent)
		return true
	}
	total := t.results()
	(*w).Advance(total)
	t.failures.Add(1)
	total.Failures++
	r := (*w).Failed(total)
	recent.Successes, recent.Failures, recent.Requests = r.Successes, r.Failures, r.Successes+r.Failures
	recent.ConsecutiveFailures = t.streak
	return true
}

// Ignore counts a result that says nothing about the upstream.
func (t *Tally) Ignore() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ignored.Add(1)
	return t.final == nil
}

// Park notes that a call in flight is no longer waiting for the upstream.
func (t *Tally) Park() { t.parked.Add(1) }

// Unpark undoes Park, for a call that is ending.
func (t *Tally) Unpark() { t.parked.Add(-1) }

// Progress is the counts that a monitor goes by.
type Progress struct {
	Successes, Failures, Ignored uint64
	Answers                      uint32
	Waiting                      int // calls in flight that are not parked
}

// Progress takes no lock, so calls that begin or end meanwhile may be missed.
func (t *Tally) Progress() Progress {
	p := Progress{Failures: t.failures.Load(), Ignored: t.ignored.Load(), Answers: t.answers.Load()}
	var requests uint64
	for shard := range t.shards {
		p.Successes += shard.successes.Load() &^ sealed
		requests += shard.requests.Load() &^ sealed
	}
	p.Waiting = max(int(requests-p.Successes-p.Failures-p.Ignored)-int(t.parked.Load()), 0)
	return p
}

// Answer counts a stream's answer. A good one ends a streak of failures, unless the last of them had answered too.
func (t *Tally) Answer(good bool) {
	if t.answers.Add(1); !good || !t.failing.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.brokeOff {
		t.setStreak(0)
	}
}

// SetWindow replaces the window with the one that open makes from the results so far, or with none if that is nil.
func (t *Tally) SetWindow(open func(total Results) Window) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var boxed *Window
	if w := open(t.results()); w != nil {
		boxed = new(Window)
		*boxed = w
	}
	t.window.Store(boxed)
}

// Counts returns the counts so far.
func (t *Tally) Counts() Counts {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts()
}

// Seal freezes the counts. It is called once.
func (t *Tally) Seal() {
	t.mu.Lock()
	defer t.mu.Unlock()
	final := new(Counts)
	for shard := range t.shards {
		final.Successes += seal(&shard.successes)
		final.Requests += seal(&shard.requests)
		final.Rejected += seal(&shard.rejected)
	}
	t.complete(final)
	t.final = final
}

func (t *Tally) setStreak(n uint64) {
	if was, is := t.streak > 0, n > 0; was != is {
		t.runStart = t.results().Successes
		t.failing.Store(is)
	}
	t.streak = n
}

func (t *Tally) results() Results {
	r := Results{Failures: t.failures.Load()}
	for shard := range t.shards {
		r.Successes += shard.successes.Load()
	}
	return r
}

func (t *Tally) counts() (c Counts) {
	if t.final != nil {
		return *t.final
	}
	t.sum(&c)
	return c
}

// sum fills in c, which is zero. It reads a shard's successes before its requests, so that results never
// outnumber requests.
func (t *Tally) sum(c *Counts) {
	for shard := range t.shards {
		c.Successes += shard.successes.Load()
		c.Requests += shard.requests.Load()
		c.Rejected += shard.rejected.Load()
	}
	t.complete(c)
}

// complete adds what is kept outside the shards.
func (t *Tally) complete(c *Counts) {
	c.Failures, c.Ignored, c.ConsecutiveFailures = t.failures.Load(), t.ignored.Load(), t.streak
	if t.streak == 0 {
		c.ConsecutiveSuccesses = c.Successes - t.runStart
	}
}
