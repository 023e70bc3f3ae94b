package fleet

import (
	"container/list"
	"context"
	"slices"
	"time"
)

const (
	// patience is how long a call to a quick store may hold up its lane. Half the time that the lane's last call took is
	// added, so that a store which is slow throughout has none of its calls cancelled.
	patience = 250 * time.Millisecond
	// maxLaneCalls is how many calls a lane has under way: two that are late, and one that serves the rest.
	maxLaneCalls = 3
)

// A priority says why a name is synced. Each has one lane for reads and one for writes, so none waits for another.
type priority int

const (
	advice   priority = iota // results, hints, polls and scans
	repair                   // a command that the store has refused or lost
	ownTrip                  // a Trip in this process; a program may give thousands
	incoming                 // another process's command, or the first look at a breaker's record
	ownForce                 // a force or Reset in this process
	priorities
)

// A task is a sync of one name, on its way through a lane of reads and perhaps one of writes.
type task struct {
	name       string
	priority   priority
	waiters    []*waiter
	view       *view // once it has been read
	attempts   int   // those that came to nothing, because the record or a breaker changed
	rationed   bool  // it has taken its write from the ration
	crowdedOut bool  // its call has been cancelled once, to make room
}

func newTasks(p priority, names []string, waiters ...*waiter) []*task {
	tasks := make([]*task, len(names))
	for i, name := range names {
		tasks[i] = &task{name: name, priority: p, waiters: slices.Clip(waiters)}
	}
	return tasks
}

// A queue holds tasks in order of arrival, one for each name. The zero value is empty.
type queue struct {
	order  list.List
	byName map[string]*list.Element
}

func (q *queue) len() int { return q.order.Len() }

func (q *queue) find(name string) *task {
	if element := q.byName[name]; element != nil {
		return element.Value.(*task)
	}
	return nil
}

// push adds t, or has the task that is queued for its name do the work of both.
func (q *queue) push(t *task) {
	if queued := q.find(t.name); queued != nil {
		queued.priority = max(queued.priority, t.priority)
		queued.waiters = append(queued.waiters, t.waiters...)
		queued.view = t.view
		queued.rationed = queued.rationed || t.rationed
		return
	}
	if q.byName == nil {
		q.byName = map[string]*list.Element{}
	}
	q.byName[t.name] = q.order.PushBack(t)
}

func (q *queue) remove(t *task) {
	q.order.Remove(q.byName[t.name])
	delete(q.byName, t.name)
	if q.len() == 0 {
		q.byName = nil // a map never shrinks
	}
}

// drop removes name's task, unless a caller waits for it or it is for another process's command.
func (q *queue) drop(name string) {
	if t := q.find(name); t != nil && len(t.waiters) == 0 && t.priority != incoming {
		q.remove(t)
	}
}

// take removes and returns the first n tasks, or all if there are fewer.
func (q *queue) take(n int) []*task {
	tasks := make([]*task, min(n, q.len()))
	for i := range tasks {
		tasks[i] = q.order.Front().Value.(*task)
		q.remove(tasks[i])
	}
	return tasks
}

func (q *queue) takeAll() []*task { return q.take(q.len()) }

// A lane makes one call to the store at a time. A call that is late runs on, in case the store is only slow, and the
// next is made beside it. So a connection, a lock or a name that is stuck holds up the others only briefly.
type lane struct {
	waiting queue // guarded by the fleet's mu

	calls    []*call       // those under way, oldest first
	lastTook time.Duration // by the last call that succeeded, unless the lane has been idle since
	failed   failedNames   // in the reads since then
}

// A call is one read or write that is under way.
type call struct {
	lateAt time.Time
	cancel context.CancelFunc
}

// blocked reports whether the newest call is under way and not yet late.
func (l *lane) blocked() bool { return len(l.calls) > 0 && time.Now().Before(l.newest().lateAt) }

func (l *lane) full() bool { return len(l.calls) == maxLaneCalls }

func (l *lane) newest() *call { return l.calls[len(l.calls)-1] }
