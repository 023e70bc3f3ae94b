package notify

import "sync"

// MaxWaiting is how many events may wait behind the one being delivered. Beyond it the oldest is dropped.
const MaxWaiting = 1024

type delivery[E any] struct {
	event     E
	listeners []*Listener[E] // those yet to hear it
}

// A Queue holds events until a goroutine delivers them. The zero value is empty.
type Queue[E any] struct {
	mu         sync.Mutex
	waiting    []*delivery[E]
	delivering bool
}

// Push queues event for listeners.
func (q *Queue[E]) Push(event E, listeners []*Listener[E]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == MaxWaiting {
		q.pop()
	}
	q.waiting = append(q.waiting, &delivery[E]{event, listeners})
}

// Deliver empties the queue on this goroutine, unless another is doing so.
func (q *Queue[E]) Deliver() {
	if d := q.next(false); d != nil {
		q.drain(d)
	}
}

// DeliverAside is Deliver for a goroutine that no listener may stall. It starts another only if there is work.
func (q *Queue[E]) DeliverAside() {
	if d := q.next(false); d != nil {
		go q.drain(d)
	}
}

func (q *Queue[E]) drain(d *delivery[E]) {
	defer func() {
		if d != nil { // a listener ended this goroutine
			go q.drain(d)
		}
	}()
	for ; d != nil; d = q.next(true) {
		for len(d.listeners) > 0 {
			l := d.listeners[0]
			d.listeners = d.listeners[1:]
			if !l.cancelled.Load() {
				l.Hear(d.event)
			}
		}
	}
}

// next hands the oldest event to the deliverer, or to a goroutine that thereby becomes it.
func (q *Queue[E]) next(deliverer bool) *delivery[E] {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.delivering && !deliverer {
		return nil
	}
	q.delivering = len(q.waiting) > 0
	if !q.delivering {
		q.waiting = nil
		return nil
	}
	return q.pop()
}

func (q *Queue[E]) pop() *delivery[E] {
	d := q.waiting[0]
	q.waiting[0], q.waiting = nil, q.waiting[1:]
	return d
}
