package guard

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// LastGood returns a fallback that gives the value that the function last returned for the same key, if that is at
// most maxAge old. [WrapResult] marks it Stale. An error classed a success, such as "not found", drops the value.
// A slow call that began before such an error, or before the call whose value is kept, stores nothing.
//
// It keeps at most maxKeys values, and drops the one least recently stored or served. Values are not copied, so
// callers must not modify what a pointer, slice or map refers to. LastGood panics unless both limits are positive.
func LastGood[K comparable, V any](maxKeys int, maxAge time.Duration) Fallback[K, V] {
	if maxKeys <= 0 || maxAge <= 0 {
		panic(fmt.Sprintf("guard: LastGood's maxKeys is %d and its maxAge is %v: both must be positive", maxKeys, maxAge))
	}
	return &lastGood[K, V]{maxKeys: maxKeys, maxAge: maxAge, epoch: time.Now(), places: map[K]*list.Element{}}
}

// A cache is a fallback that is told the upstream's answers.
type cache[K, V any] interface {
	now() stamp
	store(key K, value V, began stamp)
	revoke(key K)
}

// A stamp orders the starts of calls and the revocations of one cache. Unlike times, no two are equal.
type stamp uint64

type lastGood[K comparable, V any] struct {
	maxKeys int
	maxAge  time.Duration
	epoch   time.Time // time.Since reads one clock, and time.Now two
	stamps  atomic.Uint64

	mu      sync.Mutex
	places  map[K]*list.Element
	order   list.List // of *kept[K, V], most recently used first
	revoked revocations[K]
}

type kept[K, V any] struct {
	key   K
	value V
	began stamp         // of the call that returned value; later than every revocation of key
	at    time.Duration // since the epoch
}

func (g *lastGood[K, V]) now() stamp { return stamp(g.stamps.Add(1)) }

// store keeps value, unless the key has had a newer value or a revocation since the call began.
func (g *lastGood[K, V]) store(key K, value V, began stamp) {
	if key != key { // a key that holds a NaN could be neither found nor deleted
		return
	}
	now := time.Since(g.epoch)
	g.mu.Lock()
	defer g.mu.Unlock()
	place := g.places[key]
	if place == nil {
		if began < g.revoked.latest(key) {
			return
		}
		place = g.vacancy()
		g.places[key] = place
	} else if began < place.Value.(*kept[K, V]).began {
		return
	}
	*place.Value.(*kept[K, V]) = kept[K, V]{key: key, value: value, began: began, at: now}
	g.order.MoveToFront(place)
}

// vacancy returns a new place or, at the limit, the one used least recently.
func (g *lastGood[K, V]) vacancy() *list.Element {
	if len(g.places) < g.maxKeys {
		return g.order.PushFront(new(kept[K, V]))
	}
	place := g.order.Back()
	delete(g.places, place.Value.(*kept[K, V]).key)
	return place
}

func (g *lastGood[K, V]) revoke(key K) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.revoked.add(key, g.now(), max(g.maxKeys, minRevocations))
	if place := g.places[key]; place != nil {
		g.drop(key, place)
	}
}

func (g *lastGood[K, V]) drop(key K, place *list.Element) {
	g.order.Remove(place)
	delete(g.places, key)
}

func (g *lastGood[K, V]) serve(_ context.Context, key K, f failure) (Result[V], failure) {
	now := time.Since(g.epoch)
	g.mu.Lock()
	defer g.mu.Unlock()
	place := g.places[key]
	if place == nil {
		return Result[V]{}, f
	}
	k := place.Value.(*kept[K, V])
	age := max(now-k.at, 0) // it may have been stored while this call waited for the lock
	if age > g.maxAge {
		g.drop(key, place)
		return Result[V]{}, f
	}
	g.order.MoveToFront(place)
	return Result[V]{Value: k.value, Cause: f.err, Stale: true, Age: age}, failure{}
}

// minRevocations lets a small cache go on storing while many other keys are not found.
const minRevocations = 1000

// revocations remember when keys were revoked, for the calls that were in flight then. They are kept in two batches,
// and the older is dropped when the newer is full.
type revocations[K comparable] struct {
	newer, older map[K]stamp
	olderEnd     stamp // no revocation in older is later
	droppedEnd   stamp // no revocation that was dropped is later
}

func (r *revocations[K]) add(key K, now stamp, batchSize int) {
	if r.newer == nil {
		r.newer = map[K]stamp{}
	}
	r.newer[key] = now
	if len(r.newer) >= batchSize {
		*r = revocations[K]{older: r.newer, olderEnd: now, droppedEnd: r.olderEnd}
	}
}

// latest returns the last moment at which key may have been revoked.
func (r *revocations[K]) latest(key K) stamp { return max(r.newer[key], r.older[key], r.droppedEnd) }
