package fleet

import (
	"container/list"
	"errors"
	"sync"
)

// A purpose is a set of reasons for a visit, beyond the ordinary one that something may have changed.
type purpose uint8

const (
	polling  purpose = 1 << iota
	joining          // the first look at the record
	flushing         // Sync or Close: hold nothing back
	leaving          // Close
)

// The writes that only keep healthy breakers listed are rationed, in each poll and in all.
const (
	rationPerPoll = 4
	maxRation     = 64
)

// maxRetired is how many evicted members may wait to store their last decisions. Those of further ones are dropped.
const maxRetired = 1000

// An agenda holds a fleet's links, and the order in which to visit them. A link is queued at most once, so nothing
// here outgrows the number of breakers and maxRetired, whatever the store does.
type agenda struct {
	mu      sync.Mutex
	ready   sync.Cond // something is queued, or closed is set
	closed  bool
	links   map[string]*link // all but the retired
	round   list.List        // of all links, the next to be polled first
	queue   list.List
	failing map[*link]struct{} // their last visit failed
	fault   bool               // from a failed visit to a good one that leaves none failing
	ration  int
}

// A booking is a link's place in the agenda, whose lock guards it.
type booking struct {
	inRound, inQueue *list.Element
	busy, wanted     bool // it is being visited; it should be visited (again)
	why              purpose
	waiters          []*waiter
}

// A job is one visit to make.
type job struct {
	link    *link
	why     purpose
	waiters []*waiter
}

// A waiter waits for one visit to each of some links. The agenda's lock guards it until done is closed.
type waiter struct {
	left int
	err  error // the first
	done chan struct{}
}

func (w *waiter) finish(err error) {
	if w.err == nil {
		w.err = err
	}
	if w.left--; w.left == 0 {
		close(w.done)
	}
}

func newAgenda() *agenda {
	a := &agenda{links: map[string]*link{}, failing: map[*link]struct{}{}, ration: maxRation}
	a.ready.L = &a.mu
	return a
}

func (a *agenda) enter(l *link) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return errClosed
	}
	if a.links[l.name] != nil {
		return about(l.name, errors.New("this fleet already shares a breaker of that name"))
	}
	a.links[l.name], l.booking.inRound = l, a.round.PushBack(l)
	return nil
}

func (a *agenda) find(name string) *link {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.links[name]
}

// retire frees l's name, and keeps l until a visit to it has succeeded. It reports false if there is no room.
func (a *agenda) retire(l *link) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.round.Len()-len(a.links) >= maxRetired {
		return false
	}
	delete(a.links, l.name)
	a.book(l, 0)
	return true
}

func (a *agenda) remove(l *link) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.drop(l)
}

func (a *agenda) drop(l *link) {
	b := &l.booking
	if b.inRound == nil {
		return
	}
	a.round.Remove(b.inRound)
	if b.inQueue != nil {
		a.queue.Remove(b.inQueue)
	}
	if a.links[l.name] == l {
		delete(a.links, l.name)
	}
	delete(a.failing, l)
	for _, w := range b.waiters {
		w.finish(nil)
	}
	*b = booking{}
}

// add asks for a visit that begins after now.
func (a *agenda) add(l *link, why purpose) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.book(l, why)
}

func (a *agenda) book(l *link, why purpose) {
	b := &l.booking
	if b.inRound == nil {
		return
	}
	b.wanted, b.why = true, b.why|why
	if !b.busy && b.inQueue == nil {
		b.inQueue = a.queue.PushBack(l)
		a.ready.Signal()
	}
}

// hint takes a store's hint.
func (a *agenda) hint(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if l := a.links[name]; l != nil {
		a.book(l, 0)
	} else if name == "" {
		for _, l := range a.links {
			a.book(l, 0)
		}
	}
}

// all returns the links for which keep is true.
func (a *agenda) all(keep func(*link) bool) (links []*link) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for e := a.round.Front(); e != nil; e = e.Next() {
		if l := e.Value.(*link); keep(l) {
			links = append(links, l)
		}
	}
	return links
}

// await is add for several links, and returns a waiter for those visits.
func (a *agenda) await(links []*link, why purpose) *waiter {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := &waiter{left: 1, done: make(chan struct{})}
	for _, l := range links {
		if b := &l.booking; b.inRound != nil {
			w.left++
			b.waiters = append(b.waiters, w)
			a.book(l, why)
		}
	}
	w.finish(nil)
	return w
}

// poll books the next MaxLoad links of the round, and those whose last visit failed.
func (a *agenda) poll() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ration = min(a.ration+rationPerPoll, maxRation)
	for range min(a.round.Len(), MaxLoad) {
		next := a.round.Front()
		a.round.MoveToBack(next)
		a.book(next.Value.(*link), polling)
	}
	for l := range a.failing {
		a.book(l, 0)
	}
}

func (a *agenda) takeRation() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ration == 0 {
		return false
	}
	a.ration--
	return true
}

// take waits for jobs, and returns none once the agenda is closed.
func (a *agenda) take() (jobs []job) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.queue.Len() == 0 && !a.closed {
		a.ready.Wait()
	}
	for a.queue.Len() > 0 && !a.closed && len(jobs) < MaxLoad {
		l := a.queue.Remove(a.queue.Front()).(*link)
		b := &l.booking
		jobs = append(jobs, job{link: l, why: b.why, waiters: b.waiters})
		*b = booking{inRound: b.inRound, busy: true}
	}
	return jobs
}

// finish ends a job. If its error begins a fault of the store, that is reported before any waiter hears of it.
func (a *agenda) finish(j job, err error, report func(error)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	l, b := j.link, &j.link.booking
	b.busy = false
	if isConflict(err) && b.inRound != nil {
		b.waiters = append(b.waiters, j.waiters...)
		a.book(l, j.why)
		return
	}
	if err == nil || isConflict(err) || errors.Is(err, ErrNewerFormat) {
		delete(a.failing, l)
		a.fault = len(a.failing) > 0
	} else {
		if b.inRound != nil {
			a.failing[l] = struct{}{}
		}
		if !a.fault && !a.closed {
			report(err)
		}
		a.fault = true
	}
	for _, w := range j.waiters {
		w.finish(err)
	}
	if b.wanted {
		a.book(l, 0)
	} else if _, failing := a.failing[l]; !failing && a.links[l.name] != l {
		a.drop(l) // it was retired
	}
}

// faulty reports whether a fault of the store lasts.
func (a *agenda) faulty() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.fault
}

func (a *agenda) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.ready.Broadcast()
}
