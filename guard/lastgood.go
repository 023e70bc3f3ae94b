package guard

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"time"
)

// LastGood returns a fallback that gives the value that the function last returned for the same key, if that is at
// most maxAge old. [WrapResult] marks it Stale. An error classed a success, such as "not found", drops the value.
//
// It keeps at most maxKeys values, and drops the one least recently stored or served. Values are not copied, so
// callers must not modify what a pointer, slice or map refers to. LastGood panics unless both limits are positive.
func LastGood[K comparable, V any](maxKeys int, maxAge time.Duration) Fallback[K, V] {
	if maxKeys <= 0 || maxAge <= 0 {
		panic(fmt.Sprintf("guard: LastGood's maxKeys is %d and its maxAge is %v: both must be positive", maxKeys, maxAge))
	}
	return &lastGood[K, V]{maxKeys: maxKeys, maxAge: maxAge, epoch: time.Now(), places: map[K]*list.Element{}}
}

// A memory is a fallback that hears the upstream's answers.
type memory[K, V any] interface {
	remember(key K, value V)
	forget(key K)
}

type lastGood[K comparable, V any] struct {
	maxKeys int
	maxAge  time.Duration
	epoch   time.Time // time.Since reads one clock, and time.Now two

	mu     sync.Mutex
	places map[K]*list.Element
	order  list.List // of *kept[K, V], most recently used first
}

type kept[K, V any] struct {
	key   K
	value V
	at    time.Duration // since the epoch
}

func (g *lastGood[K, V]) remember(key K, value V) {
	if key != key { // a key that holds a NaN could be neither found nor deleted
		return
	}
	now := time.Since(g.epoch)
	g.mu.Lock()
	defer g.mu.Unlock()
	place := g.places[key]
	if place == nil {
		place = g.vacancy()
		g.places[key] = place
	}
	*place.Value.(*kept[K, V]) = kept[K, V]{key, value, now}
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

func (g *lastGood[K, V]) forget(key K) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if place := g.places[key]; place != nil {
		g.drop(key, place)
	}
}

func (g *lastGood[K, V]) drop(key K, place *list.Element) {
	g.order.Remove(place)
	delete(g.places, key)
}

func (g *lastGood[K, V]) serve(_ context.Context, key K, cause error) (Result[V], error) {
	now := time.Since(g.epoch)
	g.mu.Lock()
	defer g.mu.Unlock()
	place := g.places[key]
	if place == nil {
		return Result[V]{}, cause
	}
	k := place.Value.(*kept[K, V])
	age := max(now-k.at, 0) // it may have been stored while this call waited for the lock
	if age > g.maxAge {
		g.drop(key, place)
		return Result[V]{}, cause
	}
	g.order.MoveToFront(place)
	return Result[V]{Value: k.value, Cause: cause, Stale: true, Age: age}, nil
}
