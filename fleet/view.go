package fleet

import (
	"cmp"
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
type clock struct {
	store, local time.Time
	lag          time.Duration // how long the store took to answer: its clock may be that much further on
}

func (c clock) toStore(t time.Time) time.Time { return c.store.Add(t.Sub(c.local)) }
func (c clock) toLocal(t time.Time) time.Time { return c.local.Add(t.Sub(c.store)) }

// advanced returns the present moment.
func (c clock) advanced() clock {
	now := time.Now()
	return clock{store: c.toStore(now), local: now, lag: c.lag}
}

// A view is one name in the store, as it was last read or written.
type view struct {
	name string
	Entry
	clock
}

// record returns blank for no data, and with any error.
func (v view) record() (record, error) {
	r, err := decode(v.Data)
	if err = cmp.Or(v.Err, err); err != nil {
		return blank, about(v.name, err)
	}
	return r, nil
}

func load(ctx context.Context, store Store, names ...string) ([]view, error) {
	sent := time.Now()
	entries, now, err := store.Load(ctx, names)
	if err == nil && len(entries) != len(names) {
		err = fmt.Errorf("the store returned %d entries for %d names", len(entries), len(names))
	}
	if err != nil {
		return nil, fmt.Errorf("fleet: loading: %w", err)
	}
	c := clock{store: now.UTC(), local: time.Now(), lag: time.Since(sent)}
	views := make([]view, len(names))
	for i, name := range names {
		views[i] = view{name: name, Entry: entries[i], clock: c}
	}
	return views, nil
}

func list(ctx context.Context, store Store) ([]string, error) {
	names, err := store.List(ctx)
	if err != nil {
		err = fmt.Errorf("fleet: listing: %w", err)
	}
	return names, err
}

// A writer changes records in one process's name.
type writer struct {
	store Store
	id    string
}

// newWriter names the process for operators. The random part tells apart containers that share the rest.
func newWriter(store Store) writer {
	host, _ := os.Hostname() // it is only a label
	return writer{store: store, id: fmt.Sprintf("%.40s:%d:%.8s", strings.ToValidUTF8(host, "?"), os.Getpid(), rand.Text())}
}

// write replaces what v shows with r, and makes v show that. Its results are those of [Store.Swap].
func (w writer) write(ctx context.Context, v *view, r record, retention time.Duration, hint bool) (swapped bool, err error) {
	r.Updated, r.Writer = v.store, w.id
	data, err := json.Marshal(r)
	if err == nil {
		swapped, err = w.store.Swap(ctx, v.name, Write{Old: v.Data, New: data, TTL: r.ttl(v.store, retention), Hint: hint})
	}
	if swapped {
		v.Data = data
	} else if err != nil {
		err = about(v.name, fmt.Errorf("writing: %w", err))
	}
	return swapped, err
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
