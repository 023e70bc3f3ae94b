// Package fleet shares breakers between processes, and keeps their state across restarts, through a [Store] such
// as those of packages redisstore and filestore.
//
// Each breaker still decides on its own, and no call waits for the store. In the background, a trip, a recovery,
// Trip, a force and Reset reach every breaker of the same name; failures in a row add up across processes; and one
// process probes for all. While the store is down each breaker works as if it were not shared.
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
	// patience is how long the store has to answer.
	patience = time.Second
	// closePatience is how long Close has for its writes.
	closePatience = 3 * time.Second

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
	agenda  *agenda
	faults  faults

	unreadable atomic.Bool // the last Load failed

	ctx      context.Context // ends with Close
	cancel   context.CancelFunc
	running  sync.WaitGroup
	ended    chan struct{} // Close is done, and closeErr is set
	closeErr error

	mu     sync.Mutex // held to attach and to detach
	groups []*sharedGroup
	closed bool
}

// New returns a fleet that shares through store. Call [Fleet.Close] when done with it. If an option is wrong, Share
// says so.
func New(store Store, o Options) *Fleet {
	f := &Fleet{agenda: newAgenda(), misuse: o.check(store), ended: make(chan struct{})}
	f.faults.waiting = make(chan error, maxWaitingFaults)
	f.ctx, f.cancel = context.WithCancel(context.Background())
	if f.misuse != nil {
		return f
	}
	if o.OnError == nil {
		o.OnError = logFault
	}
	o.PollInterval = cmp.Or(o.PollInterval, defaultPollInterval)
	o.StreakExpiry = cmp.Or(o.StreakExpiry, defaultStreakExpiry)
	f.options, f.writer = o, newWriter(store, cmp.Or(o.Retention, defaultRetention))

	for range workers {
		f.running.Go(f.work)
	}
	f.running.Go(f.poll)
	f.running.Go(f.watch)
	f.running.Go(func() { f.faults.deliver(f.ctx, o.OnError) })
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
	return f.share(ctx, func() ([]*link, error) {
		if cb == nil {
			return nil, errors.New("fleet: the breaker is nil")
		}
		l, err := f.link(cb.Name(), hook.BreakerOf(cb), nil)
		return []*link{l}, err
	})
}

// ShareGroup is [Fleet.Share] for every member of g, present or future, until it is evicted. Within the same second
// it also makes the members that are stored as open, forced or failing, up to 1,000 and while g has room. Any other
// new member is closed for the moment that it takes to read its record, because Get does not wait for the store.
func (f *Fleet) ShareGroup(ctx context.Context, g *circuitbreaker.Group) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	shared := &sharedGroup{fleet: f}
	err := f.share(ctx, func() ([]*link, error) {
		if g == nil {
			return nil, errors.New("fleet: the group is nil")
		}
		if shared.group = hook.GroupOf(g); !shared.group.Attach(shared) {
			return nil, errors.New("fleet: the group is shared already")
		}
		f.groups = append(f.groups, shared)
		return f.agenda.all(func(l *link) bool { return l.group == shared }), nil
	})
	if err == nil && !f.unreadable.Load() {
		_ = f.wait(ctx, f.agenda.await(shared.recall(ctx), 0)) // OnError hears of it
	}
	return err
}

func (f *Fleet) share(ctx context.Context, attach func() ([]*link, error)) error {
	f.mu.Lock()
	var links []*link
	err := f.misuse
	if f.closed {
		err = errClosed
	} else if err == nil {
		links, err = attach()
	}
	f.mu.Unlock()
	if err != nil {
		return err
	}
	loaded := f.agenda.await(links, 0)
	if !f.unreadable.Load() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		_ = f.wait(ctx, loaded) // OnError hears of it
	}
	return nil
}

// Sync writes what is pending and takes up what is stored, for every breaker, and returns the first fault. It is
// for a process that is about to be suspended or has just been, such as a serverless function, and for one that must
// know the state of a group's new member.
func (f *Fleet) Sync(ctx context.Context) error {
	if f.ctx.Err() != nil {
		return errClosed
	}
	return f.wait(ctx, f.agenda.await(f.links(), flushing))
}

// Close writes what is pending, hands back any turn to probe and ends the fleet's goroutines. The breakers work on,
// unshared. If the store fails, or takes more than three seconds, Close says so. It does not close the store.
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
		g.group.Detach()
	}

	ctx, cancel := context.WithTimeout(context.Background(), closePatience)
	defer cancel()
	links := f.links()
	err := f.wait(ctx, f.agenda.await(links, flushing|leaving))
	f.agenda.close()
	f.cancel()
	for _, l := range links {
		l.detach()
		f.agenda.remove(l)
	}

	// A store that ignores its context, or an OnError that blocks, must not hang the program's exit.
	stopped := make(chan struct{})
	go func() {
		f.running.Wait()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(patience):
	}
	return err
}

func (f *Fleet) wait(ctx context.Context, w *waiter) error {
	select {
	case <-w.done:
		return w.err
	case <-ctx.Done():
		return fmt.Errorf("fleet: waiting for the store: %w", ctx.Err())
	}
}

func (f *Fleet) links() []*link { return f.agenda.all(func(*link) bool { return true }) }

func (f *Fleet) link(name string, breaker hook.Breaker, group *sharedGroup) (*link, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	l := &link{fleet: f, name: name, breaker: breaker, group: group, known: blank}
	if !breaker.Attach(l) {
		return nil, about(name, errors.New("it is shared already"))
	}
	if err := f.agenda.enter(l); err != nil {
		breaker.Detach()
		return nil, err
	}
	return l, nil
}
