package breakerredis

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
)

// A session is the commands of one Client, Conn or Tx. Those from a WATCH or a MULTI to the EXEC are one unit of
// work: the first is admitted for all of them, and the first that does not succeed, or else the last, is counted.
type session struct {
	unit atomic.Pointer[call] // the call that began the unit, until its end
	isTx atomic.Bool          // Watch has admitted it
}

// prioritize lets the function of a Watch run to its end. A refusal after its EXEC would hide that it has committed.
func (s *session) prioritize(ctx context.Context) context.Context {
	if s.isTx.Load() {
		return circuitbreaker.WithPriority(ctx, circuitbreaker.PriorityEssential)
	}
	return ctx
}

// follow notes what c has sent, within unit unless that is nil, and reports whether its permit is needed for more.
func (s *session) follow(c, unit *call, cmds []redis.Cmder, err error) (goesOn bool) {
	goesOn = unit != nil
	for _, cmd := range cmds {
		switch cmd.Name() {
		case "watch", "multi":
			goesOn = goesOn || err == nil || len(cmds) > 1 && cmd.Err() == nil // a pipeline's error may be a later command's
		case "exec", "discard", "unwatch":
			goesOn = false
		}
	}
	if unit != nil && !goesOn {
		s.unit.CompareAndSwap(unit, nil)
	}
	if unit != nil || !goesOn {
		return goesOn
	}
	if _, typed := cmds[0].(*redis.StatusCmd); typed && cmds[0].Name() == "watch" { // only a Tx has such a method
		s.isTx.Store(true)
	}
	c.permit.AllowSilence()                                          // the time between its commands is the caller's
	runtime.AddCleanup(c, (*circuitbreaker.Permit).Cancel, c.permit) // for a Conn that is closed in the middle
	return s.unit.CompareAndSwap(nil, c)
}

// sessions tells which hook functions belong together. For each Client, Conn and Tx, go-redis asks a hook for a dial
// function and then for three that process commands; TestWatchIsAdmittedWhole holds it to that. Those that are made in
// the same microsecond cannot be told apart, and share a session.
type sessions struct {
	mu      sync.Mutex
	latest  *session
	awaited int // functions that have yet to take latest
}

func (ss *sessions) begin() {
	const functions = 3 // for commands, for pipelines and for transactions
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.awaited == 0 {
		ss.latest = new(session)
	}
	ss.awaited += functions
}

// take may give latest to a function that is made alone, as a Cluster makes one for each batch. So that its owner is
// not left out, latest is on offer until it has run a command.
func (ss *sessions) take() *session {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.awaited = max(ss.awaited-1, 0)
	if ss.latest == nil {
		return new(session)
	}
	return ss.latest
}

func (ss *sessions) withdraw(s *session) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.latest == s && ss.awaited == 0 {
		ss.latest = nil
	}
}
