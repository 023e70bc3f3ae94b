package fleet

import (
	"maps"
	"slices"
	"sync"
)

// A queue holds a fleet's links, and the set of those that need a sync. A link is in that set at most once, so
// nothing here outgrows the number of links, whatever the store does.
type queue struct {
	wake chan struct{} // there is work for the next round

	mu     sync.Mutex
	links  map[string][]*link // two groups, or a group and a lone breaker, may have a name in common
	spares int                // links with no breaker
	next   *round
}

// A round is one sync of each link that was queued when it began.
type round struct {
	links map[*link]struct{}
	err   error // the first; set before done is closed
	done  chan struct{}
}

func newRound() *round { return &round{links: map[*link]struct{}{}, done: make(chan struct{})} }

func newQueue() *queue {
	return &queue{wake: make(chan struct{}, 1), links: map[string][]*link{}, next: newRound()}
}

func (q *queue) enter(l *link) {
	q.mu.Lock()
	q.links[l.name] = append(q.links[l.name], l)
	q.mu.Unlock()
	q.add(l)
}

// keep holds on to a link that has no breaker, unless that takes the spare links past limit. A limit of 0 drops it.
func (q *queue) keep(l *link, limit int) {
	pending := l.read().pending()
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, queued := q.next.links[l]; queued && l.spare {
		return // its record may have changed since it was read
	}
	others := slices.DeleteFunc(q.links[l.name], func(other *link) bool { return other == l })
	if l.spare {
		q.spares--
	}
	// Another link of the name keeps track of the record, so this one is needed only for what it has yet to write.
	if l.spare = q.spares < limit && (len(others) == 0 || pending); l.spare {
		q.spares++
		others = append(others, l)
	} else {
		delete(q.next.links, l)
	}
	if q.links[l.name] = others; len(others) == 0 {
		delete(q.links, l.name)
	}
}

func (q *queue) find(names ...string) (links []*link) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, name := range names {
		links = append(links, q.links[name]...)
	}
	return links
}

func (q *queue) names() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.links))
}

func (q *queue) all() []*link { return q.find(q.names()...) }

// add puts links in the next round, starts that as soon as it can, and returns it.
func (q *queue) add(links ...*link) *round {
	r := q.addLater(links...)
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return r
}

// addLater is add without the start, which is left to the next poll at the latest.
func (q *queue) addLater(links ...*link) *round {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range links {
		if slices.Contains(q.links[l.name], l) {
			q.next.links[l] = struct{}{}
		}
	}
	return q.next
}

// addNamed is addLater for the links of name. If there are none and there is room, it first enters what newSpare makes.
func (q *queue) addNamed(name string, newSpare func() *link) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.links[name]) == 0 && q.spares < maxSpares {
		if l := newSpare(); l != nil {
			q.links[name], l.spare = []*link{l}, true
			q.spares++
		}
	}
	for _, l := range q.links[name] {
		q.next.links[l] = struct{}{}
	}
}

func (q *queue) take() *round {
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.next
	q.next = newRound()
	return r
}
