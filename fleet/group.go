package fleet

import (
	"errors"
	"strings"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// attachGroup shares each member of g for as long as it is one.
func (f *Fleet) attachGroup(g *circuitbreaker.Group) error {
	added := func(name string, member hook.Breaker, fresh bool) {
		// Keys may come from anyone, so only the first that is refused is reported.
		if err := f.attach(&link{fleet: f, name: name, breaker: member, group: g}, fresh); err != nil {
			f.faults.note(&f.faults.sharing, err)
		}
	}
	if !hook.GroupOf(g).Attach(added) {
		return errors.New("fleet: the group is shared already")
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups = append(f.groups, g)
	return nil
}

// groupOf returns a group in which a member could have this name, or nil. The caller holds f.mu.
func (f *Fleet) groupOf(name string) *circuitbreaker.Group {
	for _, g := range f.groups {
		if (g.Name() == "" || strings.HasPrefix(name, g.Name()+"/")) && checkName(name) == nil {
			return g
		}
	}
	return nil
}
