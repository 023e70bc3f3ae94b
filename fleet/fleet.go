// Package fleet shares breakers between processes, and keeps their state across restarts, through a [Store] such
// as those of packages redisstore and filestore.
//
// Each breaker still decides on its own, and no call waits for the store. Sharing follows three rules:
//
//   - Commands bind. Trip, a force and Reset reach every breaker of the same name, and the latest wins.
//   - Results advise. A breaker follows another's trip only if it has no recent success, or its own last call failed.
//   - Probes are announced. A process that probes says so, and the others wait for its result.
//
// While the store is down each breaker works as if it were not shared.
//
// Programs use a [Fleet]. An [Admin] reads and sets stored breakers from outside.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

const (
	// storeTimeout is how long the store has to answer.
	storeTimeout = time.Second
	// listTimeout is how long it has to list and read all its records.
	listTimeout = 10 * time.Second
	// closeTimeout is how long Close has for its writes.
	closeTimeout = 3 * time.Second

	// recent is how long a result counts as news. A process with no recent success is idle.
	recent = time.Minute

	defaultPollInterval = time.Second
	defaultStreakExpiry = 2 * time.Hour
	defaultRetention    = 24 * time.Hour
)

var errClosed = errors.New("fleet: it is closed")

// Options configure a [Fleet]. The zero value is good.
type Options struct {
	// OnError hears of each fault once, however long it lasts: a store that fails, hints that do, a record that
	// cannot be read, a group's member that cannot be shared. It runs on a goroutine of its own. Default: a warning
	// to [slog.Default].
	OnError func(error)
	// PollInterval is how often the fleet reads the records of its next 500 breakers, in case a hint was lost, and
	// tries again what has failed. Default: 1 s.
	PollInterval time.Duration
	// StreakExpiry is how long after its last failure the stored streak still counts. Default: 2 hours, so that the
	// failures of an hourly job add up.
	StreakExpiry time.Duration
	// Retention is how long a record is kept after its last write or its open period. A forced one is kept for ever.
	// Default: 24 hours.
	Retention time.Duration
}

// A Fleet is one process's connection to the others. One serves any number of breakers, with a fixed number of
// goroutines. It is safe for concurrent use.
type Fleet struct {
	writer
	options Options
	misuse  error // of New, which Share returns
	queue   *queue
	faults  faults
	ration  atomic.Int32 // how many healthy members may be listed now

	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	running  sync.WaitGroup
	ended    chan struct{} // Close is done, and closeErr is set
	closeErr error

	mu     sync.Mutex // held to attach and to detach
	groups []*group
	closed bool
}

// New returns a fleet that shares through store. Call [Fleet.Close] when done with it. If an option is wrong, Share
// says so.
func New(store Store, o Options) *Fleet {
	o.PollInterval = cmp.Or(o.PollInterval, defaultPollInterval)
	o.StreakExpiry = cmp.Or(o.StreakExpiry, defaultStreakExpiry)
	o.Retention = cmp.Or(o.Retention, defaultRetention)
	f := &Fleet{writer: newWriter(store), options: o, misuse: o.check(store), queue: newQueue()}
	f.faults.waiting, f.ended = make(chan error, maxWaitingFaults), make(chan struct{})
	f.ctx, f.cancel = context.WithCancel(context.Background())
	f.ration.Store(maxRation)
	f.running.Go(f.work)
	if f.misuse == nil {
		f.running.Go(f.poll)
		f.running.Go(f.watch)
		f.running.Go(func() { f.faults.deliver(f.ctx, o.OnError) })
	}
	return f
}

func (o Options) check(store Store) error {
	var errs []error
	if store == nil {
		errs = append(errs, errors.New("fleet: the store is nil"))
	}
	notNegative := func(field string, d time.Duration) {
		if d < 0 {
			errs = append(errs, fmt.Errorf("fleet: %s is %v: it must not be negative", field, d))
		}
	}
	notNegative("PollInterval", o.PollInterval)
	notNegative("StreakExpiry", o.StreakExpiry)
	notNegative("Retention", o.Retention)
	return errors.Join(errs...)
}

// Share joins cb to the breakers of the same name in other processes, until Close. It first takes up what is
// stored, for which it waits no longer than ctx or one second, and not at all while the store is known to be down.
//
// It returns an error only for misuse: a wrong option, a closed fleet, a breaker that is shared already, or a name
// that is empty, too long or taken. The store's faults go to [Options.OnError].
func (f *Fleet) Share(ctx context.Context, cb *circuitbreaker.CircuitBreaker) error {
	if cb == nil {
		return errors.New("fleet: the breaker is nil")
	}
	return f.share(ctx, nil, func() error { return f.attach(&link{name: cb.Name(), breaker: hook.BreakerOf(cb)}, false) })
}

// ShareGroup is [Fleet.Share] for every member of g, present or future, until it is evicted. [circuitbreaker.Group.Get]
// never waits for the store, so the fleet keeps track of the keys that are stored as open or forced, up to 10,000,
// and a new member starts in that state. ShareGroup looks for them within the same second.
func (f *Fleet) ShareGroup(ctx context.Context, g *circuitbreaker.Group) error {
	if g == nil {
		return errors.New("fleet: the group is nil")
	}
	shared := newGroup(f, g)
	return f.share(ctx, []*group{shared}, func() error {
		if !hook.GroupOf(g).Attach(shared) {
			return errors.New("fleet: the group is shared already")
		}
		f.groups = append(f.groups, shared)
		return nil
	})
}

// share leaves the store's faults to OnError, and what it has no time for to the polls.
func (f *Fleet) share(ctx context.Context, groups []*group, attach func() error) error {
	f.mu.Lock()
	err := f.misuse
	if f.closed {
		err = errClosed
	} else if err == nil {
		err = attach()
	}
	f.mu.Unlock()
	if err == nil && !f.faults.loading.Load() {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		_ = f.catchUp(ctx, nil, groups)
	}
	return err
}

// Sync writes what is pending and takes up what is stored, for every breaker, and returns the first fault. It is
// for a process that is about to be suspended or has just been, such as a serverless function.
func (f *Fleet) Sync(ctx context.Context) error {
	return f.catchUp(ctx, f.queue.all(), f.sharedGroups())
}

// catchUp syncs links and any that are queued, and then looks for records of keys that groups have yet to use.
func (f *Fleet) catchUp(ctx context.Context, links []*link, groups []*group) error {
	err := f.await(ctx, links)
	if len(groups) > 0 && ctx.Err() == nil && !f.faults.loading.Load() {
		_, scanErr := f.scan(ctx, groups)
		err = cmp.Or(err, scanErr)
	}
	return err
}

// Close writes what is pending and ends the fleet's goroutines. The breakers work on, unshared. If the store fails,
// or takes more than three seconds, Close says so. It does not close the store.
func (f *Fleet) Close() error {
	f.mu.Lock()
	first := !f.closed
	f.closed = true
	f.mu.Unlock()
	if first {
		f.closeErr = f.shutDown()
		close(f.ended)
	}
	<-f.ended
	return f.closeErr
}

func (f *Fleet) shutDown() error {
	for _, g := range f.groups {
		hook.GroupOf(g.members).Detach()
	}

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	err := f.catchUp(ctx, f.queue.all(), nil)
	f.cancel()
	for _, l := range f.queue.all() {
		l.detach()
	}

	// A store that ignores its context, or an OnError that blocks, must not hang the program's exit.
	stopped, stop := context.WithTimeout(context.Background(), storeTimeout)
	go func() {
		f.running.Wait()
		stop()
	}()
	<-stopped.Done()
	return err
}

func (f *Fleet) sharedGroups() []*group {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.groups
}

// attach connects l to its breaker. A fresh one starts from what the fleet knows under its name.
func (f *Fleet) attach(l *link, fresh bool) error {
	if err := checkName(l.name); err != nil {
		return err
	}
	l.fleet = f
	for _, other := range f.queue.find(l.name) {
		if l.group == nil && other.group == nil && l.breaker != other.breaker {
			return about(l.name, errors.New("this fleet already shares a breaker of that name"))
		}
		l.known.Store(cmp.Or(other.known.Load(), l.known.Load()))
	}
	if !l.breaker.Attach(l) {
		return about(l.name, errors.New("it is shared already"))
	}
	if k := l.known.Load(); k != nil && fresh {
		l.obey(k.record, k.advanced())
		l.follow(k.record, k.advanced())
	}
	f.queue.enter(l)
	return nil
}
