package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// watchPoll is the least time between two reads by Watch.
const watchPoll = 200 * time.Millisecond

// Watch calls changed with the status of each named breaker, or of all if none is named, and again whenever that
// changes. It reads them five times a second, or less often if they are many, so changes in quick succession may show
// as one. A record that is missing or has expired shows once, with [ErrUnknown] in Err. If the store can list only some
// of its names, Watch goes on with those, and the error shows once, in a status with no name.
//
// Watch returns when ctx ends, or with the error if the store cannot be read. It calls changed on the caller's
// goroutine.
func (a *Admin) Watch(ctx context.Context, changed func(Status), names ...string) error {
	shown := map[string]Status{}
	for {
		began := time.Now()
		statuses, err := a.watched(ctx, names, shown)
		rest := max(watchPoll, 4*time.Since(began)) // so that a large store is busy for a fifth of the time at most
		for _, s := range statuses {
			was, seen := shown[s.Name]
			gone := len(names) == 0 && errors.Is(s.Err, ErrUnknown)
			shown[s.Name] = s
			if gone {
				delete(shown, s.Name)
			}
			if !same(was, s) && (seen || !gone) {
				changed(s)
			}
		}
		if err != nil || !pause(ctx, rest) {
			return cmp.Or(ctx.Err(), err)
		}
	}
}

// watched reads the named records or, if there are none, those that are listed or have been shown.
func (a *Admin) watched(ctx context.Context, names []string, shown map[string]Status) ([]Status, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	if len(names) > 0 {
		return a.statuses(ctx, names)
	}
	names, listErr := a.list(ctx)
	if listErr != nil && len(names) == 0 {
		return nil, listErr
	}
	names = slices.DeleteFunc(slices.AppendSeq(names, maps.Keys(shown)), func(name string) bool { return name == "" })
	statuses, err := a.statuses(ctx, names)
	if listErr != nil && err == nil {
		statuses = slices.Insert(statuses, 0, Status{Err: listErr})
	}
	return statuses, err
}

func same(a, b Status) bool {
	sameErr := fmt.Sprint(a.Err) == fmt.Sprint(b.Err)
	a.Err, a.Left = b.Err, b.Left
	return sameErr && a == b
}
