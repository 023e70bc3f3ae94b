package fleetsim

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
)

const (
	// latency is about how long the upstream takes to answer, and callTimeout how long a caller waits.
	latency     = 20 * time.Millisecond
	callTimeout = time.Second
	// storeDelay is the time that a message takes to or from the store.
	storeDelay = time.Millisecond
)

var errUpstream = errors.New("upstream failed")

// A fate is what the upstream would do with a call.
type fate int

const (
	serve fate = iota
	fail
	hang
)

// A call is one that a process wants to make, at a time since the start. luck is a number in [0, 1) drawn for it.
type call struct {
	process int
	at      time.Duration
	luck    float64
}

// A scene is some processes that call one upstream at random times. A seed gives them the same calls, shared or not.
type scene struct {
	processes int
	rate      float64 // calls a second in each
	length    time.Duration
	settings  circuitbreaker.Settings
	upstream  func(call) fate
	restarts  time.Duration // how often the first process does, or 0 for never
	noHints   bool
}

// A result is what became of each call, and the times of the operations on the store.
type result struct {
	calls      []outcome
	operations []time.Duration
}

type outcome struct {
	call
	fate    fate
	refused bool
}

// A world is a scene being played.
type world struct {
	scene
	start time.Time
	store *memstore.Store // nil if the processes are unshared

	mu sync.Mutex // guards operations
	result
}

func (s scene) play(t *testing.T, seed uint64, shared bool) result {
	w := &world{scene: s}
	if shared {
		w.store = new(memstore.Store)
	}
	synctest.Test(t, func(t *testing.T) {
		w.start = time.Now()
		all := make([]process, s.processes)
		each := func(do func(*process)) {
			var done sync.WaitGroup
			for i := range all {
				done.Go(func() { do(&all[i]) })
			}
			done.Wait()
		}
		each(func(p *process) { *p = w.launch(t) })
		w.drive(t, all, rand.New(rand.NewPCG(seed, 0)))
		each(func(p *process) { p.stop() })
		time.Sleep(storeDelay) // for hints on their way
	})
	return w.result
}

type process struct {
	breaker  *circuitbreaker.CircuitBreaker
	launched time.Duration
	stop     func()
}

// drive makes every process's calls, on one goroutine.
func (w *world) drive(t *testing.T, all []process, random *rand.Rand) {
	type running struct {
		end    time.Duration
		permit *circuitbreaker.Permit
		err    error
	}
	var inFlight []running // by end
	advance := func(to time.Duration) { time.Sleep(to - time.Since(w.start)) }
	gap := float64(time.Second) / w.rate / float64(len(all))
	for at := time.Since(w.start); at < w.length; at += time.Duration(random.ExpFloat64() * gap) {
		for ; len(inFlight) > 0 && inFlight[0].end <= at; inFlight = inFlight[1:] {
			advance(inFlight[0].end)
			inFlight[0].permit.Done(inFlight[0].err)
		}
		advance(at)
		c, wait := call{random.IntN(len(all)), at, random.Float64()}, time.Duration((0.5+random.Float64())*float64(latency))
		p := &all[c.process]
		if c.process == 0 && w.restarts > 0 && at-p.launched >= w.restarts {
			p.stop()
			*p = w.launch(t)
		}

		permit, err := p.breaker.Allow(context.Background())
		o := outcome{c, w.upstream(c), err != nil}
		if w.calls = append(w.calls, o); o.refused {
			continue
		}
		r := []running{
			serve: {at + wait, permit, nil}, fail: {at + wait, permit, errUpstream}, hang: {at + callTimeout, permit, context.DeadlineExceeded},
		}[o.fate]
		i, _ := slices.BinarySearchFunc(inFlight, r, func(a, b running) int { return cmp.Compare(a.end, b.end) })
		inFlight = slices.Insert(inFlight, i, r)
	}
}

func (w *world) launch(t *testing.T) process {
	settings := w.settings
	settings.Name = "upstream"
	p := process{breaker: circuitbreaker.MustNew(settings), launched: time.Since(w.start), stop: func() {}}
	if w.store == nil {
		return p
	}
	f := fleet.New(distant{w.store, w}, fleet.Options{OnError: func(err error) { t.Error(err) }})
	if err := f.Share(t.Context(), p.breaker); err != nil {
		t.Error(err)
	}
	p.stop = func() {
		if err := f.Close(); err != nil {
			t.Error(err)
		}
	}
	return p
}

// distant is the store across a network.
type distant struct {
	fleet.Store
	w *world
}

func (d distant) send() {
	d.w.mu.Lock()
	d.w.operations = append(d.w.operations, time.Since(d.w.start))
	d.w.mu.Unlock()
	time.Sleep(storeDelay)
}

func (d distant) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	d.send()
	defer time.Sleep(storeDelay)
	return d.Store.Load(ctx, names)
}

func (d distant) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	d.send()
	defer time.Sleep(storeDelay)
	w.Hint = w.Hint && !d.w.noHints
	return d.Store.Swap(ctx, name, w)
}

func (d distant) List(ctx context.Context) ([]string, error) {
	d.send()
	defer time.Sleep(storeDelay)
	return d.Store.List(ctx)
}

func (d distant) Watch(ctx context.Context, changed func(string)) error {
	var ended atomic.Bool
	defer ended.Store(true)
	return d.Store.Watch(ctx, func(name string) {
		time.AfterFunc(storeDelay, func() {
			if !ended.Load() {
				changed(name)
			}
		})
	})
}

// count returns how many of the calls match.
func (r result) count(match func(outcome) bool) (n float64) {
	for _, o := range r.calls {
		if match(o) {
			n++
		}
	}
	return n
}
