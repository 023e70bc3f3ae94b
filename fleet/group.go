package fleet

import (
	"sync/atomic"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A sharedGroup links each member of a group for as long as it is one.
type sharedGroup struct {
	fleet    *Fleet
	group    hook.Group
	churning atomic.Bool // it has evicted a member
	refused  atomic.Bool // a member could not be shared
}

// Added implements [hook.GroupObserver]. Keys may come from anyone, so only the first that is refused is reported.
func (g *sharedGroup) Added(name string, member hook.Breaker) {
	l, err := g.fleet.link(name, member, g)
	if err == nil {
		g.fleet.agenda.add(l, 0)
	} else if !g.refused.Swap(true) {
		g.fleet.faults.report(err)
	}
}

// Evicted implements [hook.GroupObserver].
func (g *sharedGroup) Evicted(name string, member hook.Breaker) {
	g.churning.Store(true)
	l := g.fleet.agenda.find(name)
	if l == nil || l.breaker != member || l.group != g {
		return
	}
	l.detach()
	l.evicted.Store(true)
	if !l.read().pending() || !g.fleet.agenda.retire(l) {
		g.fleet.agenda.remove(l)
	}
}
