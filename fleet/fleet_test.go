package fleet_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
)

func TestEveryDecisionSpreadsOnce(t *testing.T) {
	simulate(t, func(w *world) {
		all := w.startMany(3, slowly)
		a, b, c := all[0], all[1], all[2]

		a.fail(1)
		w.expectLeft(30*time.Second, all...)
		b.Trip(time.Hour)
		w.expectLeft(time.Hour, all...)
		a.Trip(time.Minute)
		w.expectLeft(time.Hour, all...)
		a.Reset()
		w.expect(closed, all...)
		b.ForceOpen()
		w.expectForced(open, all...)
		a.ForceClosed()
		w.expectForced(closed, all...)
		b.fail(10)
		w.expect(closed, all...)
		b.Reset()
		synctest.Wait()
		a.Reset()

		time.Sleep(time.Minute)
		if got := c.Snapshot(); got.Generation.Number != 7 || got.Forced {
			w.Errorf("after six moves: %+v", got)
		}
		for _, g := range append(c.History()[1:], c.Snapshot().Generation) {
			if g.Reason != circuitbreaker.ReasonRemote {
				w.Errorf("generation %d has reason %q", g.Number, g.Reason)
			}
		}
		if got := w.swaps.Load(); got != 9 {
			w.Errorf("%d writes, want one to list the breaker and one for each of 8 decisions", got)
		}
	})
}

func TestLateProcessTakesUpTheTimeLeft(t *testing.T) {
	for _, skew := range []time.Duration{0, time.Hour, -time.Hour} {
		simulate(t, func(w *world) {
			w.store.Skew(skew)
			a := w.start(slowly)
			a.fail(1)
			time.Sleep(20 * time.Second)
			before := w.raw()

			b := w.start(slowly)
			if b.call(nil) {
				w.Fatal("a call ran straight after Share")
			}
			w.expectLeft(10*time.Second, a, b)
			if after := w.raw(); after != before {
				w.Errorf("joining changed the record from %s to %s", before, after)
			}

			w.traffic(a, 10*ms, healthy)
			w.traffic(b, 10*ms, healthy)
			time.Sleep(10*time.Second - ms)
			w.expect(open, a, b)
			time.Sleep(30 * ms)
			w.expect(closed, a, b)
		})
	}
}

func TestStateFromBeforeShare(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.start(slowly)
		join := func(prepare func(*circuitbreaker.CircuitBreaker)) *process {
			p := w.connect(fleet.Options{})
			p.CircuitBreaker = circuitbreaker.MustNew(settings{Name: name})
			prepare(p.CircuitBreaker)
			w.must(p.fleet.Share(w.Context(), p.CircuitBreaker))
			time.Sleep(ms)
			return p
		}
		w.expectLeft(time.Hour, a, join(func(cb *circuitbreaker.CircuitBreaker) { cb.Trip(time.Hour) }))
		w.expectForced(open, a, join((*circuitbreaker.CircuitBreaker).ForceOpen))
		w.expectForced(open, a, join((*circuitbreaker.CircuitBreaker).Reset))
	})
}

func TestNothingIsHeldAcrossACall(t *testing.T) {
	simulate(t, func(w *world) {
		var started, calls sync.WaitGroup
		started.Add(2)
		for _, p := range w.startMany(2, settings{}) {
			calls.Go(func() {
				if err := p.Run(w.Context(), func(context.Context) error { started.Done(); started.Wait(); return nil }); err != nil {
					w.Error(err)
				}
			})
		}
		calls.Wait()
	})
}

func TestBlockedSubscriberStallsNoSharing(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.connect(fleet.Options{})
		var breakers []*circuitbreaker.CircuitBreaker
		for _, name := range strings.Split("abcdefghijklmnop", "") {
			cb := circuitbreaker.MustNew(settings{Name: name})
			cb.OnTransition(func(circuitbreaker.Transition) { <-w.Context().Done() })
			w.must(p.fleet.Share(w.Context(), cb))
			breakers = append(breakers, cb)
		}
		for _, set := range []func(context.Context, string) (fleet.Status, error){w.admin.ForceOpen, w.admin.Reset} {
			for _, cb := range breakers {
				want := w.did(set(w.Context(), cb.Name()))
				if synctest.Wait(); cb.State() != want.State {
					w.Fatalf("%s is %v, want %v", cb.Name(), cb.State(), want.State)
				}
			}
		}
	})
}

func TestDryRunFollowsAndPublishesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		dry := w.start(settings{DryRun: true})
		dry.fail(3)
		time.Sleep(time.Minute)
		dry.fail(3)
		w.expect(open, dry)
		dry.ForceOpen()
		dry.Reset()
		w.must(dry.fleet.Sync(w.Context()))

		time.Sleep(ms)
		w.did(w.admin.Create(w.Context(), name))
		w.did(w.admin.Trip(w.Context(), name, time.Minute))
		w.expectLeft(time.Minute, dry)
		w.store.Flush()
		time.Sleep(2 * time.Minute)
		dry.call(nil)
		w.expect(closed, dry)
		w.must(dry.fleet.Close())
		if n := w.swaps.Load(); n != 0 {
			w.Errorf("a dry run wrote %d times", n)
		}
	})
}

func TestErrorTextIsNotStored(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		if raw := w.raw(); !strings.Contains(raw, "trip") || strings.Contains(raw, "hunter2") {
			w.Errorf("the record is %s", raw)
		}
	})
}

func TestRetention(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.connect(fleet.Options{PollInterval: time.Minute})
		w.must(p.fleet.Share(w.Context(), circuitbreaker.MustNew(settings{Name: name})))
		for range 72 {
			time.Sleep(time.Hour)
			w.status()
		}
		if n := w.swaps.Load(); n > 7 {
			w.Errorf("%d writes to stay listed for three days", n)
		}
		w.must(p.fleet.Close())

		w.did(w.admin.Trip(w.Context(), name, 48*time.Hour))
		time.Sleep(71 * time.Hour)
		w.status()
		time.Sleep(2 * time.Hour)
		if raw := w.raw(); raw != "" {
			w.Errorf("an idle record is still there: %s", raw)
		}

		w.did(w.admin.Create(w.Context(), name))
		w.did(w.admin.ForceClosed(w.Context(), name))
		time.Sleep(10_000 * time.Hour)
		w.expectForced(closed, w.start(slowly))
	})
}

func TestCloseWritesWhatIsPendingAndLetsGo(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		a.wire.cut.Store(true)
		a.Trip(time.Minute)
		w.expect(closed, b)
		a.wire.cut.Store(false)
		w.must(a.fleet.Close())
		w.must(a.fleet.Close())
		w.expectLeft(time.Minute, b)

		b.ForceOpen()
		time.Sleep(time.Minute)
		if !a.call(nil) {
			w.Error("a breaker is still shared after Close")
		}
		if a.fleet.Sync(w.Context()) == nil {
			w.Error("Sync after Close returned nil")
		}
		w.must(w.connect(fleet.Options{}).fleet.Share(w.Context(), a.CircuitBreaker))
		w.expectForced(open, a)
	})
}

func TestMisuse(t *testing.T) {
	simulate(t, func(w *world) {
		p, ctx := w.start(slowly), w.Context()
		named := func(name string) *circuitbreaker.CircuitBreaker { return circuitbreaker.MustNew(settings{Name: name}) }
		other, ended := w.connect(fleet.Options{}).fleet, w.connect(fleet.Options{}).fleet
		w.must(ended.Close())
		bad, storeless := fleet.New(w.store, fleet.Options{PollInterval: -1, StreakExpiry: -2, Retention: -3}), fleet.New(nil, fleet.Options{})
		defer bad.Close()
		defer storeless.Close()
		group, _ := circuitbreaker.NewGroup(settings{}, 0)
		w.must(other.ShareGroup(ctx, group))

		for want, err := range map[string]error{
			"breaker is nil":          other.Share(ctx, nil),
			"group is nil":            other.ShareGroup(ctx, nil),
			"and this has 0":          other.Share(ctx, named("")),
			"1 to 4096 bytes":         other.Share(ctx, named(strings.Repeat("x", 4097))),
			"it is shared already":    other.Share(ctx, p.CircuitBreaker),
			"group is shared already": p.fleet.ShareGroup(ctx, group),
			"breaker of that name":    p.fleet.Share(ctx, named(name)),
			"closed":                  ended.Share(ctx, named("x")),
			"store is nil":            storeless.Share(ctx, named("x")),
			"PollInterval is -1ns":    bad.Share(ctx, named("x")),
			"StreakExpiry is -2ns":    bad.Share(ctx, named("x")),
			"Retention is -3ns":       bad.ShareGroup(ctx, group),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				w.Errorf("got %v, want an error with %q", err, want)
			}
		}
		w.did(w.admin.ForceOpen(ctx, name))
		w.expectForced(open, p)
	})
}

func TestOnErrorMayBlockPanicOrClose(t *testing.T) {
	simulate(t, func(w *world) {
		var f *fleet.Fleet
		for _, onError := range []func(error){
			func(error) { <-w.Context().Done() },
			func(error) { panic("in OnError") },
			func(error) { f.Close() },
		} {
			w.put("damaged")
			f = fleet.New(w.store, fleet.Options{OnError: onError})
			w.must(f.Share(w.Context(), circuitbreaker.MustNew(settings{Name: name})))
			w.status()
			w.must(f.Close())
		}
	})
}

func TestSharedCallAllocatesNothing(t *testing.T) {
	f := fleet.New(new(memstore.Store), fleet.Options{PollInterval: time.Hour})
	defer f.Close()
	cb := circuitbreaker.MustNew(settings{Name: name})
	if err := errors.Join(f.Share(t.Context(), cb), f.Sync(t.Context())); err != nil {
		t.Fatal(err)
	}
	ctx := context.Background()
	if n := testing.AllocsPerRun(1000, func() { _ = cb.Run(ctx, func(context.Context) error { return nil }) }); n != 0 {
		t.Errorf("%v allocations a call", n)
	}
}
