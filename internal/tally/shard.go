package tally

import (
	"math/bits"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
)

// sealed is set in every counter of a sealed tally, so the add that counts a call also tells it that it is late.
const sealed = 1 << 63

// maxShards bounds what contention adds to a tally: 4 KiB.
const maxShards = 32

// A Shard is one copy of the counters that every call touches. A tally starts with one, and adds more only when
// goroutines collide on it: choosing a shard costs as much as the counting does.
type Shard struct{ requests, successes, rejected atomic.Uint64 }

// paddedShard fills the pair of cache lines that processors fetch together.
type paddedShard struct {
	Shard
	_ [128 - 3*8]byte
}

// A token picks a shard. A sync.Pool hands each processor the token that it last put back, so a processor stays
// in its shard until it meets another there.
type token struct{ shard uint32 }

var tokens = sync.Pool{New: func() any { return &token{rand.Uint32()} }}

func newShards() *[]paddedShard {
	powerOfTwo := 1 << bits.Len(uint(2*runtime.GOMAXPROCS(0)-1))
	shards := make([]paddedShard, min(powerOfTwo, maxShards))
	return &shards
}

// arrival picks the counter for a call that has just been admitted or refused.
func (s *Shard) arrival(admitted bool) *atomic.Uint64 {
	if admitted {
		return &s.requests
	}
	return &s.rejected
}

// bump adds one, and reports whether it was in time and whether another goroutine added at the same moment.
func bump(counter *atomic.Uint64) (counted, collided bool) {
	before := counter.Load()
	after := counter.Add(1)
	return after < sealed, after != before+1
}

func seal(counter *atomic.Uint64) uint64 { return counter.Add(sealed) - sealed }

// Shard returns the shard in which this processor counts.
func (t *Tally) Shard() *Shard {
	if t.more.Load() == nil {
		return &t.first
	}
	return t.ownShard()
}

// TryAdmit is the common case of [Tally.Admit], small enough to be inlined. It reports false and counts nothing if the
// call is [Tally.Sampled], if the tally is sealed, or if another goroutine is counting in s.
func (s *Shard) TryAdmit(untimed uint32) bool {
	n := s.requests.Load()
	return Lot(n) < untimed && n < sealed && s.requests.CompareAndSwap(n, n+1)
}

// Lot draws a number below 2³² for the n-th call. Steps of the golden ratio spread evenly over any run of calls, and over
// any pattern that repeats among them, such as one failure in four. They are also the same each time.
func Lot(n uint64) uint32 { return uint32(n) * 0x9E3779B9 }

func (t *Tally) ownShard() *Shard {
	shards := *t.more.Load()
	tok := tokens.Get().(*token)
	i := tok.shard & uint32(len(shards)-1)
	tokens.Put(tok)
	return &shards[i].Shard
}

// arrive counts a call in the shard that it returns, or returns nil if t is sealed.
func (t *Tally) arrive(admitted bool) *Shard {
	var counted, collided bool
	shard := &t.first
	if more := t.more.Load(); more != nil {
		tok := tokens.Get().(*token)
		shard = &(*more)[tok.shard&uint32(len(*more)-1)].Shard
		if counted, collided = bump(shard.arrival(admitted)); collided {
			tok.shard = rand.Uint32()
		}
		tokens.Put(tok)
	} else if counted, collided = bump(shard.arrival(admitted)); collided {
		t.spread()
	}
	if !counted {
		return nil
	}
	return shard
}

func (t *Tally) spread() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.final == nil && t.more.Load() == nil {
		t.more.Store(newShards())
	}
}

// shards yields every shard.
func (t *Tally) shards(yield func(*Shard) bool) {
	if !yield(&t.first) {
		return
	}
	if more := t.more.Load(); more != nil {
		for i := range *more {
			if !yield(&(*more)[i].Shard) {
				return
			}
		}
	}
}
