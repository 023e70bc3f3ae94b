// Package notify delivers events to listeners in order and one at a time, without a resident goroutine and
// without holding a lock while a listener runs.
package notify

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Listener is a function that hears events until it is cancelled.
type Listener[E any] struct {
	Hear      func(E)
	cancelled atomic.Bool
}

// A List holds listeners in the order in which they were added. The zero value is empty.
type List[E any] struct {
	mu        sync.Mutex
	listeners []*Listener[E]
}

// Add adds hear. Once cancel has been called it hears no more, not even events that were already waiting.
func (l *List[E]) Add(hear func(E)) (cancel func()) {
	added := &Listener[E]{Hear: hear}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.listeners = append(l.listeners, added)
	return func() {
		added.cancelled.Store(true)
		l.mu.Lock()
		defer l.mu.Unlock()
		if i := slices.Index(l.listeners, added); i >= 0 {
			l.listeners = slices.Delete(l.listeners, i, i+1)
		}
	}
}

// Len returns the number of listeners.
func (l *List[E]) Len() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.listeners)
}

// AppendTo appends the present listeners to dst.
func (l *List[E]) AppendTo(dst []*Listener[E]) []*Listener[E] {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append(dst, l.listeners...)
}
