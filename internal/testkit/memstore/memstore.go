// Package memstore is a [fleet.Store] in memory, for tests and examples. It can lose its data, go back to older
// data and change its clock, as real ones do.
package memstore

import (
	"bytes"
	"context"
	"maps"
	"sync"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// A Store is empty at its zero value.
type Store struct {
	mu       sync.Mutex
	items    map[string]item
	watchers map[*func(string)]struct{}
	skew     time.Duration
}

type item struct {
	data     []byte
	expires  time.Time // zero for never
	unlisted bool
}

func (s *Store) live(name string) []byte {
	it := s.items[name]
	if !it.expires.IsZero() && !time.Now().Before(it.expires) {
		delete(s.items, name)
		return nil
	}
	return it.data[:min(len(it.data), fleet.MaxRecordSize+1)]
}

// Load implements [fleet.Store].
func (s *Store) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := make([]fleet.Entry, len(names))
	for i, name := range names {
		entries[i].Data = s.live(name)
	}
	return entries, time.Now().Add(s.skew), ctx.Err()
}

// Swap implements [fleet.Store].
func (s *Store) Swap(_ context.Context, name string, w fleet.Write) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held := s.live(name); !bytes.Equal(held, w.Old) {
		return bytes.Equal(held, w.New), nil
	}
	it := item{data: bytes.Clone(w.New)}
	if w.TTL > 0 {
		it.expires = time.Now().Add(w.TTL)
	}
	if s.items == nil {
		s.items = map[string]item{}
	}
	s.items[name] = it
	if w.Hint {
		for changed := range s.watchers {
			(*changed)(name)
		}
	}
	return true, nil
}

// List implements [fleet.Store]. Records that never expire come last.
func (s *Store) List(ctx context.Context) ([]string, error) {
	var expiring, lasting []string
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, it := range s.items {
		switch {
		case len(s.live(name)) == 0 || it.unlisted:
		case it.expires.IsZero():
			lasting = append(lasting, name)
		default:
			expiring = append(expiring, name)
		}
	}
	return append(expiring, lasting...), ctx.Err()
}

// Watch implements [fleet.Store].
func (s *Store) Watch(ctx context.Context, changed func(name string)) error {
	s.mu.Lock()
	if s.watchers == nil {
		s.watchers = map[*func(string)]struct{}{}
	}
	s.watchers[&changed] = struct{}{}
	changed("")
	s.mu.Unlock()

	<-ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watchers, &changed)
	return ctx.Err()
}

// Backup returns a function that takes the store back to what it holds now.
func (s *Store) Backup() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	saved := maps.Clone(s.items)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.items = maps.Clone(saved)
	}
}

// Flush empties the store, with no hint.
func (s *Store) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.items)
}

// LoseList leaves every record out of List until it is next written, as when Redis evicts its index.
func (s *Store) LoseList() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, it := range s.items {
		it.unlisted = true
		s.items[name] = it
	}
}

// Skew sets how far the store's clock is ahead of the process's.
func (s *Store) Skew(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skew = d
}
