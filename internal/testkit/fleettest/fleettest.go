package fleettest

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// bubbleVariable makes a child run on synctest's clock, which stands at the year 2000.
const bubbleVariable = "FLEETTEST_OTHER_CLOCK"

// A Config describes the store under test.
type Config struct {
	// Start makes a store and returns its address.
	Start func(t *testing.T) string
	// Open connects to it, in any process.
	Open func(t *testing.T, address string) fleet.Store
	// OwnClock says that the store does not go by its clients' clock.
	OwnClock bool
}

// Run must be all that its top-level test does, because the children run that test too.
func Run(t *testing.T, c Config) {
	if address := os.Getenv(addressVariable); address != "" {
		child := func(t *testing.T) { serve(t, c.Open(t, address)) }
		if os.Getenv(bubbleVariable) == "" {
			child(t)
		} else {
			synctest.Test(t, child)
		}
		return
	}
	address := c.Start(t)
	admin := fleet.NewAdmin(c.Open(t, address))
	scenes := map[string]func(scene){
		"LateStart":      lateStart,
		"OneCallRuns":    oneCallRuns,
		"ProberDies":     proberDies,
		"IdleAndBusy":    idleAndBusy,
		"WriterIsKilled": writerIsKilled,
	}
	if c.OwnClock {
		scenes["ClocksDiffer"] = clocksDiffer
	}
	for name, play := range scenes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(scene{t, address, admin})
		})
	}
}

// Eventually waits for done, for long enough on a busy machine.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// A scene's breaker is named after its test.
type scene struct {
	*testing.T
	address string
	admin   *fleet.Admin
}

func (s scene) status() fleet.Status {
	s.Helper()
	status, err := s.admin.Get(s.Context(), s.Name())
	if err != nil {
		s.Fatal(err)
	}
	return status
}

// expire leaves the breaker with an open period that is over.
func (s scene) expire() {
	s.Helper()
	_, err := s.admin.Create(s.Context(), s.Name())
	if err == nil {
		_, err = s.admin.Reset(s.Context(), s.Name())
	}
	if err == nil {
		_, err = s.admin.Trip(s.Context(), s.Name(), 50*time.Millisecond)
	}
	if err != nil {
		s.Fatal(err)
	}
	Eventually(s, "the period to end", func() bool { return s.status().Left == 0 })
}

// agree has first trip, and second start later.
func (s scene) agree(first *child, second func() *child) {
	const later, spread = time.Second, 500 * time.Millisecond
	start := time.Now()
	first.ask("trip")
	first.kill()
	time.Sleep(later)
	before, b := s.status(), second()
	// A period is longer by its spread and by the time that the store's replies took, so the bounds are tight only in
	// a run that was quick.
	if left, took := b.left(), time.Since(start); left < period-took || left > period+spread-later*3/4 && took < later*5/4 || left > period+took {
		s.Errorf("%v after a trip for %v, a new process has %v left", took, period, left)
	}
	if b.does("succeed") {
		s.Error("the new process let a call through")
	}
	b.kill()
	if after := s.status(); after.By != before.By || !after.RetryAt.Equal(before.RetryAt) {
		s.Errorf("the new process changed %+v to %+v", before, after)
	}
}

func lateStart(s scene) { s.agree(s.start(), func() *child { return s.start() }) }

func clocksDiffer(s scene) {
	const otherClock = bubbleVariable + "=1"
	s.agree(s.start(otherClock), func() *child { return s.start() })
	s.agree(s.start(), func() *child { return s.start(otherClock) })
}

func oneCallRuns(s scene) {
	run := func(command string) bool {
		c := s.start()
		defer c.exit()
		return c.does(command)
	}
	for n := range uint64(6) {
		if !run("fail") || n < 5 && s.status().Failures != n+1 {
			s.Fatalf("after run %d: %+v", n+1, s.status())
		}
	}
	if run("succeed") {
		s.Fatalf("a call ran after six failures: %+v", s.status())
	}
	s.expire()
	if !run("succeed") || s.status().State.String() != "closed" {
		s.Fatalf("after the period: %+v", s.status())
	}
}

func proberDies(s scene) {
	s.expire()
	a, start := s.start(), time.Now()
	Eventually(s, "a probe", func() bool { start = time.Now(); return a.does("begin") })
	Eventually(s, "its lease", func() bool { return s.status().Prober != "" || time.Since(start) > probeLease })
	a.kill()
	b := s.start()
	Eventually(s, "another probe", func() bool { return b.does("succeed") })
	if took := time.Since(start); took < probeLease*9/10 && b.ask("faults") == "0" {
		s.Errorf("a second probe ran %v into a lease of %v", took, probeLease)
	}
	Eventually(s, "the recovery", func() bool { return s.status().State.String() == "closed" })
}

func idleAndBusy(s scene) {
	s.expire()
	idle := s.start()
	idle.left() // it has started
	busy := s.start()
	Eventually(s, "the busy process to probe", func() bool { return busy.does("succeed") })
	Eventually(s, "the idle process to close", func() bool { return s.status().State.String() == "closed" && idle.does("succeed") })
}

func writerIsKilled(s scene) {
	s.expire()
	for range 8 {
		writer := s.start()
		writer.ask("flap")
		// Every read must be of a whole record, while the writer runs and after it has gone.
		for changes, last := 0, s.status(); changes < 3; {
			Eventually(s, "a write", func() bool { return !s.status().Since.Equal(last.Since) })
			changes, last = changes+1, s.status()
		}
		writer.kill()
		if got := s.status(); !got.Forced {
			s.Fatalf("the record is %+v", got)
		}
	}
	s.expire() // no lock is left held
}
