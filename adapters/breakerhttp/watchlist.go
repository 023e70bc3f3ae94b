package breakerhttp

import (
	"context"
	"sync"
	"time"
)

// watchDelay is the longest that a body goes without its context being watched.
const watchDelay = 10 * time.Millisecond

// A watchlist settles the exchanges whose callers end the context and never close the body. Asking
// [context.AfterFunc] for that takes three allocations, and most bodies are finished within moments, so it is
// asked only for those that a timer still finds here. No timer is pending while no requests are made.
type watchlist struct {
	mu      sync.Mutex
	waiting []*exchange // the unfinished ones among those added since the timer was set
	armed   bool
}

// A watch is an exchange's part in a watchlist. Its zero value has none.
type watch struct {
	list *watchlist // set before the exchange is shared; its lock guards the rest

	place int         // in list.waiting, from 1; 0 if not there
	stop  func() bool // of context.AfterFunc, once that was asked
	ended bool
}

func (l *watchlist) add(x *exchange) {
	if x.ctx.Done() == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, x)
	x.watch = watch{list: l, place: len(l.waiting)}
	if !l.armed {
		l.armed = true
		time.AfterFunc(watchDelay, l.watchAll)
	}
}

func (l *watchlist) watchAll() {
	l.mu.Lock()
	waiting := l.waiting
	l.waiting, l.armed = nil, false
	for _, x := range waiting {
		x.watch.place = 0
	}
	l.mu.Unlock()

	// A context may be of the user's making, so its methods run outside the lock.
	for _, x := range waiting {
		stop := context.AfterFunc(x.ctx, x.contextEnded)
		l.mu.Lock()
		ended := x.watch.ended
		x.watch.stop = stop
		l.mu.Unlock()
		if ended {
			stop()
		}
	}
}

// end lets go of the exchange, so that a context that lives long does not keep it. It may be called again.
func (w *watch) end() {
	l := w.list
	if l == nil {
		return
	}
	l.mu.Lock()
	if w.place > 0 {
		last := len(l.waiting) - 1
		moved := l.waiting[last]
		l.waiting[w.place-1], moved.watch.place = moved, w.place
		l.waiting[last], l.waiting = nil, l.waiting[:last]
	}
	stop := w.stop
	w.place, w.ended = 0, true
	l.mu.Unlock()
	if stop != nil {
		stop()
	}
}
