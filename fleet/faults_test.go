package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestBreakersWorkAloneWhileTheStoreFails(t *testing.T) {
	for kind, fault := range map[string]func(*world) *atomic.Bool{
		"down":      func(w *world) *atomic.Bool { return &w.down },
		"frozen":    func(w *world) *atomic.Bool { return &w.frozen },
		"read-only": func(w *world) *atomic.Bool { return &w.readOnly },
	} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, func(w *world) {
				a, b := w.start(slowly), w.start(slowly)
				for outages := 1; outages <= 2; outages++ {
					a.Trip(time.Second)
					synctest.Wait()
					fault(w).Store(true)
					time.Sleep(4 * time.Second)
					if !a.call(nil) || !b.call(nil) {
						w.Fatal("a probe was refused")
					}
					w.expect(closed, a, b)

					a.fail(1)
					time.Sleep(35 * time.Second)
					a.fail(1)
					w.expectLeft(30*time.Second, a)
					w.expect(closed, b)
					w.expectFaults(a, outages, nil)

					fault(w).Store(false)
					time.Sleep(3 * time.Second)
					w.expectLeft(27*time.Second, a, w.start(slowly))
					b.Reset()
					w.expect(closed, a, b)
				}
			})
		})
	}
}

func TestWaitsAreBounded(t *testing.T) {
	simulate(t, func(w *world) {
		w.frozen.Store(true)
		p := w.connect(fleet.Options{})
		takes := func(want time.Duration, fn func()) {
			w.Helper()
			start := time.Now()
			if fn(); time.Since(start) != want {
				w.Errorf("it took %v, want %v", time.Since(start), want)
			}
		}
		share := func(ctx context.Context, name string) func() {
			return func() { w.must(p.fleet.Share(ctx, circuitbreaker.MustNew(settings{Name: name}))) }
		}
		brief, cancel := context.WithTimeout(w.Context(), 10*ms)
		defer cancel()
		takes(10*ms, share(brief, "a"))
		takes(time.Second, share(w.Context(), "b"))
		takes(0, share(w.Context(), "c"))
		w.expectFaults(p, 1, context.DeadlineExceeded)

		start := time.Now()
		if err := p.fleet.Close(); err == nil || time.Since(start) > 3*time.Second {
			w.Errorf("Close returned %v after %v", err, time.Since(start))
		}
		if p.fleet.Close() == nil {
			w.Error("a second Close hid the failure")
		}
	})
}

func TestStoreDownFromTheStartIsOneFault(t *testing.T) {
	simulate(t, func(w *world) {
		w.down.Store(true)
		p := w.start(slowly)
		time.Sleep(time.Minute)
		if err := p.fleet.Sync(w.Context()); !errors.Is(err, errStore) {
			w.Errorf("Sync = %v", err)
		}
		w.down.Store(false)
		time.Sleep(10 * time.Second)
		w.did(w.admin.ForceOpen(w.Context(), name))
		w.expectForced(open, p)
		w.expectFaults(p, 1, errStore)
	})
}

func TestPollingMakesUpForHints(t *testing.T) {
	simulate(t, func(w *world) {
		w.deaf.Store(true)
		a, b := w.start(slowly), w.start(slowly)
		a.fail(1)
		time.Sleep(time.Second)
		w.expectLeft(29*time.Second, b)
		time.Sleep(time.Minute)
		w.expectFaults(b, 1, errStore)
	})
}

func TestWhatTheStoreLosesIsPutBack(t *testing.T) {
	simulate(t, func(w *world) {
		a := w.start(slowly)
		a.Trip(time.Hour)
		synctest.Wait()
		w.store.Flush()
		time.Sleep(time.Second)
		w.expectLeft(time.Hour-time.Second, a, w.start(slowly))

		a.ForceOpen()
		synctest.Wait()
		backToForced := w.store.Backup()
		w.store.Flush()
		b := w.start(slowly) // knows nothing of the force, and decides otherwise
		b.fail(1)
		time.Sleep(time.Second)
		w.expectForced(open, a, b)

		b.Reset()
		synctest.Wait()
		backToForced()
		time.Sleep(time.Second)
		w.expect(closed, a, b, w.start(slowly))

		w.store.Flush()
		c := w.start(slowly) // the old reset must not undo a new trip
		c.fail(1)
		time.Sleep(time.Second)
		w.expect(open, a, b, c)
	})
}

func TestRecoveryCannotUndoWhatItHadNotHeardOf(t *testing.T) {
	for want, decide := range map[time.Duration]func(*process){
		0:         func(p *process) { p.ForceOpen() },
		time.Hour: func(p *process) { p.Trip(time.Hour) },
	} {
		simulate(t, func(w *world) {
			prober := w.start(slowly)
			prober.fail(1)
			time.Sleep(31 * time.Second)
			permit, err := prober.Allow(w.Context())
			w.must(err)
			operator := w.start(slowly)

			prober.wire.cut.Store(true)
			decide(operator)
			time.Sleep(time.Second)
			permit.Done(nil)
			w.expect(closed, prober)
			prober.wire.cut.Store(false)
			time.Sleep(time.Second)
			if want == 0 {
				w.expectForced(open, prober, operator)
			} else {
				w.expectLeft(want-2*time.Second, prober, operator)
			}
		})
	}
}

func TestDecisionsThatArriveLateYieldToLaterOnes(t *testing.T) {
	for _, decide := range []func(*process){
		func(p *process) { p.ForceOpen() },
		func(p *process) { p.Trip(time.Hour) },
		func(p *process) { p.fail(1) },
	} {
		simulate(t, func(w *world) {
			a, b := w.start(slowly), w.start(slowly)
			a.wire.cut.Store(true)
			decide(a)
			time.Sleep(time.Second)
			b.Reset()
			time.Sleep(time.Second)
			a.wire.cut.Store(false)
			time.Sleep(time.Second)
			w.expect(closed, a, b)
		})
	}
}

func TestResetThenTripBothArrive(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		b.ForceOpen()
		synctest.Wait()
		a.wire.cut.Store(true)
		a.Reset()
		a.fail(1)
		synctest.Wait()
		a.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expectLeft(29*time.Second, a, b)
	})
}

func TestDamagedRecordIsReportedAndReplaced(t *testing.T) {
	for _, data := range []string{"{", "null", `{"format":1,"decision":"maybe"}`, strings.Repeat(" ", 1<<20)} {
		simulate(t, func(w *world) {
			a := w.start(slowly)
			a.ForceOpen()
			w.put(data)
			time.Sleep(time.Minute)
			w.expectFaults(a, 1, fleet.ErrDamaged)
			w.expectForced(open, a, w.start(slowly))
		})
	}
}

func TestNewerRecordIsReportedAndLeftAlone(t *testing.T) {
	for _, data := range []string{`{"format":2}`, `{"until":{"ms":5},"format":2}`} {
		simulate(t, func(w *world) {
			w.put(data)
			p := w.start(slowly)
			p.fail(1)
			time.Sleep(time.Minute)
			p.call(nil)
			w.expect(closed, p)
			p.ForceOpen()
			w.expectFaults(p, 1, fleet.ErrNewerFormat)
			if _, err := w.admin.Reset(w.Context(), name); !errors.Is(err, fleet.ErrNewerFormat) {
				w.Errorf("Reset = %v", err)
			}
			if err := p.fleet.Close(); !errors.Is(err, fleet.ErrNewerFormat) || w.raw() != data {
				w.Errorf("Close = %v, and the record is %s", err, w.raw())
			}
		})
	}
}

func TestShareStillLoadsWhileWritesFail(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		w.readOnly.Store(true)
		p := w.connect(fleet.Options{})
		p.wire.slow.Store(true)
		p.CircuitBreaker = circuitbreaker.MustNew(settings{Name: name})
		w.must(p.fleet.Share(w.Context(), circuitbreaker.MustNew(settings{Name: "unwritten"})))
		w.must(p.fleet.Share(w.Context(), p.CircuitBreaker))
		w.expect(open, p)
	})
}

// stuckStore ignores its context while the world is frozen.
type stuckStore struct {
	fleet.Store
	w *world
}

func (s stuckStore) Load(_ context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	return s.Store.Load(s.w.Context(), names)
}

func TestStoreThatIgnoresItsContextBlocksNeitherProbeNorClose(t *testing.T) {
	simulate(t, func(w *world) {
		f := fleet.New(stuckStore{&wire{Store: w.store, w: w}, w}, fleet.Options{})
		defer f.Close()
		p := &process{CircuitBreaker: circuitbreaker.MustNew(settings{Name: name})}
		w.must(f.Share(w.Context(), p.CircuitBreaker))
		p.Trip(time.Second)
		time.Sleep(time.Second - ms)
		w.frozen.Store(true)
		w.traffic(p, 10*ms, healthy)
		time.Sleep(1100 * ms)
		w.expect(closed, p)
	})
}

func TestLateForceYieldsToAResetThatTheStoreHasLost(t *testing.T) {
	simulate(t, func(w *world) {
		a, b := w.start(slowly), w.start(slowly)
		b.Reset()
		time.Sleep(time.Second)
		a.wire.cut.Store(true)
		a.ForceOpen()
		time.Sleep(time.Second)
		b.Reset()
		synctest.Wait()
		w.store.Flush()
		time.Sleep(time.Second)
		a.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expect(closed, a, b)
	})
}

func TestWritesThatFailNowAndThenAreOneFault(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(settings{ConsecutiveFailures: 100})
		for outages := 1; outages <= 2; outages++ {
			w.readOnly.Store(true)
			for range 3 { // the reads in between succeed
				p.fail(1)
				time.Sleep(5 * time.Second)
			}
			w.expectFaults(p, outages, errStore)
			w.readOnly.Store(false)
			p.Reset()
			synctest.Wait()
		}
	})
}

func TestAdviceIsTakenWhileWritesFail(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		w.readOnly.Store(true)
		w.put(fmt.Sprintf(`{"format":1,"decision":"trip","version":1,"until":%q,"period_ms":60000}`, time.Now().Add(time.Minute).Format(time.RFC3339)))
		w.expect(open, p) // although it has failed to renew the record, which has no time of its last write
		w.expectFaults(p, 1, errStore)
	})
}

// A quirkyStore does what a test asks in place of Swap or Watch.
type quirkyStore struct {
	fleet.Store
	swap  func(context.Context, string, fleet.Write) (bool, error)
	watch func(context.Context, func(string)) error
}

func (s quirkyStore) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	return s.swap(ctx, name, w)
}

func (s quirkyStore) Watch(ctx context.Context, changed func(string)) error {
	return s.watch(ctx, changed)
}

func (w *world) connectTo(s fleet.Store, poll time.Duration) *process {
	p := &process{fleet: fleet.New(s, fleet.Options{PollInterval: poll, OnError: func(error) {}})}
	w.Cleanup(func() { p.fleet.Close() })
	return p
}

func TestFailureWhoseWriteMayHaveLandedCountsOnce(t *testing.T) {
	simulate(t, func(w *world) {
		loseReply := func(ctx context.Context, name string, write fleet.Write) (bool, error) {
			_, _ = w.store.Swap(ctx, name, write)
			return false, errStore
		}
		w.share(w.connectTo(quirkyStore{w.store, loseReply, w.store.Watch}, time.Second), settings{}).fail(1)
		time.Sleep(3 * time.Second)
		w.expectStreak(1)
	})
}

func TestWritesThatHangAreNotWaitedForOneByOne(t *testing.T) {
	simulate(t, func(w *world) {
		hang := func(ctx context.Context, _ string, _ fleet.Write) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		}
		p := w.connectTo(quirkyStore{w.store, hang, w.store.Watch}, time.Hour)
		g := w.addGroup(p, settings{}, 0)
		for _, key := range strings.Split("abcdefghijklmnop", "") {
			g.Get(key).ForceOpen()
		}
		start := time.Now()
		if err := p.fleet.Sync(w.Context()); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > 15*time.Second {
			w.Errorf("Sync returned %v after %v", err, time.Since(start))
		}
	})
}

func TestEverythingIsReadWhenHintsReturn(t *testing.T) {
	simulate(t, func(w *world) {
		watchLate := func(ctx context.Context, changed func(string)) error {
			time.Sleep(time.Second)
			return w.store.Watch(ctx, changed)
		}
		p := w.share(w.connectTo(quirkyStore{w.store, w.store.Swap, watchLate}, 1000*time.Hour), slowly)
		w.did(w.admin.ForceOpen(w.Context(), name))
		time.Sleep(time.Second)
		w.expectForced(open, p)
	})
}

func TestStoreThatFailsDuringAWriteIsOneFault(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		w.readOnly.Store(true)
		p.ForceOpen()
		synctest.Wait()
		w.down.Store(true)
		time.Sleep(time.Minute)
		w.expectFaults(p, 1, errStore)
	})
}

func TestForceIsObeyedBeforeAWriteThatIsSlow(t *testing.T) {
	simulate(t, func(w *world) {
		link := &wire{Store: w.store, w: w}
		slow := func(ctx context.Context, name string, write fleet.Write) (bool, error) {
			if strings.Contains(string(write.New), "force-open") {
				link.cut.Store(true)
				time.Sleep(500 * ms)
			}
			return w.store.Swap(ctx, name, write)
		}
		noHints := func(ctx context.Context, _ func(string)) error { <-ctx.Done(); return ctx.Err() }
		p := w.share(w.connectTo(quirkyStore{link, slow, noHints}, 1000*time.Hour), slowly)
		w.did(w.admin.ForceOpen(w.Context(), name))
		time.Sleep(ms)
		p.Trip(100 * ms) // it reads the force, and its period ends during the write
		time.Sleep(time.Second)
		w.expectForced(open, p)
	})
}

func TestOutageStraightAfterAnotherFaultIsReported(t *testing.T) {
	simulate(t, func(w *world) {
		p, g := w.startGroup(0, "x")
		synctest.Wait()
		g.Get(strings.Repeat("x", 5000))
		w.down.Store(true)
		time.Sleep(5 * time.Minute)
		w.expectFaults(p, 2, nil)
	})
}

func TestEachDamagedRecordIsReported(t *testing.T) {
	simulate(t, func(w *world) {
		for _, key := range []string{"a", "b", "c"} {
			_, _ = w.store.Swap(w.Context(), "hosts/"+key, fleet.Write{New: []byte("{")})
		}
		p, _ := w.startGroup(0, "a", "b", "c")
		time.Sleep(time.Minute)
		w.expectFaults(p, 3, fleet.ErrDamaged)
	})
}

func TestShareDuringCloseKeepsToItsContext(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		w.frozen.Store(true)
		go p.fleet.Close()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(w.Context(), 10*ms)
		defer cancel()
		start := time.Now()
		if err := p.fleet.Share(ctx, circuitbreaker.MustNew(settings{Name: "late"})); err == nil || time.Since(start) > 10*ms {
			w.Errorf("Share returned %v after %v", err, time.Since(start))
		}
	})
}

func TestHintsThatBreakOffAndReturnAreNoFault(t *testing.T) {
	simulate(t, func(w *world) {
		breakOff := func(ctx context.Context, changed func(string)) error {
			brief, cancel := context.WithTimeout(ctx, 10*time.Second)
			defer cancel()
			_ = w.store.Watch(brief, changed)
			return errStore
		}
		f := fleet.New(quirkyStore{w.store, w.store.Swap, breakOff}, fleet.Options{OnError: func(err error) { w.Error(err) }})
		defer f.Close()
		time.Sleep(time.Minute)
	})
}
