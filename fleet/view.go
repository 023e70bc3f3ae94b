package fleet

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"
)

// A clock is one moment as the store and this process tell it. Only differences cross between the two, so hosts'
// clocks need not agree.
type clock struct{ store, local time.Time }

func (c clock) toStore(t time.Time) time.Time { return c.store.Add(t.Sub(c.local)) }
func (c clock) toLocal(t time.Time) time.Time { return c.local.Add(t.Sub(c.store)) }

// advanced returns the present moment.
func (c clock) advanced() clock {
	now := time.Now()
	return clock{store: c.toStore(now), local: now}
}

// A view is one name in the store, as it was last read or written.
type view struct {
	name string
	Entry
	clock
}

// errConflict means that a view was out of date, and must be loaded again.
var errConflict = errors.New("the record keeps changing")

// errWriting marks the error of a write.
var errWriting = errors.New("writing")

func isConflict(err error) bool { return errors.Is(err, errConflict) }

func load(ctx context.Context, store Store, names ...string) ([]view, error) {
	entries, now, err := store.Load(ctx, names)
	if err == nil && len(entries) != len(names) {
		err = fmt.Errorf("the store returned %d entries for %d names", len(entries), len(names))
	}
	if err != nil {
		return nil, fmt.Errorf("fleet: loading: %w", err)
	}
	c := clock{store: now.UTC(), local: time.Now()}
	views := make([]view, len(names))
	for i, name := range names {
		views[i] = view{name: name, Entry: entries[i], clock: c}
	}
	return views, nil
}

// A writer is one process's right to change records.
type writer struct {
	store     Store
	id        string
	retention time.Duration
}

// newWriter names the process for operators. The random part tells apart containers that share the rest.
func newWriter(store Store, retention time.Duration) writer {
	host, _ := os.Hostname() // it is only a label
	id := fmt.Sprintf("%.40s:%d:%.8s", strings.ToValidUTF8(host, "?"), os.Getpid(), rand.Text())
	return writer{store: store, id: id, retention: retention}
}

// write replaces what v shows with r, and makes v show that. A hint that fails is returned apart.
func (w writer) write(ctx context.Context, v *view, r *record, hint bool) (hintErr, err error) {
	r.Updated, r.Writer = v.store, w.id
	data, err := json.Marshal(r)
	if err != nil {
		return nil, about(v.name, err)
	}
	swapped, err := w.store.Swap(ctx, v.name, Write{Old: v.Data, New: data, TTL: r.ttl(v.store, w.retention), Hint: hint})
	if swapped {
		v.Data = data
		return err, nil
	}
	if err == nil {
		err = errConflict
	}
	return nil, about(v.name, fmt.Errorf("%w: %w", errWriting, err))
}

// about quotes and shortens the name, which may be anyone's text.
func about(name string, err error) error { return fmt.Errorf("fleet: breaker %.200q: %w", name, err) }

func checkName(name string) error {
	if name == "" {
		return errors.New("fleet: a breaker is shared by name, and this one has none")
	}
	if len(name) > MaxNameSize {
		return about(name, fmt.Errorf("its name has %d bytes, and the limit is %d", len(name), MaxNameSize))
	}
	return nil
}
