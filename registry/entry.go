package registry

import (
	"context"
	"fmt"
	"sync"

	"github.com/circuitbreaker/circuitbreaker"
)

// A member is a breaker or a group.
type member interface {
	Name() string
	Settings() circuitbreaker.Settings
	Configure(circuitbreaker.Settings) error
	// each yields the member's breakers, and reports whether yield wants more.
	each(yield func(*circuitbreaker.CircuitBreaker) bool) bool
	share(context.Context, Fleet) error
}

type breaker struct{ *circuitbreaker.CircuitBreaker }

func (b breaker) each(yield func(*circuitbreaker.CircuitBreaker) bool) bool {
	return yield(b.CircuitBreaker)
}

func (b breaker) share(ctx context.Context, f Fleet) error { return f.Share(ctx, b.CircuitBreaker) }

type group struct{ *circuitbreaker.Group }

func (g group) each(yield func(*circuitbreaker.CircuitBreaker) bool) bool {
	for cb := range g.All() {
		if !yield(cb) {
			return false
		}
	}
	return true
}

func (g group) share(ctx context.Context, f Fleet) error { return f.ShareGroup(ctx, g.Group) }

type key struct {
	name  string
	group bool
}

// An entry is a member that a registry holds.
type entry struct {
	member
	initial circuitbreaker.Settings // as they were before any Config was applied
	// shared shares the member, once, through the fleet that the registry had when the member came. Everyone who asks
	// for a new member waits for that, so that no call gets past a force that is stored.
	shared func() error
}

func newEntry(m member, f Fleet) *entry {
	e := &entry{member: m, initial: m.Settings()}
	e.shared = sync.OnceValue(func() error {
		if f == nil {
			return nil
		}
		return e.shareThrough(context.Background(), f)
	})
	return e
}

func (e *entry) shareThrough(ctx context.Context, f Fleet) error {
	if err := e.share(ctx, f); err != nil {
		return fmt.Errorf("registry: sharing %q: %w", e.Name(), err)
	}
	return nil
}

// fromCode returns the settings that lie under a Config: the initial values, and the functions as they are now.
func (e *entry) fromCode() circuitbreaker.Settings {
	s, now := e.initial, e.Settings()
	s.Classify, s.ReadyToTrip, s.Logger = now.Classify, now.ReadyToTrip, now.Logger
	return s
}
