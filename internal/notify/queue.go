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

// Deliver delivers the oldest event on this goroutine, unless another goroutine is delivering. Any events that are
// left go to a new goroutine, so that a caller never waits for more than one.
func (q *Queue[E]) Deliver() {
	if d := q.next(false); d != nil {
		q.deliver(d)
	}
}

// DeliverAside is Deliver for a goroutine that no listener may stall. It starts another only if there is work.
func (q *Queue[E]) DeliverAside() {
	if d := q.next(false); d != nil {
		go q.deliver(d)
	}
}

// deliver hands on in a deferred call, so that a listener that ends its goroutine does not end the delivery.
func (q *Queue[E]) deliver(d *delivery[E]) {
	defer func() {
		if len(d.listeners) == 0 {
			d = q.next(true)
		}
		if d != nil {
			go q.deliver(d)
		}
	}()
	for len(d.listeners) > 0 {
		l := d.listeners[0]
		d.listeners = d.listeners[1:]
		if !l.cancelled.Load() {
			l.Hear(d.event)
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
