package fleet_test

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(300) // the tests make much garbage and keep little
	goleak.VerifyTestMain(m)
}

const (
	name     = "payments"
	closed   = circuitbreaker.StateClosed
	open     = circuitbreaker.StateOpen
	halfOpen = circuitbreaker.StateHalfOpen
	ms       = time.Millisecond
	// spread is the most by which a process outwaits a period that it did not choose.
	spread = 500 * ms
)

type settings = circuitbreaker.Settings

var (
	errUpstream = errors.New("upstream: password hunter2 refused")
	errStore    = errors.New("the store is down")
	// slowly trips on one failure, and stays open long enough to watch.
	slowly = settings{ConsecutiveFailures: 1, OpenTimeout: 30 * time.Second}
)

// A world is a store and the processes around it, on a fake clock.
type world struct {
	*testing.T
	store *memstore.Store
	admin *fleet.Admin

	down, frozen, readOnly, deaf atomic.Bool
	loads, swaps                 atomic.Int64
}

func simulate(t *testing.T, fn func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		store := new(memstore.Store)
		fn(&world{T: t, store: store, admin: fleet.NewAdmin(store)})
	})
}

// A wire is one process's way to the store.
type wire struct {
	fleet.Store
	w    *world
	cut  atomic.Bool
	slow atomic.Bool // each request takes 10 ms, and so does the reply to a Load
}

func (c *wire) travel() {
	if c.slow.Load() {
		time.Sleep(10 * ms)
	}
}

func (c *wire) cross(ctx context.Context) error {
	c.travel()
	if c.w.frozen.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if c.w.down.Load() || c.cut.Load() {
		return errStore
	}
	return nil
}

func (c *wire) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	c.w.loads.Add(1)
	if len(names) > fleet.MaxLoad {
		c.w.Errorf("Load of %d names", len(names))
	}
	if err := c.cross(ctx); err != nil {
		return nil, time.Time{}, err
	}
	defer c.travel()
	return c.Store.Load(ctx, names)
}

func (c *wire) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	if name != fleet.BulletinName {
		c.w.swaps.Add(1)
	}
	if err := c.cross(ctx); err != nil {
		return false, err
	}
	if c.w.readOnly.Load() {
		return false, errStore
	}
	return c.Store.Swap(ctx, name, w)
}

func (c *wire) Watch(ctx context.Context, changed func(string)) error {
	if c.w.down.Load() || c.w.deaf.Load() {
		return errStore
	}
	return c.Store.Watch(ctx, func(name string) {
		if !c.cut.Load() {
			changed(name)
		}
	})
}

// A process is a fleet and, usually, one breaker.
type process struct {
	*circuitbreaker.CircuitBreaker
	fleet *fleet.Fleet
	wire  *wire

	mu     sync.Mutex
	faults []error
}

func (w *world) connect(o fleet.Options) *process {
	p := &process{wire: &wire{Store: w.store, w: w}}
	o.OnError = func(err error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.faults = append(p.faults, err)
	}
	p.fleet = fleet.New(p.wire, o)
	w.Cleanup(func() { p.fleet.Close() })
	synctest.Wait()
	return p
}

func (w *world) start(s settings) *process {
	w.Helper()
	return w.share(w.connect(fleet.Options{}), s)
}

func (w *world) share(p *process, s settings) *process {
	w.Helper()
	s.Name = name
	p.CircuitBreaker = circuitbreaker.MustNew(s)
	w.must(p.fleet.Share(w.Context(), p.CircuitBreaker))
	return p
}

func (w *world) startMany(n int, s settings) (all []*process) {
	for range n {
		all = append(all, w.start(s))
	}
	return all
}

// once is a run of a program that makes one call. It reports whether the call ran.
func (w *world) once(s settings, result error) bool {
	w.Helper()
	p := w.start(s)
	ran := p.call(result)
	w.must(p.fleet.Close())
	return ran
}

func (p *process) reported() []error {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.faults)
}

func (p *process) call(result error) (ran bool) {
	_ = p.Run(context.Background(), func(context.Context) error {
		ran = true
		return result
	})
	return ran
}

func (p *process) fail(times int) {
	for range times {
		p.call(errUpstream)
	}
}

// traffic makes a call at each interval until the test ends, each on a goroutine of its own.
func (w *world) traffic(p *process, interval time.Duration, upstream func() error) (refused *atomic.Int64) {
	refused = new(atomic.Int64)
	var calls sync.WaitGroup
	w.Cleanup(calls.Wait)
	calls.Go(func() {
		for ; w.Context().Err() == nil; time.Sleep(interval) {
			calls.Go(func() {
				if errors.Is(p.Run(context.Background(), func(context.Context) error { return upstream() }), circuitbreaker.ErrOpenState) {
					refused.Add(1)
				}
			})
		}
	})
	return refused
}

func healthy() error { return nil }
func broken() error  { return errUpstream }

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) did(s fleet.Status, err error) fleet.Status {
	w.Helper()
	w.must(err)
	return s
}

func (w *world) status() fleet.Status {
	w.Helper()
	synctest.Wait()
	return w.did(w.admin.Get(w.Context(), name))
}

func (w *world) raw() string {
	synctest.Wait()
	entries, _, _ := w.store.Load(w.Context(), []string{name})
	return string(entries[0].Data)
}

func (w *world) put(data string) {
	w.Helper()
	if ok, _ := w.store.Swap(w.Context(), name, fleet.Write{Old: []byte(w.raw()), New: []byte(data), Hint: true}); !ok {
		w.Fatal("the record changed")
	}
}

func (w *world) expect(want circuitbreaker.State, all ...*process) {
	w.Helper()
	synctest.Wait()
	for i, p := range all {
		if got := p.State(); got != want {
			w.Fatalf("process %d is %v, want %v; the record is %s", i, got, want, w.raw())
		}
	}
}

func (w *world) expectLeft(want time.Duration, all ...*process) {
	w.Helper()
	synctest.Wait()
	for i, p := range all {
		if got := time.Until(p.Snapshot().RetryAt); got < want-ms || got > want+spread+ms {
			w.Fatalf("process %d is open for %v more, want %v; the record is %s", i, got, want, w.raw())
		}
	}
}

func (w *world) expectForced(want circuitbreaker.State, all ...*process) {
	w.Helper()
	w.expect(want, all...)
	for i, p := range all {
		if !p.Snapshot().Forced {
			w.Fatalf("process %d is not forced; the record is %s", i, w.raw())
		}
	}
}

func (w *world) expectFaults(p *process, want int, is error) {
	w.Helper()
	got := p.reported()
	if len(got) != want || slices.ContainsFunc(got, func(err error) bool { return is != nil && !errors.Is(err, is) }) {
		w.Fatalf("reported %q, want %d of %v", got, want, is)
	}
}

// A listStore does what a test asks in place of List.
type listStore struct {
	fleet.Store
	list func(context.Context) ([]string, error)
}

func (s listStore) List(ctx context.Context) ([]string, error) { return s.list(ctx) }

// startSlow starts a process whose reads take 20 ms and whose writes take 10 ms. It polls too rarely to matter.
func (w *world) startSlow(s settings) *process {
	w.Helper()
	p := w.share(w.connect(fleet.Options{PollInterval: 1000 * time.Hour}), s)
	synctest.Wait()
	p.wire.slow.Store(true)
	return p
}

// startTwins starts a process with two breakers of one name: its own, and a group's member.
func (w *world) startTwins(twin settings) (*process, *process) {
	w.Helper()
	p := w.start(slowly)
	other := member(w.addGroup(p, twin, 0), name)
	synctest.Wait()
	return p, other
}

// countLists returns the world's store, and the number of times that it has been listed.
func (w *world) countLists() (fleet.Store, *atomic.Int64) {
	lists := new(atomic.Int64)
	return listStore{&wire{Store: w.store, w: w}, func(ctx context.Context) ([]string, error) {
		lists.Add(1)
		return w.store.List(ctx)
	}}, lists
}

// fill stores n healthy records.
func (w *world) fill(n int) {
	for i := range n {
		_, _ = w.store.Swap(w.Context(), strconv.Itoa(i), fleet.Write{New: []byte(`{"format":1,"decision":"none"}`), TTL: 24 * time.Hour})
	}
}

// heap returns the bytes in use once all is still.
func heap() int64 {
	synctest.Wait()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
