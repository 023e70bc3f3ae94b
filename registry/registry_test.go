package registry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
	"github.com/circuitbreaker/circuitbreaker/registry"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantTimeouts(t *testing.T, r *registry.Registry, want string) {
	t.Helper()
	var got []string
	for cb := range r.All() {
		got = append(got, fmt.Sprint(cb.Name(), "=", cb.Settings().CallTimeout))
	}
	if slices.Sort(got); strings.Join(got, " ") != want {
		t.Errorf("the timeouts are %v, want %s", got, want)
	}
}

func TestLayersReachPresentAndFutureBreakers(t *testing.T) {
	r := registry.New(nil)
	must(t, r.Add(circuitbreaker.MustNew(circuitbreaker.Settings{Name: "own", CallTimeout: time.Minute})))
	r.Breaker("db")
	r.Group("hosts").Get("old")
	must(t, r.Configure(parse(t, `{"defaults": {"callTimeout": "2s"}, "overrides": {
		" DB ": {"callTimeout": 0}, "hosts/": {"callTimeout": "3s"}, "late": {"callTimeout": "4s"}, "own": {"maxProbes": 2}}}`)))
	r.Group("hosts").Get("new")
	r.Breaker("late")
	r.Group("late").Get("a")
	r.Breaker("other")
	wantTimeouts(t, r, "db=0s hosts/new=3s hosts/old=3s late/a=4s late=4s other=2s own=2s")

	must(t, r.Configure(registry.Config{}))
	wantTimeouts(t, r, "db=0s hosts/new=0s hosts/old=0s late/a=0s late=0s other=0s own=1m0s")
}

func TestABadConfigNamesEachFaultAndChangesNothing(t *testing.T) {
	r := registry.New(nil)
	r.Breaker("a")
	r.Group("g").Get("k")
	must(t, r.Add(circuitbreaker.MustNew(circuitbreaker.Settings{Name: "own", OpenTimeout: time.Minute})))
	must(t, r.Configure(parse(t, `{"defaults": {"callTimeout": "1s"}}`)))

	bad := parse(t, `{"defaults": {"callTimeout": "9s", "rampUp": "-1s"}, "overrides": {
		"g": {"failureRate": 50, "maxProbes": -1}, "own": {"maxOpenTimeout": "5s"}, "late": {"minCalls": 3}, "X": {}}}`)
	bad.Overrides["x"] = registry.Settings{}
	err := r.Configure(bad)
	wantError(t, err, "defaults: circuitbreaker: RampUp is -1s", `"g": circuitbreaker: FailureRate is 50`,
		`"g": circuitbreaker: MaxProbes is -1`, `"own": circuitbreaker: MaxOpenTimeout is 5s and OpenTimeout is 1m0s`,
		`"late": circuitbreaker: MinCalls is 3`, `"X" and "x"`)
	if lines := strings.Count(fmt.Sprint(err), "\n") + 1; lines != 6 {
		t.Errorf("6 faults took %d lines:\n%v", lines, err)
	}
	r.Breaker("late")
	wantTimeouts(t, r, "a=1s g/k=1s late=1s own=1s")
}

func TestAReloadKeepsFunctionsAndState(t *testing.T) {
	shared, own := slog.New(slog.DiscardHandler), slog.New(slog.DiscardHandler)
	r := registry.New(shared)
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{
		Name: "g", Logger: own, ReadyToTrip: func(circuitbreaker.Counts) bool { return true },
	}, 0)
	must(t, errors.Join(err, r.AddGroup(g)))
	cb := r.Breaker("db")
	s := cb.Settings()
	s.Classify = func(error) circuitbreaker.Outcome { return circuitbreaker.Ignored }
	must(t, cb.Configure(s))
	cb.ForceOpen()

	must(t, r.Configure(parse(t, `{"overrides": {"g": {"window": "5s"}, "db": {"maxProbes": 2}}}`)))
	if s := cb.Settings(); s.Classify == nil || s.Logger != shared || s.MaxProbes != 2 || !cb.Snapshot().Forced {
		t.Errorf("the breaker has %+v and is %v", s, cb.State())
	}
	if s := r.Group("g").Get("k").Settings(); s.ReadyToTrip == nil || s.Logger != own || s.Window != 5*time.Second {
		t.Errorf("the member has %+v", s)
	}
}

func TestDecodingAgainIntoAConfigChangesNoBreaker(t *testing.T) {
	r := registry.New(nil)
	c := parse(t, `{"defaults": {"callTimeout": "1s"}, "overrides": {"b": {"callTimeout": "2s"}}}`)
	must(t, r.Configure(c))
	must(t, json.Unmarshal([]byte(`{"defaults": {"callTimeout": "-1s"}}`), &c))
	*c.Overrides["b"].CallTimeout = -1
	r.Breaker("a")
	r.Breaker("b")
	wantTimeouts(t, r, "a=1s b=2s")
}

func TestAddRefusesWhatItCannotHold(t *testing.T) {
	r := registry.New(nil)
	must(t, r.Configure(parse(t, `{"defaults": {"failureRate": 0.5, "window": "5s"}}`)))
	r.Breaker("db")
	wantError(t, r.Add(circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})), `"db"`, "taken")
	clash := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "clash", FailureRate: 0.1, WindowCalls: 50})
	wantError(t, r.Add(clash), `"clash"`, "WindowCalls")
	wantError(t, r.Add(nil), "nil")
	wantError(t, r.AddGroup(nil), "nil")
	wantError(t, r.Share(t.Context(), nil), "nil")
	wantTimeouts(t, r, "db=0s")
	if rate := clash.Settings().FailureRate; rate != 0.1 {
		t.Errorf("the refused breaker's FailureRate became %v", rate)
	}
}

func TestAFullRegistryStopsGrowingAndSaysSo(t *testing.T) {
	var log bytes.Buffer
	r := registry.New(slog.New(slog.NewTextHandler(&log, nil)))
	for i := range 10_001 {
		must(t, r.Breaker(strconv.Itoa(i)).Run(t.Context(), func(context.Context) error { return nil }))
	}
	if held := len(slices.Collect(r.All())); held != 10_000 || strings.Count(log.String(), "is full") != 1 {
		t.Errorf("it holds %d, and logged %q", held, &log)
	}
}

func TestAllIsReadAfreshAndHoldsNoLock(t *testing.T) {
	r := registry.New(nil)
	all := r.All()
	r.Group("g").Get("a")
	r.Group("g").Get("b")
	r.Breaker("db")
	for stopAt := 1; stopAt <= 3; stopAt++ {
		seen := 0
		for range all {
			must(t, r.Configure(registry.Config{}))
			if seen++; seen == stopAt {
				break
			}
		}
		if seen != stopAt {
			t.Errorf("saw %d breakers, want %d", seen, stopAt)
		}
	}
}

func TestUnusedNamesOverridesForNothing(t *testing.T) {
	r := registry.New(nil)
	must(t, r.Configure(parse(t, `{"overrides": {"DB": {}, "Cahce": {}, "hosts": {}, "hosts/a": {}}}`)))
	r.Breaker("db")
	r.Group("hosts").Get("a")
	if got := r.Unused(); !slices.Equal(got, []string{"Cahce", "hosts/a"}) {
		t.Errorf("Unused is %q", got)
	}
}

func TestAFleetGetsPresentAndLaterBreakers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &memstore.Store{}
		join := func(r *registry.Registry) *fleet.Fleet {
			f := fleet.New(store, fleet.Options{})
			t.Cleanup(func() { _ = f.Close() })
			must(t, r.Share(t.Context(), f))
			return f
		}
		first := registry.New(nil)
		f := join(first)
		first.Breaker("early").ForceOpen()
		first.Breaker("late").ForceOpen()
		first.Group("g").Get("k").ForceOpen()
		must(t, f.Close())

		second := registry.New(nil)
		early := second.Breaker("early")
		join(second)
		for _, cb := range []*circuitbreaker.CircuitBreaker{early, second.Breaker("late"), second.Group("g").Get("k")} {
			if !cb.Snapshot().Forced {
				t.Errorf("%s did not take up the stored force", cb.Name())
			}
		}
		wantError(t, second.Add(circuitbreaker.MustNew(circuitbreaker.Settings{})), `sharing ""`)
	})
}

// A forcingFleet forces each breaker open, as a fleet does that finds a force in its store.
type forcingFleet struct {
	registry.Fleet
	mu     sync.Mutex
	shares int
}

func (f *forcingFleet) Share(_ context.Context, cb *circuitbreaker.CircuitBreaker) error {
	time.Sleep(time.Millisecond)
	cb.ForceOpen()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.shares++
	return nil
}

func TestConcurrentCallersGetOneBreakerThatIsSharedAndConfigured(t *testing.T) {
	const names = 20
	r, f := registry.New(nil), &forcingFleet{}
	must(t, r.Share(t.Context(), f))
	config := parse(t, `{"defaults": {"maxProbes": 5}}`)
	var wg sync.WaitGroup
	for caller := range 8 {
		wg.Go(func() {
			for i := range names {
				if !r.Breaker(strconv.Itoa(i)).Snapshot().Forced {
					t.Errorf("breaker %d was handed out before it was shared", i)
				}
				if caller == 0 && i == names/2 {
					if err := r.Configure(config); err != nil {
						t.Error(err)
					}
				}
			}
		})
	}
	wg.Wait()
	for cb := range r.All() {
		if cb.Settings().MaxProbes != 5 {
			t.Errorf("breaker %s missed the reload", cb.Name())
		}
	}
	if f.shares != names {
		t.Errorf("%d breakers were shared %d times", names, f.shares)
	}
}
