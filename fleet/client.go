package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// A client reads and writes a store's records in one process's name.
type client struct {
	store  Store
	id     string
	poster *poster
}

// newClient names the process for operators. The random part tells apart containers that share the rest.
func newClient(store Store) client {
	host, _ := os.Hostname() // it is only a label
	return client{
		store:  store,
		id:     fmt.Sprintf("%.40s:%d:%.8s", strings.ToValidUTF8(host, "?"), os.Getpid(), rand.Text()),
		poster: &poster{turn: make(chan struct{}, 1)},
	}
}

// A view is one name in the store, as it was last read or written.
type view struct {
	name   string
	data   []byte
	record record // blank if there is no data, or with err
	err    error  // why the record cannot be read
	clock
}

// A clock is one moment as the store and this process tell it. Only differences cross between the two, so hosts'
// clocks need not agree.
type clock struct {
	store, local time.Time
	sent         time.Time     // when the store was asked
	lag          time.Duration // how long the store took to answer: its clock may be that much further on
}

func (c clock) toStore(t time.Time) time.Time { return c.store.Add(t.Sub(c.local)) }
func (c clock) toLocal(t time.Time) time.Time { return c.local.Add(t.Sub(c.store)) }

// advanced returns the present moment.
func (c clock) advanced() clock {
	now := time.Now()
	c.store, c.local = c.toStore(now), now
	return c
}

// load reads up to MaxLoad names.
func (c client) load(ctx context.Context, names ...string) ([]view, error) {
	sent := time.Now()
	entries, now, err := c.store.Load(ctx, names)
	if err == nil && len(entries) != len(names) {
		err = fmt.Errorf("the store returned %d entries for %d names", len(entries), len(names))
	}
	if err != nil {
		return nil, during("loading", err)
	}
	at := clock{store: now.UTC(), local: time.Now(), sent: sent, lag: time.Since(sent)}
	views := make([]view, len(names))
	for i, e := range entries {
		r, err := decode(e.Data)
		views[i] = view{name: names[i], data: e.Data, record: r, clock: at}
		views[i].err = about(names[i], cmp.Or(e.Err, err))
	}
	return views, nil
}

// list returns the names of the stored breakers, with [Store.List]'s error.
func (c client) list(ctx context.Context) ([]string, error) {
	names, err := c.store.List(ctx)
	return slices.DeleteFunc(names, func(name string) bool { return name == BulletinName }), during("listing", err)
}

// writable reports whether the record may be replaced. A damaged one may, but not one that is newer or out of reach.
func (v view) writable() bool { return v.err == nil || errors.Is(v.err, ErrDamaged) }

// write replaces what v shows with r, and makes v show that. Its results are those of [Store.Swap].
func (c client) write(ctx context.Context, v *view, r record, keep time.Duration, hint bool) (swapped bool, err error) {
	r.Updated, r.Writer = v.store, c.id
	data, err := json.Marshal(r)
	if err == nil {
		swapped, err = c.store.Swap(ctx, v.name, Write{Old: v.data, New: data, TTL: r.ttl(v.store, keep), Hint: hint})
	}
	if swapped {
		v.data, v.record, v.err = data, r, nil
	}
	return swapped, about(v.name, err)
}

// during says what was being done when err came, unless that is nil.
func during(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("fleet: %s: %w", what, err)
}

// about adds a name to err, unless that is nil. It quotes and shortens the name, which may be anyone's text.
func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return during(fmt.Sprintf("breaker %.200q", name), err)
}

func checkName(name string) error {
	if name == "" || len(name) > MaxNameSize {
		return about(name, fmt.Errorf("it is shared by a name of 1 to %d bytes, and this has %d", MaxNameSize, len(name)))
	}
	if name == BulletinName {
		return about(name, errors.New("that name is the fleet's own"))
	}
	return nil
}
