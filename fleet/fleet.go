// Package fleet shares breakers between processes, and keeps their state across restarts, through a [Store] such
// as those of packages redisstore and filestore.
//
// Each breaker still decides on its own, and no call waits for the store. Sharing follows three rules:
//
//   - Commands bind. Trip, a force and Reset reach every breaker of the same name, and the latest wins.
//   - Results advise. A breaker follows another's trip only if it has no recent success, or its own last call failed.
//   - Probes are announced. A process that probes says so, and the others wait for its result.
//
// A command never waits behind results, nor behind another name's trouble. While the store is down each
// breaker works as if it were not shared.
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
	// shareTimeout is how long Share waits for what is stored. A store that takes longer is still heard, later.
	shareTimeout = time.Second
	// storeTimeout is how long the store has to answer, with the time that it takes to connect.
	storeTimeout = 5 * time.Second
	// listTimeout is how long it has to list its records.
	listTimeout = 10 * time.Second
	// closeTimeout is how long Close has for its writes.
	closeTimeout = 3 * time.Second
	// stopTimeout is how long Close then waits for the fleet's goroutines.
	stopTimeout = time.Second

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
	// PollInterval is how often the fleet looks for commands and reads the records of its next 500 breakers, in case a
	// hint was lost, and tries again what has failed. Default: 1 s.
	PollInterval time.Duration
	// StreakExpiry is how long after its last failure the stored streak still counts. Default: 2 hours, so that the
	// failures of an hourly job add up.
	StreakExpiry time.Duration
	// Retention is how long a record is kept after its last write or its open period. A forced one is kept for ever.
	// Default: what the record was last given, and at first 24 hours.
	Retention time.Duration
}

// A Fleet is one process's connection to the others. One serves any number of breakers, with a bounded number of
// goroutines. It is safe for concurrent use.
type Fleet struct {
	client
	options  Options
	started  time.Time
	faults   faults
	refusals refusals

	ctx     context.Context // ends with Close or a wrong option, which is its cause
	cancel  context.CancelCauseFunc
	running sync.WaitGroup
	wake    chan struct{} // a lane may be able to start a call
	postDue chan struct{} // names may be waiting for the bulletin
	scanDue chan struct{}
	answers chan func() // what to do now that a call has returned

	pollsToScan atomic.Int64

	// These belong to the goroutine that runs work.
	writing      map[string]*write // the latest write under way for each name
	behindWrites queue             // tasks that have been read, and go on when their name's write ends
	retries      queue             // for the next poll
	unpolled     []string          // the names that the polls have yet to read in this round
	ration       int               // how many rationed writes may be made now
	bulletinSeen int64             // the At of the latest notice, or 0 if there was none

	sharing  sync.Mutex    // held to attach a breaker or a group
	misuse   error         // a wrong option, or errClosed
	closed   chan struct{} // Close is done, and closeErr is set
	closeErr error

	mu            sync.Mutex // taken last: after sharing, a group's lock and a breaker's
	groups        []*circuitbreaker.Group
	entries       map[string]*entry
	links         int // in all entries
	reads, writes [priorities]lane
}

// New returns a fleet that shares through store. Call [Fleet.Close] when done with it. If an option is wrong, Share
// says so.
func New(store Store, o Options) *Fleet {
	o.PollInterval = cmp.Or(o.PollInterval, defaultPollInterval)
	o.StreakExpiry = cmp.Or(o.StreakExpiry, defaultStreakExpiry)
	f := &Fleet{
		client:  newClient(store),
		options: o,
		started: time.Now(),
		faults:  faults{onError: o.OnError},
		wake:    make(chan struct{}, 1),
		postDue: make(chan struct{}, 1),
		scanDue: make(chan struct{}, 1),
		answers: make(chan func()),
		writing: map[string]*write{},
		ration:  maxRation,
		misuse:  o.check(store),
		closed:  make(chan struct{}),
		entries: map[string]*entry{},
	}
	f.pollsToScan.Store(scanPolls)
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	if f.misuse != nil {
		f.cancel(f.misuse)
		return f
	}
	f.running.Go(f.work)
	f.running.Go(f.listen)
	f.whenever(f.postDue, func() { f.post(f.ctx, storeTimeout) })
	f.whenever(f.scanDue, func() { _ = f.scan(f.ctx, f.ctx) }) // its faults go to OnError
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
	l := &link{fleet: f, name: cb.Name(), breaker: hook.BreakerOf(cb)}
	if err := f.join(func() error { return f.attach(l, false) }); err != nil {
		return err
	}
	waited := f.waitForStore(ctx, func(brief, _ context.Context) { _ = f.await(brief, f.request(incoming, l.name)) })
	if !waited { // thousands may be shared in a moment, and must not be read one by one ahead of commands
		f.enqueue(advice, l.name)
	}
	return nil
}

// ShareGroup is [Fleet.Share] for every member of g, present or future, until it is evicted. [circuitbreaker.Group.Get]
// never waits for the store, so the fleet keeps track of the keys that are stored as open or forced, and a new member
// starts in that state. If the store answers within the second but is large, ShareGroup goes on waiting until it has
// read every force, for no longer than ctx or ten seconds.
func (f *Fleet) ShareGroup(ctx context.Context, g *circuitbreaker.Group) error {
	if g == nil {
		return errors.New("fleet: the group is nil")
	}
	if err := f.join(func() error { return f.attachGroup(g) }); err != nil {
		return err
	}
	var members []string
	for cb := range g.All() {
		if checkName(cb.Name()) == nil {
			members = append(members, cb.Name())
		}
	}
	synced := f.request(advice, members...)
	read := f.request(advice, BulletinName) // it comes after the members, and needs no write
	f.scanAtNextPoll()                      // in case there is no time for this one
	f.waitForStore(ctx, func(brief, patient context.Context) {
		_ = f.scan(brief, patient)
		_ = f.await(patient, read)
		_ = f.await(brief, synced)
	})
	return nil
}

// join calls attach, unless the fleet is closed or has a wrong option.
func (f *Fleet) join(attach func() error) error {
	f.sharing.Lock()
	defer f.sharing.Unlock()
	if f.misuse != nil {
		return f.misuse
	}
	return attach()
}

// waitForStore calls wait, unless ctx has ended or the store is down, with a context that ends after shareTimeout and one
// that ends after listTimeout. If the store answers no read before the first ends, both do. It then counts as down, so
// that a program with many breakers waits for it once.
func (f *Fleet) waitForStore(ctx context.Context, wait func(brief, patient context.Context)) (called bool) {
	if ctx.Err() != nil || f.faults.down.Load() {
		return false
	}
	patient, endPatient := context.WithTimeout(ctx, listTimeout)
	defer endPatient()
	brief, endBrief := context.WithCancel(patient)
	defer endBrief()
	answers := f.faults.answers.Load()
	timer := time.AfterFunc(shareTimeout, func() {
		if f.faults.answers.Load() == answers {
			f.faults.noteNoAnswer(answers, during("waiting for the store", context.DeadlineExceeded))
			endPatient()
		}
		endBrief()
	})
	defer timer.Stop()
	wait(brief, patient)
	return true
}

// Sync writes what is pending and takes up what is stored, for every breaker, and returns the first fault. It is
// for a process that is about to be suspended or has just been, such as a serverless function.
func (f *Fleet) Sync(ctx context.Context) error {
	err := f.flush(ctx)
	f.mu.Lock()
	grouped := len(f.groups) > 0
	f.mu.Unlock()
	unreachable := err != nil && (f.faults.down.Load() || ctx.Err() != nil || f.ctx.Err() != nil)
	if grouped && !unreachable {
		err = cmp.Or(err, f.scan(ctx, ctx))
	}
	return err
}

// flush syncs every name, each with the priority of what it has to write, and posts the commands.
func (f *Fleet) flush(ctx context.Context) error {
	began := time.Now()
	f.refusals.tryNow.Store(true)
	err := f.await(ctx, f.request(advice, f.names()...))
	if f.ctx.Err() == nil {
		f.post(ctx, postLimit(began))
	}
	return err
}

// Close writes what is pending, commands first, and ends the fleet's goroutines. The breakers work on, unshared. If the
// store fails, or takes more than three seconds, Close says so. It does not close the store.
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
	err := f.flush(ctx)
	f.cancel(errClosed)
	for _, name := range f.names() {
		for _, l := range f.entry(name).links {
			l.breaker.Detach()
		}
	}

	// A store that ignores its context, or an OnError that blocks, must not hang the program's exit.
	stopped, stop := context.WithTimeout(context.Background(), stopTimeout)
	go func() {
		f.running.Wait()
		f.faults.deliver(nil, func(error) { stop() })
	}()
	<-stopped.Done()
	return err
}
