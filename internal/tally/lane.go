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

// maxLanes bounds what contention adds to a tally: 4 KiB.
const maxLanes = 32

// A Lane is one copy of the counters that every call touches. A tally starts with one, and adds more only when
// goroutines collide on it: choosing a lane costs as much as the counting does.
type Lane struct{ requests, successes, rejected atomic.Uint64 }

// paddedLane fills the pair of cache lines that processors fetch together.
type paddedLane struct {
	Lane
	_ [128 - 3*8]byte
}

// A token picks a lane. A sync.Pool hands each processor the token that it last put back, so a processor stays
// in its lane until it meets another there.
type token struct{ lane uint32 }

var tokens = sync.Pool{New: func() any { return &token{rand.Uint32()} }}

func newLanes() *[]paddedLane {
	powerOfTwo := 1 << bits.Len(uint(2*runtime.GOMAXPROCS(0)-1))
	lanes := make([]paddedLane, min(powerOfTwo, maxLanes))
	return &lanes
}

// arrival picks the counter for a call that has just been admitted or refused.
func (l *Lane) arrival(admitted bool) *atomic.Uint64 {
	if admitted {
		return &l.requests
	}
	return &l.rejected
}

// bump adds one, and reports whether it was in time and whether another goroutine added at the same moment.
func bump(counter *atomic.Uint64) (counted, collided bool) {
	before := counter.Load()
	after := counter.Add(1)
	return after < sealed, after != before+1
}

func seal(counter *atomic.Uint64) uint64 { return counter.Add(sealed) - sealed }

// arrive counts a call in the lane that it returns, or returns nil if t is sealed.
func (t *Tally) arrive(admitted bool) *Lane {
	var counted, collided bool
	lane := &t.first
	if more := t.more.Load(); more != nil {
		tok := tokens.Get().(*token)
		lane = &(*more)[tok.lane&uint32(len(*more)-1)].Lane
		if counted, collided = bump(lane.arrival(admitted)); collided {
			tok.lane = rand.Uint32()
		}
		tokens.Put(tok)
	} else if counted, collided = bump(lane.arrival(admitted)); collided {
		t.spread()
	}
	if !counted {
		return nil
	}
	return lane
}

func (t *Tally) spread() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.final == nil && t.more.Load() == nil {
		t.more.Store(newLanes())
	}
}

// lanes yields every lane. The caller holds t.mu.
func (t *Tally) lanes(yield func(*Lane) bool) {
	if !yield(&t.first) {
		return
	}
	if more := t.more.Load(); more != nil {
		for i := range *more {
			if !yield(&(*more)[i].Lane) {
				return
			}
		}
	}
}
