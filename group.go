package circuitbreaker

import (
	"cmp"
	"errors"
	"iter"
	"strings"
	"sync/atomic"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
	"github.com/circuitbreaker/circuitbreaker/internal/lru"
	"github.com/circuitbreaker/circuitbreaker/internal/notify"
)

const defaultMaxKeys = 10_000

// A Group holds one breaker for each key, such as a host, a shard or a tenant, so that one dead upstream leaves
// the others alone. Make one with [NewGroup]. It is safe for concurrent use.
//
// A full group evicts the member that was used least recently, and those within an open period last. Forced members
// are never evicted, and do not count towards the limit. An evicted breaker keeps working, detached, so call
// [Group.Get] for each call.
type Group struct {
	members     *lru.Map[*CircuitBreaker]
	name        string
	prefix      string
	settings    atomic.Pointer[Settings] // replaced under the lock of members
	subscribers notify.List[*event]
	hasEvicted  atomic.Bool
	added       func(name string, member hook.Breaker, fresh bool) // tells the fleet; guarded by the lock of members
}

// NewGroup returns an empty group of at most maxKeys members, or 10,000 if maxKeys is 0. Each member has the
// settings s, and is named s.Name + "/" + key, or just key if s has no name.
func NewGroup(s Settings, maxKeys int) (*Group, error) {
	if err := errors.Join(s.validate(), notNegative("maxKeys", maxKeys)); err != nil {
		return nil, err
	}
	g := &Group{name: s.Name}
	g.settings.Store(&s)
	if s.Name != "" {
		g.prefix = s.Name + "/"
	}
	g.members = lru.New(cmp.Or(maxKeys, defaultMaxKeys), lru.Hooks[*CircuitBreaker]{Rank: evictionRank, Evicted: g.detach})
	return g, nil
}

// Name returns the name that the group was made with.
func (g *Group) Name() string { return g.name }

// Settings returns the settings of new members as they were given, with the group's name.
func (g *Group) Settings() Settings {
	s := *g.settings.Load()
	s.Name = g.name
	return s
}

// Configure is [CircuitBreaker.Configure] for every member, present or future. The names stay as they are.
func (g *Group) Configure(s Settings) error {
	if err := s.validate(); err != nil {
		return err
	}
	var members []*CircuitBreaker
	g.members.Locked(func() {
		g.settings.Store(&s)
		members = g.members.ByAge()
		for _, cb := range members {
			cb.configure(&s)
		}
	})
	for _, cb := range members {
		cb.deliver()
	}
	return nil
}

// Get returns the breaker for key, which it makes if there is none. For a known key it takes no lock.
func (g *Group) Get(key string) *CircuitBreaker {
	if cb, ok := g.members.Get(key); ok {
		return cb
	}
	name := strings.Clone(g.prefix + key) // key may be a slice of something large
	return g.members.Add(name[len(g.prefix):], func() *CircuitBreaker {
		cb := newBreaker(name, g.settings.Load())
		g.shareAdded(cb) // first, so that the fleet can move it without asking for the group's lock
		cb.group.Store(g)
		return cb
	})
}

// All yields the members in no particular order. That does not count as using them, and blocks nothing.
func (g *Group) All() iter.Seq[*CircuitBreaker] { return g.members.All }

// OnTransition is [CircuitBreaker.OnTransition] for every member, present or future, until it is evicted. Each
// member's transitions arrive in order, but fn may run for different members at once.
func (g *Group) OnTransition(fn func(Transition)) (cancel func()) {
	return subscribe(&g.subscribers, fn)
}

func (g *Group) rerank(cb *CircuitBreaker) { g.members.Rerank(cb.name[len(g.prefix):]) }

func (g *Group) detach(cb *CircuitBreaker) {
	cb.group.Store(nil)
	g.shareEvicted(cb)
	cb.mu.Lock()
	defer cb.mu.Unlock()
	cb.evicted = true
	cb.stopTicker()
	cb.state().onEvict()
}

func evictionRank(cb *CircuitBreaker) lru.Rank { return cb.describe(cb.state()).rank }
