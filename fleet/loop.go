package fleet

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

// work is the one goroutine that syncs. It never waits for the store: each call runs on a goroutine of its own, which
// hands back what is to be done with the answer. Polls start at a random phase, or processes that were deployed together
// would poll together.
func (f *Fleet) work() {
	poll := time.NewTimer(1 + rand.N(f.options.PollInterval))
	defer poll.Stop()
	for {
		select {
		case <-f.wake:
		case handle := <-f.answers:
			handle()
		case <-poll.C:
			f.poll()
			poll.Reset(f.options.PollInterval)
		case <-f.ctx.Done():
			return
		}
		for p := ownForce; p >= advice; p-- {
			f.startWrite(&f.writes[p])
			f.startRead(p)
		}
	}
}

// wakeUp has work look at the lanes.
func (f *Fleet) wakeUp() { signal(f.wake) }

// signal leaves a value in c, unless one is waiting there.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// whenever runs do after each signal on due, on a goroutine of its own.
func (f *Fleet) whenever(due chan struct{}, do func()) {
	f.running.Go(func() {
		for {
			select {
			case <-due:
				do()
			case <-f.ctx.Done():
				return
			}
		}
	})
}

// enqueue queues a sync of each name.
func (f *Fleet) enqueue(p priority, names ...string) { f.queueReads(newTasks(p, names)...) }

// queueReads raises each task's priority to that of any command that its name has yet to write.
func (f *Fleet) queueReads(tasks ...*task) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range tasks {
		if e := f.entries[t.name]; e != nil {
			t.priority = max(t.priority, e.priority)
		}
		t.view = nil
		f.reads[t.priority].waiting.push(t)
	}
	f.wakeUp()
}

// next returns up to n tasks if the lane is free for them. If only late calls are in their way, it cancels the newest.
func (f *Fleet) next(l *lane, n int) []*task {
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.waiting.len() == 0 && len(l.calls) == 0 {
		l.lastTook = 0
	}
	if l.waiting.len() == 0 || l.blocked() {
		return nil
	}
	if l.full() {
		l.newest().cancel()
		return nil
	}
	return l.waiting.take(n)
}

// start runs ask on a goroutine of its own, and then handle on work's. If next cancels ask, the error is errCrowdedOut.
func (f *Fleet) start(l *lane, ask func(context.Context) error, handle func(error)) {
	ctx, cancel := context.WithTimeout(f.ctx, storeTimeout)
	began := time.Now()
	allowed := patience + l.lastTook/2
	c := &call{lateAt: began.Add(allowed), cancel: cancel}
	l.calls = append(l.calls, c)
	late := time.AfterFunc(allowed, f.wakeUp)

	f.running.Go(func() {
		defer cancel()
		err := ask(ctx)
		late.Stop()
		if f.ctx.Err() != nil {
			return
		}
		if err != nil && errors.Is(ctx.Err(), context.Canceled) {
			err = errCrowdedOut
		}
		answer := func() {
			l.calls = slices.DeleteFunc(l.calls, func(other *call) bool { return other == c })
			if err == nil {
				l.lastTook = time.Since(began)
			}
			handle(err)
		}
		select {
		case f.answers <- answer:
		case <-f.ctx.Done():
		}
	})
}

// startRead reads advice in batches. It reads each command alone, as one name that is stuck holds up its whole batch.
func (f *Fleet) startRead(p priority) {
	l, batch := &f.reads[p], 1
	if p == advice {
		batch = MaxLoad
	}
	tasks := f.next(l, batch)
	if len(tasks) == 0 {
		return
	}
	names := make([]string, len(tasks))
	for i, t := range tasks {
		names[i] = t.name
	}

	var views []view
	answers := f.faults.answers.Load()
	read := func(ctx context.Context) (err error) {
		views, err = f.load(ctx, names...)
		return err
	}
	f.start(l, read, func(err error) {
		if err != nil {
			f.readFailed(l, tasks, answers, err)
			return
		}
		f.faults.noteAnswer()
		l.failed = nil
		for i, t := range tasks {
			t.view = &views[i]
			f.takeUp(t)
		}
	})
}

// readFailed also fails the tasks that are waiting in the lane if the store seems down, as each might take as long to
// fail. The next poll tries those first. Word of a command is not lost by it.
func (f *Fleet) readFailed(l *lane, tasks []*task, answers uint64, err error) {
	if !errors.Is(err, errCrowdedOut) {
		f.faults.noteNoAnswer(answers, err)
		for _, t := range tasks {
			l.failed.add(t.name)
		}
		if l.failed.many() && f.faults.down.Load() {
			f.mu.Lock()
			tasks = append(l.waiting.takeAll(), tasks...)
			f.mu.Unlock()
		}
	}
	for _, t := range tasks {
		if t.priority == incoming {
			f.retries.push(&task{name: t.name, priority: incoming})
		}
		f.finish(t, err)
	}
}

// takeUp acts on a record that has just been read. If that calls for a write, the task goes on to a lane of writes.
func (f *Fleet) takeUp(t *task) {
	if t.name == BulletinName {
		f.readBulletin(*t.view)
		f.finish(t, nil)
		return
	}
	if w := f.sync(t); w != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.writes[w.priority()].waiting.push(t)
		f.wakeUp()
	}
}

// startWrite syncs the lane's first task again, because the breakers may have moved while it waited.
func (f *Fleet) startWrite(l *lane) {
	for _, t := range f.next(l, 1) {
		if w := f.sync(t); w != nil {
			f.send(l, w)
		}
		f.wakeUp() // if no call was made, the next task can follow at once
	}
}
