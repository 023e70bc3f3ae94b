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
	client
	options Options
	faults  faults

	ctx     context.Context // ends with Close or a wrong option, which is its cause
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	wake    chan struct{} // there is work for the next round
	down    atomic.Bool   // the last read failed
	polls   atomic.Int64  // since the last scan, less one for each scanRate names that it found
	ration  int           // how many rationed writes may be made now; only work uses it

	sharing  sync.Mutex    // held to attach a breaker or a group
	misuse   error         // a wrong option, or errClosed
	closed   chan struct{} // Close is done, and closeErr is set
	closeErr error

	mu      sync.Mutex // taken last: after sharing, a group's lock and a breaker's
	groups  []*circuitbreaker.Group
	entries map[string]*entry
	links   int // in all entries
	next    *round
}

// New returns a fleet that shares through store. Call [Fleet.Close] when done with it. If an option is wrong, Share
// says so.
func New(store Store, o Options) *Fleet {
	o.PollInterval = cmp.Or(o.PollInterval, defaultPollInterval)
	o.StreakExpiry = cmp.Or(o.StreakExpiry, defaultStreakExpiry)
	o.Retention = cmp.Or(o.Retention, defaultRetention)
	f := &Fleet{
		client: newClient(store), options: o, faults: faults{onError: o.OnError}, ration: maxRation,
		closed: make(chan struct{}), wake: make(chan struct{}, 1), misuse: o.check(store),
		entries: map[string]*entry{}, next: newRound(),
	}
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	if f.misuse != nil {
		f.cancel(f.misuse)
		return f
	}
	f.running.Go(f.work)
	f.running.Go(f.listen)
	return f
}

func (o Options) check(store Store) error {
	if store == nil {
		return errors.New("fleet: the store is nil")
	}
	if min(o.PollInterval, o.StreakExpiry, o.Retention) < 0 {
		return fmt.Errorf("fleet: an option is negative: PollInterval is %v, StreakExpiry is %v, Retention is %v",
			o.PollInterval, o.StreakExpiry, o.Retention)
	}
	return nil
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
	return f.share(ctx, false, func() error { return f.attach(&link{fleet: f, name: cb.Name(), breaker: hook.BreakerOf(cb)}, false) })
}

// ShareGroup is [Fleet.Share] for every member of g, present or future, until it is evicted. [circuitbreaker.Group.Get]
// never waits for the store, so the fleet keeps track of the keys that are stored as open or forced, up to 10,000,
// and a new member starts in that state. ShareGroup looks for them within the same second.
func (f *Fleet) ShareGroup(ctx context.Context, g *circuitbreaker.Group) error {
	if g == nil {
		return errors.New("fleet: the group is nil")
	}
	return f.share(ctx, true, func() error { return f.attachGroup(g) })
}

// share leaves the store's faults to OnError, and what it has no time for to the polls.
func (f *Fleet) share(ctx context.Context, scan bool, attach func() error) error {
	f.sharing.Lock()
	err := f.misuse
	if err == nil {
		err = attach()
	}
	f.sharing.Unlock()
	if err == nil && !f.down.Load() {
		ctx, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		_ = f.catchUp(ctx, scan)
	}
	return err
}

// Sync writes what is pending and takes up what is stored, for every breaker, and returns the first fault. It is
// for a process that is about to be suspended or has just been, such as a serverless function.
func (f *Fleet) Sync(ctx context.Context) error {
	f.mu.Lock()
	grouped := len(f.groups) > 0
	f.mu.Unlock()
	return f.catchUp(ctx, grouped, f.names()...)
}

// catchUp syncs names and any that are queued. With scan it then looks for the keys that groups have yet to use.
func (f *Fleet) catchUp(ctx context.Context, scan bool, names ...string) error {
	err := f.await(ctx, names...)
	if unreachable := err != nil && (f.down.Load() || ctx.Err() != nil || f.ctx.Err() != nil); scan && !unreachable {
		err = cmp.Or(err, f.scan(ctx))
	}
	return err
}

// Close writes what is pending and ends the fleet's goroutines. The breakers work on, unshared. If the store fails,
// or takes more than three seconds, Close says so. It does not close the store.
func (f *Fleet) Close() error {
	f.sharing.Lock()
	misuse := f.misuse
	f.misuse = cmp.Or(misuse, errClosed)
	f.sharing.Unlock()
	switch {
	case misuse == nil:
		f.closeErr = f.shutDown()
		close(f.closed)
	case errors.Is(misuse, errClosed):
		<-f.closed
	}
	return f.closeErr
}

func (f *Fleet) shutDown() error {
	for _, g := range f.groups {
		hook.GroupOf(g).Detach()
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	err := f.await(ctx, f.names()...)
	f.cancel(errClosed)
	for _, name := range f.names() {
		for _, l := range f.entry(name).links {
			l.breaker.Detach()
		}
	}

	// A store that ignores its context, or an OnError that blocks, must not hang the program's exit.
	stopped, stop := context.WithTimeout(context.Background(), storeTimeout)
	go func() {
		f.running.Wait()
		f.faults.deliver(nil, func(error) { stop() })
	}()
	<-stopped.Done()
	return err
}
