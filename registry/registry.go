// Package registry keeps a process's breakers in one place, and gives them settings from outside the program.
//
// A [Config] is a plain struct to decode a file or the environment into. A [Registry] holds breakers and groups by
// name, applies a Config to all of them, and hands them to metrics, the status page and a fleet.
//
// A breaker's settings are built in three layers, each of which replaces only the fields that it sets: what was set
// in code, the Config's defaults, and the Config's override for the breaker's name.
package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"sync"

	"github.com/circuitbreaker/circuitbreaker"
)

// maxEntries bounds the memory of a program that takes names from its users by mistake.
const maxEntries = 10_000

// A Registry holds up to 10,000 breakers and groups by name, and never drops one. For keys that come from outside the
// program, such as hosts or tenants, use a group. A breaker and a group may have the same name, and then have the
// same override. Make a Registry with [New]. It is safe for concurrent use.
type Registry struct {
	logger *slog.Logger

	// changing is held through each change, so that no new breaker misses a reload or the fleet.
	changing sync.Mutex
	layers   layers
	fleet    Fleet // nil until Share

	// Look-ups take only mu, so they do not wait for a reload, which can be long and can log. Writers hold both locks.
	mu      sync.RWMutex
	entries []*entry // only appended to, so a copy of the slice can be read without a lock
	byKey   map[key]*entry
}

// A Fleet shares breakers with other processes. It is the part of *fleet.Fleet that a Registry uses.
type Fleet interface {
	Share(context.Context, *circuitbreaker.CircuitBreaker) error
	ShareGroup(context.Context, *circuitbreaker.Group) error
}

// New returns an empty registry. logger, which may be nil, is the Logger of each breaker that has none of its own.
func New(logger *slog.Logger) *Registry {
	return &Registry{logger: logger, byKey: map[key]*entry{}}
}

// Breaker returns the breaker of that name. If there is none it makes one, with the present configuration.
//
// If the registry is full, or its fleet refuses the name, the breaker works on its own, and the error is logged to
// the registry's logger or else to [slog.Default].
func (r *Registry) Breaker(name string) *circuitbreaker.CircuitBreaker {
	return r.get(key{name: name}, func(s circuitbreaker.Settings) member {
		return breaker{circuitbreaker.MustNew(s)}
	}).(breaker).CircuitBreaker
}

// Group is [Registry.Breaker] for a group. One that it makes has at most 10,000 members.
func (r *Registry) Group(name string) *circuitbreaker.Group {
	return r.get(key{name: name, group: true}, func(s circuitbreaker.Settings) member {
		g, _ := circuitbreaker.NewGroup(s, 0) // settings with only a name are valid
		return group{g}
	}).(group).Group
}

// Add takes in a breaker that has settings of its own, such as Classify, and applies the present configuration over
// them. It is an error if the name is taken, the registry is full or the settings would be wrong together, and cb is
// then left as it was. If only the fleet refuses cb, it is added, and Add returns the fleet's error.
func (r *Registry) Add(cb *circuitbreaker.CircuitBreaker) error {
	if cb == nil {
		return errors.New("registry: the breaker is nil")
	}
	return r.add(key{name: cb.Name()}, breaker{cb})
}

// AddGroup is [Registry.Add] for a group.
func (r *Registry) AddGroup(g *circuitbreaker.Group) error {
	if g == nil {
		return errors.New("registry: the group is nil")
	}
	return r.add(key{name: g.Name(), group: true}, group{g})
}

// All yields the breakers and the groups' members that there are each time it is ranged over. Give it once to a
// metrics exporter or the status page, and they see later breakers too.
func (r *Registry) All() iter.Seq[*circuitbreaker.CircuitBreaker] {
	return func(yield func(*circuitbreaker.CircuitBreaker) bool) {
		r.mu.RLock()
		entries := r.entries
		r.mu.RUnlock()
		for _, e := range entries {
			if !e.each(yield) {
				return
			}
		}
	}
}

// Configure replaces the configuration, for present and future breakers. If anything is wrong it changes nothing,
// and the error names each fault. States and counts are kept, and so are Classify, ReadyToTrip and Logger. A setting
// that c no longer has goes back to the value that the breaker had when it was added.
//
// An override for a name that the registry does not hold yet must be valid without any settings from code. See also
// [Registry.Unused].
func (r *Registry) Configure(c Config) error {
	overrides, twins := c.Overrides.byFoldedName()
	next := layers{defaults: c.Defaults.clone(), overrides: overrides}
	r.changing.Lock()
	defer r.changing.Unlock()
	settings := make([]circuitbreaker.Settings, len(r.entries))
	for i, e := range r.entries {
		settings[i] = next.apply(e.fromCode())
	}
	if err := errors.Join(twins, next.validate(settings, next.unused(r.entries))); err != nil {
		return err
	}
	r.layers = next
	for i, e := range r.entries {
		_ = e.Configure(settings[i]) // it fails only for settings that are not valid
	}
	return nil
}

// Unused returns the names of the overrides that are for no breaker or group, sorted. Once the program has made its
// breakers, such a name is a misspelt one, or that of a group's member, which cannot have an override.
func (r *Registry) Unused() []string {
	r.changing.Lock()
	defer r.changing.Unlock()
	return r.layers.unused(r.entries)
}

// Share shares every breaker and group through f, and returns the errors of those that f refuses. One that is made
// or added later is shared before it is returned, which can take as long as f waits for its store.
func (r *Registry) Share(ctx context.Context, f Fleet) error {
	if f == nil {
		return errors.New("registry: the fleet is nil")
	}
	r.changing.Lock()
	r.fleet = f
	entries := r.entries
	r.changing.Unlock()
	var errs []error
	for _, e := range entries {
		errs = append(errs, e.shareThrough(ctx, f))
	}
	return errors.Join(errs...)
}

func (r *Registry) get(k key, newMember func(circuitbreaker.Settings) member) member {
	r.mu.RLock()
	e := r.byKey[k]
	r.mu.RUnlock()
	if e != nil {
		_ = e.shared() // whoever added it has heard the error
		return e.member
	}
	m := newMember(circuitbreaker.Settings{Name: k.name})
	err := r.add(k, m)
	if errors.Is(err, errTaken) {
		return r.get(k, newMember) // another goroutine was first
	}
	if err != nil {
		cmp.Or(r.logger, slog.Default()).Error("circuit breaker works on its own", "breaker", k.name, "error", err)
	}
	return m
}

var errTaken = errors.New("the name is taken")

func (r *Registry) add(k key, m member) error {
	e, err := r.insert(k, m)
	if err != nil {
		return fmt.Errorf("registry: %q: %w", k.name, err)
	}
	return e.shared()
}

func (r *Registry) insert(k key, m member) (*entry, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if r.byKey[k] != nil {
		return nil, errTaken
	}
	if len(r.entries) == maxEntries {
		return nil, fmt.Errorf("the registry is full, with %d names: use a group for keys that come from outside", maxEntries)
	}
	e := newEntry(m, r.fleet)
	s := r.layers.apply(e.initial)
	s.Logger = cmp.Or(s.Logger, r.logger)
	if err := m.Configure(s); err != nil {
		return nil, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries = append(r.entries, e)
	r.byKey[k] = e
	return e, nil
}
