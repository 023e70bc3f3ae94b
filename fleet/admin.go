package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/circuitbreaker/circuitbreaker"
)

var (
	// ErrUnknown is found by errors.Is in the error about a name that has no record.
	ErrUnknown = errors.New("the store has no breaker of that name")
	// ErrForced is found by errors.Is in the error of [Admin.Trip] on a forced breaker.
	ErrForced = errors.New("it is forced, and must be reset first")
)

// MaxNoteSize is the longest note that a command can carry, in bytes.
const MaxNoteSize = 256

// A Status is a stored breaker at one moment. Its times are on the store's clock.
type Status struct {
	Name string
	// Err is set if the record cannot be read. The fields below are then zero.
	Err error

	State  circuitbreaker.State // half-open once the open period is over
	Forced bool
	Manual bool      // it was set by Trip, a force or Reset, and not by calls
	Since  time.Time // of the last trip, recovery, force or reset; zero if there has been none
	By     string    // the process that did it, as host:pid:random
	Note   string    // given with that command by [Admin.WithNote]. It is anyone's text: escape it for display

	RetryAt time.Time     // the end of the open period; zero if none is running
	Left    time.Duration // until RetryAt
	Prober  string        // the process whose probe is in flight, if any

	Failures    uint64 // in a row, across processes; 0 once their StreakExpiry has passed
	LastFailure time.Time
}

// An Admin reads and sets stored breakers, for an operator's tool. Unlike a [Fleet], it waits for the store, for as
// long as its context allows, and returns its faults. It has no goroutine and is safe for concurrent use.
//
// The methods that set a breaker return its new status. They replace a damaged record, and fail with [ErrUnknown]
// or [ErrNewerFormat].
type Admin struct {
	client
	note string
}

// NewAdmin returns an Admin for store.
func NewAdmin(store Store) *Admin { return &Admin{client: newClient(store)} }

// WithNote returns an Admin whose Trip, ForceOpen, ForceClosed and Reset store note, to tell others why. It shows in
// [Status.Note] until the next decision. Those methods fail if note is not UTF-8 or is longer than [MaxNoteSize].
func (a *Admin) WithNote(note string) *Admin { return &Admin{client: a.client, note: note} }

// Get returns name's status, or an error such as [ErrUnknown], [ErrDamaged] or [ErrNewerFormat].
func (a *Admin) Get(ctx context.Context, name string) (Status, error) {
	statuses, err := a.statuses(ctx, []string{name})
	if err != nil {
		return Status{}, err
	}
	return statuses[0], statuses[0].Err
}

// List returns every stored breaker, sorted by name. If the store can list only some, it returns those with the error.
func (a *Admin) List(ctx context.Context) ([]Status, error) {
	names, listErr := a.list(ctx)
	statuses, err := a.statuses(ctx, names)
	return slices.DeleteFunc(statuses, func(s Status) bool { return errors.Is(s.Err, ErrUnknown) }), cmp.Or(err, listErr)
}

// Create stores a closed breaker under name unless there is one, so that it can be set before any process has
// listed it.
func (a *Admin) Create(ctx context.Context, name string) (Status, error) {
	return a.update(ctx, name, func(r record, _ view) (record, error) { return r, nil })
}

// Trip opens the breaker for d, after which it recovers as usual. It never shortens an open period, and fails with
// [ErrForced] on a forced breaker.
func (a *Admin) Trip(ctx context.Context, name string, d time.Duration) (Status, error) {
	if d <= 0 {
		return Status{}, about(name, fmt.Errorf("the duration of a trip is %v: it must be positive", d))
	}
	return a.command(ctx, name, tripped, d)
}

// ForceOpen makes every process refuse every call, until Reset or ForceClosed.
func (a *Admin) ForceOpen(ctx context.Context, name string) (Status, error) {
	return a.command(ctx, name, forcedOpen, 0)
}

// ForceClosed keeps every process from tripping, until Reset or ForceOpen.
func (a *Admin) ForceClosed(ctx context.Context, name string) (Status, error) {
	return a.command(ctx, name, forcedClosed, 0)
}

// Reset closes the breaker, lifts any force, and forgets the outage and the streak of failures.
func (a *Admin) Reset(ctx context.Context, name string) (Status, error) {
	return a.command(ctx, name, reset, 0)
}

func (a *Admin) command(ctx context.Context, name string, d decision, period time.Duration) (Status, error) {
	if len(a.note) > MaxNoteSize || !utf8.ValidString(a.note) {
		err := fmt.Errorf("the note must be valid UTF-8 of at most %d bytes, and it has %d", MaxNoteSize, len(a.note))
		return Status{}, about(name, err)
	}
	began := time.Now()
	status, err := a.update(ctx, name, func(r record, v view) (record, error) {
		if len(v.data) == 0 {
			return r, ErrUnknown
		}
		if d == tripped && r.forced() {
			return r, ErrForced
		}
		next := r.command(d, a.id, v.store, max(period, r.left(v.store)-r.bindsFor(v.store)))
		next = r.merge(next, v.store)
		next.Note = cmp.Or(a.note, next.Note) // a longer Trip stands, but for this reason
		return next, nil
	})
	if err == nil {
		a.poster.add(name)
		a.post(ctx, postLimit(began))
	}
	return status, err
}

// update stores what change makes of name's record, and starts again if another write comes first.
func (a *Admin) update(ctx context.Context, name string, change func(record, view) (record, error)) (Status, error) {
	if err := checkName(name); err != nil {
		return Status{}, err
	}
	for {
		views, err := a.load(ctx, name)
		if err != nil {
			return Status{}, err
		}
		v := views[0]
		if !v.writable() {
			return Status{}, v.err
		}
		was := v.record.rebase(v.clock)
		r, err := change(was, v)
		if err != nil {
			return Status{}, about(name, err)
		}
		if r == was && r != blank {
			return v.status(), nil
		}
		// If only the hint fails, the processes' polls find the change.
		swapped, err := a.write(ctx, &v, r.retainedFor(was.retention()), was.retention(), true)
		if swapped {
			return v.status(), nil
		}
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return Status{}, err
		}
	}
}

func (a *Admin) statuses(ctx context.Context, names []string) (statuses []Status, err error) {
	for _, name := range names {
		if err := checkName(name); err != nil {
			return nil, err
		}
	}
	for chunk := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(names))), MaxLoad) {
		views, err := a.load(ctx, chunk...)
		if err != nil {
			return nil, err
		}
		for _, v := range views {
			statuses = append(statuses, v.status())
		}
	}
	return statuses, nil
}

func (v view) status() Status {
	r, err := v.record, v.err
	if err == nil && len(v.data) == 0 {
		err = about(v.name, ErrUnknown)
	}
	if err != nil {
		return Status{Name: v.name, Err: err}
	}
	expiry := cmp.Or(time.Duration(r.Streak.ExpiryMS)*time.Millisecond, defaultStreakExpiry)
	s := Status{
		Name: v.name, Forced: r.forced(), Manual: r.Manual, Since: r.Since, By: r.By, Note: r.Note, Left: r.left(v.store),
		Failures: r.failures(v.store, expiry), LastFailure: r.Streak.Last,
	}
	switch {
	case s.Left > 0:
		s.State, s.RetryAt = circuitbreaker.StateOpen, r.Until
	case r.Decision == forcedOpen:
		s.State = circuitbreaker.StateOpen
	case r.Decision == tripped:
		s.State = circuitbreaker.StateHalfOpen
	}
	if r.Lease.left(v.store) > 0 {
		s.Prober = r.Lease.Holder
	}
	return s
}
