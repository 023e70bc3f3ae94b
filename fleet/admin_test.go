package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestAdminSetsEveryProcess(t *testing.T) {
	simulate(t, func(w *world) {
		all, ctx := w.startMany(2, slowly), w.Context()
		got := w.did(w.admin.Trip(ctx, name, time.Minute))
		want := fleet.Status{
			Name: name, State: open, Manual: true, By: got.By, Since: time.Now(), RetryAt: time.Now().Add(time.Minute), Left: time.Minute,
		}
		if diff := cmp.Diff(want, got); diff != "" || got.By == "" {
			w.Errorf("status (-want +got):\n%s", diff)
		}
		w.did(w.admin.Trip(ctx, name, time.Second))
		w.expectLeft(time.Minute, all...)
		time.Sleep(time.Minute)
		if got := w.status(); got.State != halfOpen || !got.RetryAt.IsZero() {
			w.Errorf("after the period: %+v", got)
		}

		w.did(w.admin.ForceOpen(ctx, name))
		w.expectForced(open, all...)
		if _, err := w.admin.Trip(ctx, name, time.Minute); !errors.Is(err, fleet.ErrForced) {
			w.Errorf("Trip of a forced breaker = %v", err)
		}
		if got := w.did(w.admin.Create(ctx, name)); !got.Forced {
			w.Errorf("Create lifted a force: %+v", got)
		}
		w.did(w.admin.ForceClosed(ctx, name))
		w.expectForced(closed, all...)
		w.did(w.admin.Reset(ctx, name))
		synctest.Wait()
		all[0].fail(1)
		w.expectLeft(30*time.Second, all...)

		w.did(w.admin.Trip(ctx, name, 1<<63-1))
		time.Sleep(5 * time.Minute)
		w.expect(open, append(all, w.start(slowly))...)
	})
}

func TestAdminErrors(t *testing.T) {
	simulate(t, func(w *world) {
		ctx := w.Context()
		trip := func(ctx context.Context, name string) (fleet.Status, error) {
			return w.admin.Trip(ctx, name, time.Hour)
		}
		for i, fn := range []func(context.Context, string) (fleet.Status, error){
			w.admin.Get, trip, w.admin.ForceOpen, w.admin.ForceClosed, w.admin.Reset,
		} {
			if _, err := fn(ctx, name); !errors.Is(err, fleet.ErrUnknown) || w.raw() != "" {
				w.Errorf("method %d on an unknown name: %v", i, err)
			}
			if _, err := fn(ctx, ""); err == nil {
				w.Errorf("method %d took an empty name", i)
			}
		}

		w.put("damaged")
		if _, err := w.admin.Get(ctx, name); !errors.Is(err, fleet.ErrDamaged) {
			w.Errorf("Get = %v", err)
		}
		w.did(w.admin.Reset(ctx, name))
		if _, err := w.admin.Trip(ctx, name, 0); err == nil {
			w.Error("Trip for no time returned nil")
		}

		remote := fleet.NewAdmin(&wire{Store: w.store, w: w})
		w.readOnly.Store(true)
		_, writeErr := remote.ForceOpen(ctx, name)
		w.down.Store(true)
		_, listErr := remote.List(ctx)
		for _, err := range []error{writeErr, listErr, remote.Watch(ctx, func(fleet.Status) {})} {
			if !errors.Is(err, errStore) {
				w.Errorf("got %v, want the store's error", err)
			}
		}
	})
}

func TestAdminLists(t *testing.T) {
	simulate(t, func(w *world) {
		for i := range 1200 {
			w.did(w.admin.Create(w.Context(), strconv.Itoa(2199-i)))
		}
		w.put("damaged")
		all, err := fleet.NewAdmin(&wire{Store: w.store, w: w}).List(w.Context())
		if err != nil || len(all) != 1201 || all[0].Name != "1000" || !errors.Is(all[1200].Err, fleet.ErrDamaged) {
			w.Errorf("listed %d, %v", len(all), err)
		}
	})
}

func TestAdminWatches(t *testing.T) {
	all := []string{"other closed", "payments closed", "payments open", "payments half-open", "other unknown", "payments unknown"}
	one := []string{"payments unknown", "payments closed", "payments open", "payments half-open", "payments unknown"}
	for _, c := range []struct{ names, want []string }{{nil, all}, {[]string{name}, one}} {
		simulate(t, func(w *world) {
			ctx, cancel := context.WithCancel(w.Context())
			w.did(w.admin.Create(ctx, "other"))
			var got []string
			ended := make(chan error)
			go func() {
				ended <- w.admin.Watch(ctx, func(s fleet.Status) {
					if errors.Is(s.Err, fleet.ErrUnknown) {
						got = append(got, s.Name+" unknown")
					} else {
						got = append(got, fmt.Sprint(s.Name, " ", s.State))
					}
				}, c.names...)
			}()
			time.Sleep(100 * ms)
			w.did(w.admin.Create(ctx, name))
			time.Sleep(200 * ms)
			w.did(w.admin.Trip(ctx, name, 5*time.Second))
			time.Sleep(10 * time.Second)
			w.store.Flush()
			time.Sleep(10 * time.Second)
			cancel()
			if err := <-ended; !errors.Is(err, context.Canceled) {
				w.Errorf("Watch = %v", err)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				w.Errorf("watching %q (-want +got):\n%s", c.names, diff)
			}
		})
	}
}

func TestAdminNotes(t *testing.T) {
	simulate(t, func(w *world) {
		p, ctx := w.start(slowly), w.Context()
		longest := strings.Repeat("\x01", fleet.MaxNoteSize) // six bytes each in JSON
		w.did(w.admin.WithNote(longest).ForceOpen(ctx, name))
		w.expectForced(open, p)
		w.store.Flush()
		time.Sleep(2 * time.Second)
		for _, bad := range []string{longest + "x", "\xff"} {
			if _, err := w.admin.WithNote(bad).Reset(ctx, name); err == nil || !strings.Contains(err.Error(), "the note") {
				w.Errorf("Reset with the note %.10q = %v", bad, err)
			}
		}
		if got := w.status(); got.Note != longest || !got.Forced {
			w.Errorf("after a flush and two bad notes: %+v", got)
		}
		if got := w.did(w.admin.Reset(ctx, name)); got.Note != "" {
			w.Errorf("the note outlived its command: %q", got.Note)
		}
	})
}

// A halfListed store has names that it cannot list.
type halfListed struct{ fleet.Store }

func (s halfListed) List(ctx context.Context) ([]string, error) {
	names, _ := s.Store.List(ctx)
	return names, errStore
}

func TestAdminKeepsTheNamesOfAPartialList(t *testing.T) {
	simulate(t, func(w *world) {
		admin := fleet.NewAdmin(halfListed{w.store})
		w.did(admin.Create(w.Context(), name))
		if all, err := admin.List(w.Context()); len(all) != 1 || all[0].Name != name || !errors.Is(err, errStore) {
			w.Errorf("List = %+v, %v", all, err)
		}

		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Second)
		defer cancel()
		var got []fleet.Status
		err := admin.Watch(ctx, func(s fleet.Status) { got = append(got, s) })
		if len(got) != 2 || got[0].Name != "" || !errors.Is(got[0].Err, errStore) || got[1].Name != name || ctx.Err() == nil {
			w.Errorf("Watch showed %+v and returned %v", got, err)
		}
	})
}

func TestWatchDoesNotTakeAnUnlistedRecordForMissing(t *testing.T) {
	simulate(t, func(w *world) {
		w.forceOpen(name)
		time.AfterFunc(time.Second, w.store.LoseList)
		ctx, cancel := context.WithTimeout(w.Context(), 5*time.Second)
		defer cancel()
		_ = w.admin.Watch(ctx, func(s fleet.Status) {
			if errors.Is(s.Err, fleet.ErrUnknown) {
				w.Errorf("a forced breaker is shown with %v", s.Err)
			}
		})
	})
}
