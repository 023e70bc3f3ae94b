// Package lru is a bounded map whose reads take no lock, and whose values can ask to be evicted last or never.
//
// A read only flags its entry. The flags are turned into an order when a key is next added, so the order is exact
// across additions. Among the entries read between two additions, those read once count as older than those read
// again, and otherwise the first read decides.
package lru

import (
	"cmp"
	"container/list"
	"slices"
	"sync"
	"sync/atomic"
)

// A Rank says how much a value wants to stay.
type Rank uint8

// The ranks, in the order of eviction.
const (
	Ordinary Rank = iota
	Last
	Never
)

// Hooks connect a Map with its values. They run under the map's lock.
type Hooks[V any] struct {
	Rank    func(V) Rank
	Evicted func(V)
}

// A Map holds up to a limit of values. Those ranked Never do not count.
type Map[V any] struct {
	entries sync.Map                 // of string to *entry[V]
	read    atomic.Pointer[entry[V]] // a stack of the entries read since the last addition
	hooks   Hooks[V]
	limit   int

	mu sync.Mutex
	// An entry ranked Never stays in that queue. Any other starts in the Ordinary one, and is moved to Last when
	// eviction reaches it. It returns only for a read or a Rerank, so eviction takes constant time on average.
	queues  [Never + 1]list.List
	scratch []*entry[V] // for reorder
}

type entry[V any] struct {
	value V
	reads atomic.Int32 // since the last addition; counted up to two
	below *entry[V]    // in Map.read
	key   string
	queue Rank
	place *list.Element // nil once evicted
}

// New returns an empty map.
func New[V any](limit int, hooks Hooks[V]) *Map[V] { return &Map[V]{limit: limit, hooks: hooks} }

// Get returns key's value and notes the use.
func (m *Map[V]) Get(key string) (value V, ok bool) {
	found, ok := m.entries.Load(key)
	if !ok {
		return value, false
	}
	e := found.(*entry[V])
	if e.reads.Load() < 2 {
		reads := e.reads.Add(1)
		if reads == 1 {
			m.pushRead(e)
		}
	}
	return e.value, true
}

func (m *Map[V]) pushRead(e *entry[V]) {
	for pushed := false; !pushed; {
		e.below = m.read.Load()
		pushed = m.read.CompareAndSwap(e.below, e)
	}
}

// Add returns key's value, which it first makes with create, under the map's lock, if there is none.
func (m *Map[V]) Add(key string, create func() V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, ok := m.Get(key); ok {
		return value
	}
	m.reorder()
	for m.size() >= m.limit {
		m.evictOrRerank()
	}
	e := &entry[V]{key: key, value: create()}
	e.place = m.queues[Ordinary].PushBack(e)
	m.entries.Store(key, e)
	m.rerank(e)
	return e.value
}

// Rerank must be called after the rank of key's value has changed.
func (m *Map[V]) Rerank(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if found, ok := m.entries.Load(key); ok {
		m.rerank(found.(*entry[V]))
	}
}

func (m *Map[V]) rerank(e *entry[V]) {
	if m.hooks.Rank(e.value) == Never {
		m.move(e, Never)
	} else if e.queue != Ordinary {
		m.move(e, Ordinary)
		m.queues[Ordinary].MoveToFront(e.place) // its age is not known
	}
}

func (m *Map[V]) size() int { return m.queues[Ordinary].Len() + m.queues[Last].Len() }

// All yields the values, in no order, without noting a use or taking the lock.
func (m *Map[V]) All(yield func(V) bool) {
	for _, e := range m.entries.Range {
		if !yield(e.(*entry[V]).value) {
			return
		}
	}
}

// ByAge returns the values in the order of eviction, to a caller inside Locked. A large map is much quicker to walk in
// this order than in that of All, as values that were added together mostly lie together in memory.
func (m *Map[V]) ByAge() []V {
	values := make([]V, 0, m.size()+m.queues[Never].Len())
	for rank := range m.queues {
		for place := m.queues[rank].Front(); place != nil; place = place.Next() {
			values = append(values, place.Value.(*entry[V]).value)
		}
	}
	return values
}

// Locked runs fn while no value can be added or evicted.
func (m *Map[V]) Locked(fn func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fn()
}

// reorder moves the entries that were read to the young end of the Ordinary queue.
func (m *Map[V]) reorder() {
	for e := m.read.Swap(nil); e != nil; e = e.below {
		m.scratch = append(m.scratch, e)
	}
	slices.Reverse(m.scratch)
	readAgain := m.scratch[:0]
	for _, e := range m.scratch {
		e.below = nil // before reads is cleared, when a reader may take below over
		reads := e.reads.Swap(0)
		if e.place == nil || e.queue == Never {
			continue
		}
		m.move(e, Ordinary)
		if reads > 1 {
			readAgain = append(readAgain, e)
		}
	}
	for _, e := range readAgain {
		m.move(e, Ordinary)
	}
	m.scratch = slices.Delete(m.scratch, 0, len(m.scratch))
}

// evictOrRerank evicts the oldest entry of the first queue that has one, unless it belongs in a later queue.
func (m *Map[V]) evictOrRerank() {
	e := cmp.Or(m.queues[Ordinary].Front(), m.queues[Last].Front()).Value.(*entry[V])
	if rank := m.hooks.Rank(e.value); rank > e.queue {
		m.move(e, rank)
		return
	}
	m.queues[e.queue].Remove(e.place)
	e.place = nil
	m.entries.Delete(e.key)
	m.hooks.Evicted(e.value)
}

// move puts e at the young end of a queue.
func (m *Map[V]) move(e *entry[V], to Rank) {
	if e.queue == to {
		m.queues[to].MoveToBack(e.place)
		return
	}
	m.queues[e.queue].Remove(e.place)
	e.queue = to
	e.place = m.queues[to].PushBack(e)
}
