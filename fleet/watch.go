package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// watchPoll is how often Watch reads every record, for the changes that come with no hint.
const watchPoll = time.Second

// Watch calls changed with the status of each named breaker, or of all if none is named, and again whenever that
// changes. Changes in quick succession may show as one. A record that is missing or has expired shows once, with
// [ErrUnknown] in Err. If the store can list only some of its names, Watch goes on with those, and the error shows once,
// in a status with no name.
//
// Watch returns when ctx ends, or with the error if the store cannot be read. It calls changed on the caller's
// goroutine.
func (a *Admin) Watch(ctx context.Context, changed func(Status), names ...string) error {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	var listening sync.WaitGroup
	defer listening.Wait()
	defer cancel()
	hints := make(chan string, MaxLoad)
	listening.Go(func() { a.listen(ctx, names, hints) })

	w := watcher{admin: a, names: names, changed: changed, shown: map[string]Status{}}
	poll := time.NewTicker(watchPoll)
	defer poll.Stop()
	for err := w.refresh(ctx, nil); ; {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			return err
		}
		select {
		case name := <-hints:
			err = w.refresh(ctx, []string{name})
		case <-poll.C:
			err = w.refresh(ctx, nil)
		case <-ctx.Done():
		}
	}
}

// listen drops the hints that it has no room for, and ignores their faults: the next poll makes up for both.
func (a *Admin) listen(ctx context.Context, names []string, hints chan<- string) {
	for again := true; again; again = pause(ctx, storeTimeout) {
		_ = a.store.Watch(ctx, func(name string) {
			if checkName(name) == nil && (len(names) == 0 || slices.Contains(names, name)) {
				select {
				case hints <- name:
				default:
				}
			}
		})
	}
}

type watcher struct {
	admin   *Admin
	names   []string // none for all
	changed func(Status)
	shown   map[string]Status
	partial bool // the last list came with an error
}

// refresh shows what has changed among names, or among all that are watched.
func (w *watcher) refresh(ctx context.Context, names []string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if len(names) == 0 {
		names = slices.Clone(w.names)
	}
	if len(names) == 0 {
		if names, err = list(ctx, w.admin.store); err != nil && (len(names) == 0 || ctx.Err() != nil) {
			return err
		}
		if err != nil && !w.partial {
			w.changed(Status{Err: err})
		}
		w.partial = err != nil
		names = slices.AppendSeq(names, maps.Keys(w.shown))
	}
	statuses, err := w.admin.statuses(ctx, names)
	for _, s := range statuses {
		was, shown := w.shown[s.Name]
		w.shown[s.Name] = s
		forget := len(w.names) == 0 && errors.Is(s.Err, ErrUnknown)
		if forget {
			delete(w.shown, s.Name)
		}
		if shown && !same(was, s) || !shown && !forget {
			w.changed(s)
		}
	}
	return err
}

func same(a, b Status) bool {
	sameErr := fmt.Sprint(a.Err) == fmt.Sprint(b.Err)
	a.Err, a.Left = b.Err, b.Left
	return sameErr && a == b
}
