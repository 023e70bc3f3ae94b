package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// A lazyStore tries to open its store at each use, until that works. So a job's result is counted in a store that was
// away when the job began.
type lazyStore struct {
	open   func(context.Context) (fleet.Store, error)
	opened atomic.Pointer[fleet.Store]
}

func (l *lazyStore) get(ctx context.Context) (fleet.Store, error) {
	if l.opened.Load() == nil {
		s, err := l.open(ctx)
		if err != nil {
			return nil, err
		}
		l.opened.CompareAndSwap(nil, &s)
	}
	return *l.opened.Load(), nil
}

func (l *lazyStore) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	s, err := l.get(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	return s.Load(ctx, names)
}

func (l *lazyStore) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	s, err := l.get(ctx)
	if err != nil {
		return false, err
	}
	return s.Swap(ctx, name, w)
}

func (l *lazyStore) List(ctx context.Context) ([]string, error) {
	s, err := l.get(ctx)
	if err != nil {
		return nil, err
	}
	return s.List(ctx)
}

func (l *lazyStore) Watch(ctx context.Context, changed func(name string)) error {
	s, err := l.get(ctx)
	if err != nil {
		return err
	}
	return s.Watch(ctx, changed)
}
