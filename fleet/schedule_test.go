package fleet_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

var schedules = flag.Uint64("schedules", 100, "how many seeded schedules of store faults to run")

// A storm loses, repeats and delays a store's operations and hints, until it is calmed.
type storm struct {
	fleet.Store
	calm atomic.Bool
	late sync.WaitGroup

	mu     sync.Mutex
	random *rand.Rand
}

func (s *storm) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *storm) sometimes() bool { return !s.calm.Load() && s.roll(8) == 0 }

func (s *storm) lag() {
	if s.sometimes() {
		time.Sleep(time.Duration(s.roll(900)) * ms)
	}
}

func (s *storm) later(fn func()) {
	d := time.Duration(s.roll(5000)) * ms
	s.late.Go(func() {
		time.Sleep(d)
		fn()
	})
}

func (s *storm) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	if s.lag(); s.sometimes() {
		return nil, time.Time{}, errStore
	}
	defer s.lag()
	return s.Store.Load(ctx, names)
}

func (s *storm) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	write := func() { _, _ = s.Store.Swap(ctx, name, w) }
	s.lag()
	defer s.lag()
	switch {
	case s.sometimes(): // the request is lost
	case s.sometimes(): // the reply is
		write()
	case s.sometimes():
		s.later(write)
	case s.sometimes(): // the client tries again, and a third copy lingers
		write()
		s.later(write)
		s.lag()
		fallthrough
	default:
		return s.Store.Swap(ctx, name, w)
	}
	return false, errStore
}

func (s *storm) Watch(ctx context.Context, changed func(string)) error {
	return s.Store.Watch(ctx, func(name string) {
		if s.sometimes() {
			s.later(func() { changed(name) })
		} else if !s.sometimes() {
			changed(name)
		}
	})
}

// A command is a force or a Reset that a schedule has given. They are seconds apart, so a record's time tells which it has.
type command struct {
	at     time.Time
	state  circuitbreaker.State
	forced bool
}

// A witness is a process's way to the store, and knows the latest command that the process has read or given.
type witness struct {
	fleet.Store
	cut atomic.Bool

	mu    sync.Mutex
	heard time.Time // the command's time
}

func commandedIn(data []byte) time.Time {
	_, rest, _ := strings.Cut(string(data), `"commanded":`)
	digits, _, _ := strings.Cut(rest, ",")
	micros, _ := strconv.ParseInt(digits, 10, 64) // 0 if there has been no command
	return time.UnixMicro(micros)
}

func (x *witness) hear(at time.Time) time.Time {
	x.mu.Lock()
	defer x.mu.Unlock()
	if at.After(x.heard) {
		x.heard = at
	}
	return x.heard
}

func (x *witness) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	if x.cut.Load() {
		return nil, time.Time{}, errStore
	}
	entries, now, err := x.Store.Load(ctx, names)
	if i := slices.Index(names, name); err == nil && i >= 0 {
		x.hear(commandedIn(entries[i].Data))
	}
	return entries, now, err
}

// An actor is a process in a schedule. Its breaker is a lone one, or a member of a group that has room for one.
type actor struct {
	*witness
	fleet   *fleet.Fleet
	breaker func() *process
	evict   func()
	others  *circuitbreaker.Group // for the names whose trouble must not hold up the breaker's commands
	dryRun  bool
	tripped time.Time // when it last gave a long Trip, knowing that nothing was forced
}

type schedule struct {
	*world
	storm    *storm
	actors   [5]*actor
	commands []command
	lastTrip time.Time
	crowded  bool // the actors have other names
}

func (s *schedule) launch(i int) {
	a := &actor{witness: &witness{Store: troubled(s.storm)}, evict: func() {}, dryRun: i == 0}
	a.fleet = fleet.New(a.witness, fleet.Options{OnError: func(error) {}})
	if with := (settings{ConsecutiveFailures: 3, DryRun: a.dryRun}); i < 3 {
		p := s.share(&process{fleet: a.fleet}, with)
		a.breaker = func() *process { return p }
	} else {
		g := s.addGroup(&process{fleet: a.fleet}, with, 1)
		a.breaker, a.evict = func() *process { return member(g, name) }, func() { g.Get("other") }
	}
	if s.crowded {
		with := settings{Name: "others" + strconv.Itoa(i), ConsecutiveFailures: 1, OpenTimeout: time.Second}
		a.others = s.addGroup(&process{fleet: a.fleet}, with, 0)
	}
	s.actors[i] = a
}

// troubled returns a way to store on which the other names are slow to write, and some are stuck.
func troubled(store fleet.Store) fleet.Store {
	read := func(names []string) time.Duration {
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, "/unreadable") }) {
			return forEver
		}
		return 0
	}
	write := func(name string) time.Duration {
		switch {
		case strings.HasSuffix(name, "/unwritable"):
			return forEver
		case strings.HasPrefix(name, "others"):
			return 200 * ms
		}
		return 0
	}
	return toll{store, read, write}
}

// wideOutage gives the process more results than it can write in two seconds.
func (a *actor) wideOutage() {
	for i := range 12 {
		member(a.others, strconv.Itoa(i)).fail(1)
	}
}

// checkPromptness requires that a store which works again has a command, and all obey it, within a second.
func (s *schedule) checkPromptness(a *actor) {
	for _, each := range s.actors {
		each.wideOutage()
		each.others.Get("unwritable").ForceOpen()
		each.others.Get("unreadable").ForceOpen()
	}
	a.breaker().ForceClosed()
	time.Sleep(time.Second)
	if got := s.status(); !got.Forced || time.Since(got.Since) > time.Second {
		s.Fatalf("a second after a force the record is %s", s.raw())
	}
	for _, each := range s.actors {
		s.expectForced(closed, each.breaker())
	}
}

// commandAt returns the index of the command that was given at about the time t, or -1 if t is before them all.
func (s *schedule) commandAt(t time.Time) int {
	next, _ := slices.BinarySearchFunc(s.commands, t.Add(ms), func(c command, t time.Time) int { return c.at.Compare(t) })
	return next - 1
}

// give waits out the storm's longest delays, which would blur the order of commands.
func (s *schedule) give(a *actor, c command, do func(*circuitbreaker.CircuitBreaker)) {
	time.Sleep(2 * time.Second)
	synctest.Wait()
	p := a.breaker()
	c.at = time.Now()
	s.commands = append(s.commands, c)
	do(p.CircuitBreaker)
	a.hear(c.at)
}

func (s *schedule) trip(a *actor) {
	time.Sleep(2 * time.Second)
	synctest.Wait()
	heard := a.hear(time.Time{})
	if p, last := a.breaker(), len(s.commands)-1; !p.Snapshot().Forced && !a.dryRun {
		p.Trip(time.Hour)
		if s.lastTrip = time.Now(); s.commandAt(heard) == last && (last < 0 || !s.commands[last].forced) {
			a.tripped = s.lastTrip
		}
	}
}

// checkSafety requires that a process which has heard of a force admits no call until there has been a later command.
func (s *schedule) checkSafety() {
	synctest.Wait()
	for i, a := range s.actors {
		heard := a.hear(time.Time{})
		since := s.commands[max(s.commandAt(heard), 0):]
		if s.commandAt(heard) < 0 || slices.ContainsFunc(since, func(c command) bool { return c.state != open }) {
			continue
		}
		if a.breaker().call(nil) {
			s.Fatalf("process %d admitted a call, after the force of %v; the record is %s", i, heard, s.raw())
		}
	}
}

// checkEnd requires that all agree, on the latest command that the store or any process still knew of.
func (s *schedule) checkEnd() {
	stored, standing := s.status(), s.commandAt(commandedIn([]byte(s.raw())))
	var want command
	if standing >= 0 {
		want = s.commands[standing]
	}
	if !want.forced && !s.lastTrip.IsZero() && !s.lastTrip.Before(want.at) && stored.State == open {
		want.state = open // a Trip may be lost with its process, so it is required only below
	}
	if stored.State != want.state || stored.Forced != want.forced {
		s.Errorf("the record is %s, after %+v", s.raw(), want)
	}
	for i, a := range s.actors[1:] {
		heard := a.hear(time.Time{})
		got := a.breaker().Snapshot()
		if s.commandAt(heard) > standing || got.Generation.State != want.state || got.Forced != want.forced {
			s.Errorf("process %d has heard of %v, and is %v, forced %v; the record is %s", i+1, heard, got.Generation.State, got.Forced, s.raw())
		}
		if a.tripped.After(want.at) && s.commandAt(a.tripped) == standing && stored.State != open {
			s.Errorf("the Trip of process %d is lost; the record is %s", i+1, s.raw())
		}
	}
	before := s.raw()
	if time.Sleep(5 * time.Second); s.raw() != before {
		s.Errorf("the record still changes, from %s to %s", before, s.raw())
	}
}

// TestSchedulesKeepCommands leaves out nothing that a store may do: it is also flushed and rolled back. In a quarter of
// the schedules other names fail widely or are stuck.
func TestSchedulesKeepCommands(t *testing.T) {
	for seed := range *schedules {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			simulate(t, func(w *world) { runSchedule(w, seed) })
		})
	}
}

func runSchedule(w *world, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &schedule{world: w, storm: &storm{Store: w.store, random: rand.New(rand.NewPCG(seed, 1))}}
	s.crowded = seed%4 == 0 // such a schedule takes several times as long
	w.Cleanup(s.storm.late.Wait)
	for i := range s.actors {
		s.launch(i)
		w.Cleanup(func() { s.actors[i].fleet.Close() })
	}

	type breaker = circuitbreaker.CircuitBreaker
	rollBack := w.store.Backup()
	steps := []func(*actor){
		func(a *actor) { a.breaker().fail(1) },
		func(a *actor) { a.breaker().fail(3) },
		func(a *actor) { a.breaker().call(nil) },
		func(a *actor) { a.breaker().Trip(time.Second); s.lastTrip = time.Now() }, // it may keep a longer one alive
		s.trip,
		func(a *actor) { s.give(a, command{state: open, forced: true}, (*breaker).ForceOpen) },
		func(a *actor) { s.give(a, command{state: open, forced: true}, (*breaker).ForceOpen) },
		func(a *actor) { s.give(a, command{forced: true}, (*breaker).ForceClosed) },
		func(a *actor) { s.give(a, command{}, (*breaker).Reset) },
		func(a *actor) { s.give(a, command{}, (*breaker).Reset) },
		func(a *actor) { a.cut.Store(!a.cut.Load()) },
		func(a *actor) { a.evict() },
		func(a *actor) { a.fleet.Close(); s.launch(slices.Index(s.actors[:], a)) },
		func(*actor) { time.Sleep(5 * time.Second) },
		func(*actor) { w.store.Flush() },
		func(*actor) { rollBack = w.store.Backup() },
		func(*actor) { rollBack() },
	}
	if s.crowded {
		steps = append(steps, (*actor).wideOutage, func(a *actor) { a.others.Get("unwritable").ForceOpen() })
	}
	for range 10 + random.IntN(40) {
		steps[random.IntN(len(steps))](s.actors[random.IntN(len(s.actors))])
		time.Sleep(time.Duration(random.IntN(2)*random.IntN(700)) * ms)
		s.checkSafety()
	}

	// The upstream is well from here on, so that only a long Trip or a force can keep a breaker open.
	s.storm.calm.Store(true)
	for range 45 {
		time.Sleep(time.Second)
		for _, a := range s.actors {
			a.cut.Store(false)
			a.breaker().call(nil)
		}
		s.checkSafety()
	}
	s.checkEnd()
	if s.crowded {
		s.checkPromptness(s.actors[1+random.IntN(len(s.actors)-1)]) // not the dry run
	}
}
