package fleet_test

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestCommandsBindAProcessWhoseCallsSucceed(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(settings{})
		w.traffic(p, 10*ms, healthy)
		time.Sleep(2 * time.Second)
		w.start(settings{}).Trip(time.Minute)
		time.Sleep(30 * time.Second)
		w.expectLeft(30*time.Second, p)
		time.Sleep(31 * time.Second)
		w.expect(closed, p)
	})
}

func TestResetThatOneProcessMissesOutlastsAFlush(t *testing.T) {
	for _, first := range []int{0, 1} {
		simulate(t, func(w *world) {
			all := w.startMany(2, slowly)
			all[0].Trip(8 * time.Hour)
			time.Sleep(time.Second)
			all[0].wire.cut.Store(true)
			w.did(w.admin.Reset(w.Context(), name))
			time.Sleep(5 * time.Minute)
			all[1].wire.cut.Store(true)
			w.store.Flush()
			for _, p := range []*process{all[first], all[1-first]} {
				p.wire.cut.Store(false)
				time.Sleep(2 * time.Second)
				w.expect(closed, all[1])
			}
			w.expect(closed, all[0], w.start(slowly))
		})
	}
}

func TestTripsThatCrossKeepTheLongerPeriod(t *testing.T) {
	for _, periods := range [][2]time.Duration{{time.Hour, time.Minute}, {time.Minute, time.Hour}} {
		simulate(t, func(w *world) {
			a, b := w.start(slowly), w.start(slowly)
			a.wire.cut.Store(true)
			a.Trip(periods[0])
			time.Sleep(ms)
			b.Trip(periods[1])
			synctest.Wait()
			a.wire.cut.Store(false)
			time.Sleep(10 * time.Minute)
			w.expect(open, a, b, w.start(slowly))
		})
	}
}

func TestShorterTripIsStillTheLatestCommand(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		w.did(w.admin.WithNote("maintenance").Trip(w.Context(), name, time.Hour))
		time.Sleep(time.Second)
		p.wire.cut.Store(true)
		p.Reset()
		time.Sleep(time.Second)
		if got := w.did(w.admin.Trip(w.Context(), name, time.Minute)); got.Note != "maintenance" {
			w.Errorf("the longer trip lost its note: %+v", got)
		}
		p.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expect(open, p)
	})
}

func TestAdminsTripDoesNotShortenAnOpenPeriod(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		if got := w.did(w.admin.Trip(w.Context(), name, time.Second)); got.Left != slowly.OpenTimeout || !got.Manual {
			w.Errorf("got %+v", got)
		}
	})
}

func TestCommandBeatsOneThatWasStoredJustBefore(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		p.wire.slow.Store(true)
		time.Sleep(time.Second)
		p.wire.cut.Store(true)
		w.did(w.admin.ForceOpen(w.Context(), name))
		p.wire.cut.Store(false)
		time.Sleep(ms)
		p.Reset()
		time.Sleep(time.Second)
		w.expect(closed, p)
	})
}

func TestForceOnADryRunHoldsUntilALaterCommand(t *testing.T) {
	simulate(t, func(w *world) {
		dry, peer := w.start(settings{DryRun: true}), w.start(slowly)
		dry.ForceOpen()
		time.Sleep(time.Second)
		peer.fail(1)
		time.Sleep(time.Minute)
		peer.call(nil)
		w.expectForced(open, dry)
		w.expect(closed, peer)
		peer.Reset()
		w.expect(closed, dry)
	})
}

func TestOldResetDoesNotUndoATripFromBeforeShare(t *testing.T) {
	simulate(t, func(w *world) {
		w.start(slowly).Reset()
		time.Sleep(time.Minute)
		w.down.Store(true)
		p := w.start(slowly)
		p.fail(1)
		time.Sleep(time.Second)
		w.down.Store(false)
		time.Sleep(time.Second)
		w.expectLeft(28*time.Second, p, w.start(slowly))
	})
}

func TestLateResetReachesAProcessThatHasMovedSince(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(settings{ConsecutiveFailures: 1, OpenTimeout: time.Second})
		p.fail(1)
		synctest.Wait()
		p.wire.cut.Store(true)
		w.did(w.admin.Reset(w.Context(), name))
		time.Sleep(2 * time.Second)
		p.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expect(closed, p)
	})
}

func TestStoresClockGoingBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.once(slowly, errUpstream)
		time.Sleep(time.Second)
		w.store.Skew(-time.Hour)
		refused := 0
		for range 10 {
			if !w.once(slowly, nil) {
				refused++
			}
			time.Sleep(time.Minute)
		}
		if refused != 1 {
			w.Errorf("%d runs were refused", refused)
		}

		w.store.Skew(-2 * time.Hour) // now the recovery is in the future
		w.once(slowly, errUpstream)
		if w.once(slowly, nil) {
			w.Errorf("a new trip is not shared: %s", w.raw())
		}
	})
}

func TestLostListIsPutBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.start(slowly)
		_, g := w.startGroup(0, "healthy")
		for i := range 100 {
			g.Get(strconv.Itoa(i)).ForceOpen()
		}
		w.forceOpen("hosts/unused")
		synctest.Wait()
		w.store.LoseList()
		if time.Sleep(12 * time.Second); w.listed() != 103 {
			w.Errorf("%d names are listed", w.listed())
		}
		before := w.swaps.Load()
		if time.Sleep(time.Minute); w.swaps.Load() != before {
			w.Errorf("%d more writes", w.swaps.Load()-before)
		}
	})
}

func TestUnwrittenCommandDoesNotWaitForItsPoll(t *testing.T) {
	simulate(t, func(w *world) {
		_, g := w.startGroup(0)
		for i := range 10 * fleet.MaxLoad {
			g.Get(strconv.Itoa(i))
		}
		time.Sleep(time.Second)
		w.readOnly.Store(true)
		g.Get("999").ForceOpen()
		synctest.Wait()
		w.readOnly.Store(false)
		time.Sleep(time.Second + ms)
		if got := w.did(w.admin.Get(w.Context(), "hosts/999")); !got.Forced {
			w.Errorf("got %+v", got)
		}
	})
}

func TestVersionGrowsWhenAnOlderCommandArrivesLate(t *testing.T) {
	simulate(t, func(w *world) {
		version := func() int64 {
			var r struct{ Version int64 }
			w.must(json.Unmarshal([]byte(w.raw()), &r))
			return r.Version
		}
		a, b := w.start(slowly), w.start(slowly)
		a.wire.cut.Store(true)
		a.Trip(time.Hour)
		time.Sleep(time.Second)
		b.fail(1)
		before := version()
		a.wire.cut.Store(false)
		if time.Sleep(time.Second); !w.status().Manual || version() <= before {
			w.Errorf("after version %d the record is %s", before, w.raw())
		}
	})
}

func TestRepeatedForceIsALaterCommand(t *testing.T) {
	for want, force := range map[bool]func(*process){false: (*process).ForceOpen, true: (*process).ForceClosed} {
		simulate(t, func(w *world) {
			a, b := w.start(slowly), w.start(slowly)
			force(a)
			time.Sleep(time.Second)
			a.wire.cut.Store(true)
			b.Reset()
			time.Sleep(time.Second)
			force(a)
			a.wire.cut.Store(false)
			time.Sleep(time.Second)
			if !b.Snapshot().Forced || b.call(nil) != want {
				w.Errorf("the record is %s", w.raw())
			}
		})
	}
}

func TestTripAfterAResetAdmitsNoCall(t *testing.T) {
	for who, trip := range map[string]func(*world, *process){
		"another's": func(w *world, _ *process) { w.did(w.admin.Trip(w.Context(), name, time.Hour)) },
		"its own":   func(_ *world, p *process) { p.Trip(time.Hour) },
	} {
		t.Run(who, func(t *testing.T) {
			simulate(t, func(w *world) {
				p := w.startSlow(slowly)
				w.did(w.admin.Trip(w.Context(), name, 8*time.Hour))
				time.Sleep(time.Second)
				w.did(w.admin.Reset(w.Context(), name))
				time.Sleep(ms) // the process has yet to read that
				trip(w, p)
				ran := 0
				for range 200 {
					if time.Sleep(ms); p.call(nil) {
						ran++
					}
				}
				if ran > 0 {
					w.Errorf("%d calls ran", ran)
				}
			})
		})
	}
}

func TestTripDuringAWriteIsNotUndone(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.startSlow(slowly)
		w.start(slowly).fail(1) // so that p spreads its probes
		time.Sleep(31 * time.Second)
		p.fail(1)
		time.Sleep(25 * ms) // that trip is being written
		p.Trip(time.Hour)
		time.Sleep(6 * ms)
		w.down.Store(true)
		if time.Sleep(time.Minute); p.call(nil) {
			w.Error("a call ran a minute after Trip(time.Hour)")
		}
	})
}

func TestRepeatedForceDuringAWriteIsNotUndone(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.startSlow(slowly)
		p.ForceOpen()
		time.Sleep(time.Second)
		now := time.Now().UnixMicro() // this Reset has no time of its last write, so p renews it
		w.put(fmt.Sprintf(`{"format":1,"decision":"reset","manual":true,"version":%d,"commanded":%[1]d}`, now))
		time.Sleep(25 * ms)
		p.ForceOpen()
		time.Sleep(6 * ms)
		w.expectForced(open, p)
	})
}

func TestDryRunThatGoesLiveAgreesWithTheFleet(t *testing.T) {
	simulate(t, func(w *world) {
		p, peer := w.start(settings{DryRun: true}), w.start(slowly)
		peer.ForceOpen()
		time.Sleep(time.Second)
		p.Reset()
		time.Sleep(time.Second)
		w.must(p.Configure(slowly))
		time.Sleep(time.Minute)
		w.expect(peer.State(), p)
	})
}

func TestUnwrittenTripIsNotReplacedByAShorterOne(t *testing.T) {
	simulate(t, func(w *world) {
		p, twin := w.startTwins(slowly)
		p.wire.cut.Store(true)
		p.Trip(time.Hour)
		twin.Trip(time.Minute)
		synctest.Wait()
		p.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expectLeft(time.Hour-time.Second, twin, w.start(slowly))
	})
}

func TestDryRunBesideALiveBreakerPublishesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		p, dry := w.startTwins(settings{DryRun: true, ConsecutiveFailures: 1})
		dry.fail(1)
		w.expect(closed, p)

		p.wire.cut.Store(true)
		p.ForceOpen()
		dry.Reset()
		synctest.Wait()
		p.wire.cut.Store(false)
		time.Sleep(time.Second)
		w.expectForced(open, p, w.start(slowly))
	})
}

func TestResetReplacesAnUnwrittenTrip(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.startSlow(slowly)
		p.fail(1)
		p.Reset()
		time.Sleep(time.Second)
		w.expect(closed, p, w.start(slowly))
	})
}

func TestUnwrittenChangesDoNotPileUp(t *testing.T) {
	simulate(t, func(w *world) {
		p := w.start(slowly)
		w.frozen.Store(true)
		before := heap()
		for range 5000 {
			p.Trip(time.Hour)
		}
		if grown := heap() - before; grown > 500<<10 {
			w.Errorf("the heap grew by %d bytes", grown)
		}
	})
}

func TestForceThatCannotBeWrittenBindsItsOwnProcess(t *testing.T) {
	simulate(t, func(w *world) {
		p, twin := w.startTwins(slowly)
		w.readOnly.Store(true)
		p.ForceOpen()
		w.expectForced(open, p, twin)
	})
}

func TestForceFromBeforeShareOutlastsAHealthCheck(t *testing.T) {
	simulate(t, func(w *world) {
		peer, p := w.start(slowly), w.connect(fleet.Options{})
		p.CircuitBreaker = circuitbreaker.MustNew(settings{Name: name})
		p.ForceOpen()
		p.TripWithCause(time.Second, errUpstream)
		w.must(p.fleet.Share(w.Context(), p.CircuitBreaker))
		time.Sleep(time.Minute)
		w.expectForced(open, p, peer)
	})
}

func TestCallThatBeganBeforeAResetCannotUndoIt(t *testing.T) {
	for kind, before := range map[string]func(*world){
		"a probe":         func(w *world) { w.once(slowly, errUpstream); time.Sleep(time.Minute) },
		"an ordinary one": func(*world) {},
	} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.deaf.Store(true)
				before(w)
				p := w.share(w.connect(fleet.Options{PollInterval: forEver}), slowly)
				permit, err := p.Allow(w.Context())
				w.must(err)
				time.Sleep(time.Second)
				w.did(w.admin.Reset(w.Context(), name))
				time.Sleep(100 * ms)
				permit.Done(errUpstream)
				w.must(p.fleet.Close())
				if w.expect(closed, p); w.status().State != closed {
					w.Errorf("the record is %s", w.raw())
				}
			})
		})
	}
}

func TestCommandsKeepARecordsRetention(t *testing.T) {
	const day = 24 * time.Hour
	for kind, command := range map[string]func(*world){
		"reset": func(w *world) { w.did(w.admin.Reset(w.Context(), name)) },
		"trip":  func(w *world) { w.did(w.admin.Trip(w.Context(), name, time.Second)) },
		"force and reset": func(w *world) {
			w.did(w.admin.ForceOpen(w.Context(), name))
			w.did(w.admin.Reset(w.Context(), name))
		},
		"another program's Reset": func(w *world) {
			p := w.start(slowly)
			p.Reset()
			w.must(p.fleet.Close())
		},
	} {
		for stored, job := range map[string]func(*world){
			"by a job": func(w *world) {
				w.did(w.admin.Create(w.Context(), name))
				w.must(w.share(w.connect(fleet.Options{Retention: 35 * day}), slowly).fleet.Close())
			},
			"by an earlier release": func(w *world) {
				w.put(`{"format":1,"decision":"none","streak":{"failures":1,"last":"2000-01-01T00:00:00Z","expiry_ms":3024000000}}`)
			},
		} {
			simulate(t, func(w *world) {
				job(w)
				command(w)
				time.Sleep(34 * day)
				kept := w.raw() != ""
				time.Sleep(2 * day)
				if !kept || w.raw() != "" {
					w.Errorf("%s of a record stored %s: kept for 34 days: %v; after 36: %s", kind, stored, kept, w.raw())
				}
			})
		}
	}
}

func TestShorterTripKeepsItsNote(t *testing.T) {
	simulate(t, func(w *world) {
		w.start(slowly)
		w.did(w.admin.WithNote("maintenance").Trip(w.Context(), name, time.Hour))
		w.did(w.admin.WithNote("it overruns").Trip(w.Context(), name, time.Minute))
		time.Sleep(2 * time.Second) // a running process must not put the first one back
		if got := w.status(); got.Note != "it overruns" || got.Left != time.Hour-2*time.Second {
			w.Errorf("got %+v", got)
		}
	})
}
