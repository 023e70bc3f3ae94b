package sqladapter

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

var seeds = flag.Uint64("seeds", 8, "how many random programs to run with each driver")

const (
	unitsInProgram = 60
	lanes          = 3 // units that are under way at once
)

var settingsToTry = []settings{{}, {MaxConcurrent: 1}, {CallTimeout: time.Minute}, {MaxProbes: 1, ProbeSuccesses: 3, RampUp: time.Minute}}

// wrappedBehavesAsPlain runs random programs on a guarded pool and a plain one, each with a database of its own.
func wrappedBehavesAsPlain(t *testing.T, c client) {
	guardedBank, plainBank := c.newDatabase(t), c.newDatabase(t)
	var refused, ranWhileForced int
	for seed := range *seeds {
		passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			p := &pair{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), client: c, plain: open(t, plainBank)}
			s := settingsToTry[seed%uint64(len(settingsToTry))]
			s.Classify = func(err error) circuitbreaker.Outcome {
				t.Errorf("a healthy server was blamed for: %v", err)
				return circuitbreaker.Failure
			}
			p.guarded, p.cb = guard(t, guardedBank, s)
			p.guarded.SetMaxIdleConns(lanes)
			p.plain.SetMaxIdleConns(lanes)
			p.runProgram(seed)
			p.compareWhatIsLeft(guardedBank)
			refused += p.refused
			ranWhileForced += p.ranWhileForced
		})
		if !passed {
			return // the two databases may differ now
		}
	}
	if refused == 0 || ranWhileForced == 0 {
		t.Errorf("the programs showed little: %d units were refused, and %d actions ran under a force", refused, ranWhileForced)
	}
}

// A pair runs each action on the guarded pool and then, unless it was refused, on the plain one.
type pair struct {
	*testing.T
	*rand.Rand
	client
	guarded, plain *sql.DB
	cb             *circuitbreaker.CircuitBreaker
	forced         bool
	history        []string

	refused, ranWhileForced int
}

// A lane is a unit that is under way.
type lane struct {
	guarded, plain *session
	actions        []action
	alwaysForced   bool // since before the unit began
}

func (p *pair) runProgram(seed uint64) {
	var running [lanes]*lane
	for begun, ended := 0, 0; ended < unitsInProgram; {
		p.upset()
		for _, l := range running {
			if l != nil && !p.forced {
				l.alwaysForced = false
			}
		}
		i := p.IntN(lanes)
		if running[i] == nil && begun < unitsInProgram {
			// A unit is the same in every run, though timing decides whether some before it are refused.
			w := writer{Rand: rand.New(rand.NewPCG(seed, uint64(1+begun))), client: p.client, account: 2 * i, lockID: begun}
			running[i] = &lane{p.newSession(p.guarded), p.newSession(p.plain), w.unit(), p.forced}
			begun++
		}
		if l := running[i]; l != nil && p.advance(i, l) {
			l.guarded.close()
			l.plain.close()
			running[i] = nil
			ended++
		}
	}
}

func (p *pair) newSession(db *sql.DB) *session {
	s := &session{db: db}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	p.Cleanup(s.close)
	return s
}

// upset now and then gives the breaker a command.
func (p *pair) upset() {
	switch p.IntN(30) {
	case 0:
		p.cb.ForceOpen()
		p.forced = true
	case 1:
		p.cb.Trip(time.Hour)
	case 2:
		p.cb.Trip(time.Nanosecond) // which leaves it half-open
	case 3, 4, 5, 6, 7:
		p.cb.Reset()
		p.forced = false
	}
}

// advance runs the lane's next action, and reports whether its unit is over.
func (p *pair) advance(i int, l *lane) (over bool) {
	next := l.actions[0]
	l.actions = l.actions[1:]
	value, err := next.run(l.guarded)
	got := describe(value, err)
	p.history = append(p.history, fmt.Sprintf("lane %d, %v: %s: %s", i, p.cb.State(), next.name, got))
	if errors.Is(err, circuitbreaker.ErrRejected) {
		if !next.mayBeRefused {
			p.fail("the middle of a unit was refused")
		}
		p.refused++
		return true
	}
	if want := describe(next.run(l.plain)); got != want {
		p.fail("the plain pool returned " + want)
	}
	if l.alwaysForced && !next.mayBeRefused {
		p.fail("a unit began under a force")
	}
	if p.forced {
		p.ranWhileForced++
	}
	return len(l.actions) == 0
}

func describe(value any, err error) string { return fmt.Sprintf("%#v, %T(%[2]v)", value, err) }

func (p *pair) fail(why string) {
	p.Helper()
	p.Fatalf("%s, after\n%s", why, strings.Join(p.history[max(0, len(p.history)-20):], "\n"))
}

// compareWhatIsLeft looks while both pools still have their connections.
func (p *pair) compareWhatIsLeft(guardedBank driver.Connector) {
	observer := open(p.T, guardedBank)
	check(p.T, until(func() bool { return p.guarded.Stats().InUse+p.plain.Stats().InUse == 0 }))
	err := until(func() bool {
		if count(p.T, observer, p.leftovers) == 0 {
			return true
		}
		time.Sleep(200 * time.Millisecond) // MariaDB renews its list of transactions only after 0.1 s with no reader
		return false
	})
	if err != nil {
		p.Error("a lock is held, or a transaction is open")
	}
	balances := func(db *sql.DB) string {
		rows, err := db.Query("SELECT coins FROM accounts ORDER BY id")
		check(p.T, err)
		return describe(read(rows))
	}
	if got, want := balances(observer), balances(p.plain); got != want {
		p.Errorf("the balances are %s, want %s", got, want)
	}
	err = until(func() bool {
		c := p.cb.Snapshot().Totals
		return c.Requests == c.Successes+c.Failures+c.Ignored
	})
	if c := p.cb.Snapshot().Totals; err != nil || c.Failures > 0 {
		p.Errorf("a healthy server's calls were counted as %+v", c)
	}
}
