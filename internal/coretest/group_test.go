package coretest

import (
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/circuitbreaker/circuitbreaker"                      //nolint:revive // the tests read as the manual does
	. "github.com/circuitbreaker/circuitbreaker/internal/testkit/rig" //nolint:revive // likewise
)

func newGroup(t *testing.T, s Settings, maxKeys int) *Group {
	g, err := NewGroup(s, maxKeys)
	Equal(t, err, nil)
	return g
}

func members(g *Group) (names []string) {
	for cb := range g.All() {
		names = append(names, cb.Name())
	}
	slices.Sort(names)
	return names
}

func TestGroupMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, Settings{Name: "api", ConsecutiveFailures: 1}, 0)
		var heard []string
		a := &Rig{CircuitBreaker: g.Get("a"), T: t}
		cancel := g.OnTransition(func(tr Transition) { heard = append(heard, tr.Name) })
		a.OnEnter(StateOpen, func(Transition) { heard = append(heard, "enter") })
		a.Calls(1, ErrDown)
		Equal(t, []State{g.Get("a").State(), g.Get("b").State()}, []State{StateOpen, StateClosed})
		g.Get("b").Reset()
		cancel()
		g.Get("b").Reset()
		Equal(t, heard, []string{"api/a", "enter", "api/b"})

		Equal(t, a.Configure(Settings{}), nil)
		Equal(t, g.Get("b").Settings(), Settings{Name: "api/b", ConsecutiveFailures: 1})
		Equal(t, members(g), []string{"api/a", "api/b"})
		for range g.All() {
			break
		}
	})
	g := newGroup(t, Settings{}, 0)
	for i := range 10_001 {
		g.Get(strconv.Itoa(i))
	}
	Equal(t, len(members(g)), 10_000)
	Equal(t, testing.AllocsPerRun(100, func() { g.Get("77") }), 0)
}

func TestGroupKeysAreExactAndCopied(t *testing.T) {
	g, before := newGroup(t, Settings{}, 0), HeapBytes()
	for _, key := range []string{"", " a", "A", "a", "a/", "\xff"} {
		g.Get((key + strings.Repeat("x", 1<<20))[:len(key)])
	}
	Between(t, HeapBytes()-before, -1<<40, 1<<20)
	Equal(t, members(g), []string{"", " a", "A", "a", "a/", "\xff"})
}

// TestGroupEviction runs scripts on a group of three. A letter gets that key; then ! trips it for a minute,
// # forces it open and + forces it closed. A dot waits half a minute, and - resets the breaker last forced.
func TestGroupEviction(t *testing.T) {
	for script, want := range map[string]string{
		"a b c d":                   "bcd",
		"a b c a d":                 "acd",
		"a b c c b a d":             "abd",
		"a b c a b c a d":           "acd",
		"a b c a d a e a f":         "aef",
		"a! b c d e":                "ade",
		"a! b! c! d":                "bcd",
		"a! b! c! a d":              "acd",
		"a! b! c! d! b e":           "bde",
		"a! b c d . . e":            "cde",
		"a! . b! c d . e":           "bde",
		"a# b+ c! d e f":            "abcef",
		"a# b# c# d e":              "abcde",
		"a# b# c# d e a b c f g":    "abcefg",
		"a# b c d - e":              "cde",
		"a# b# c# d e - f":          "abdef",
		"a! b! c d a# e! f! g! h !": "afgh",
	} {
		synctest.Test(t, func(t *testing.T) {
			g := newGroup(t, Settings{}, 3)
			var last, forced *CircuitBreaker
			for _, op := range strings.ReplaceAll(script, " ", "") {
				switch op {
				case '!':
					last.Trip(time.Minute)
				case '#':
					forced = last
					last.ForceOpen()
				case '+':
					last.ForceClosed()
				case '-':
					forced.Reset()
				case '.':
					Sleep(30 * time.Second)
				default:
					last = g.Get(string(op))
				}
			}
			if got := strings.Join(members(g), ""); got != want {
				t.Errorf("%s: the members are %s, want %s", script, got, want)
			}
		})
	}
}

func TestEvictedBreakerWorksDetached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, Settings{}, 1)
		g.OnTransition(func(tr Transition) { t.Errorf("the group heard %+v", tr) })
		old := &Rig{CircuitBreaker: g.Get("a"), T: t}
		g.Get("b")
		old.Calls(6, ErrDown)
		old.Is(StateOpen)
		Equal(t, g.Get("a").State(), StateClosed)
	})
}

func TestGroupMemoryStaysFlat(t *testing.T) {
	g := newGroup(t, Settings{}, 1000)
	open := g.Get("open")
	open.Trip(time.Hour)
	defer open.Reset()
	keys, early := 1_000_000, int64(0)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		keys /= 10 // the race detector makes each key ten times dearer
	}
	for i := range keys {
		key := strconv.Itoa(i)
		if g.Get(key); i%16 == 0 {
			g.Get(key)
		}
		if i == 10_000 {
			early = HeapBytes()
		}
	}
	Between(t, HeapBytes()-early, -1<<40, 1<<20)
	Equal(t, g.Get("open") == open, true)
}

func TestGroupUnderContention(t *testing.T) {
	g := newGroup(t, Settings{OpenTimeout: 50 * time.Microsecond}, 20)
	var wg sync.WaitGroup
	pinned := make([]*CircuitBreaker, 8)
	g.OnTransition(func(Transition) { g.Get("from a subscriber") })
	for i := range pinned {
		pinned[i] = g.Get("pinned" + strconv.Itoa(i))
		pinned[i].ForceClosed()
	}
	for w := range 8 {
		wg.Go(func() {
			for i := range 2000 {
				key := strconv.Itoa(i * (w + 1) % 50)
				cb := g.Get(key)
				if cb.Name() != key || g.Get(pinned[w].Name()) != pinned[w] {
					t.Errorf("a wrong breaker for %s or %s", key, pinned[w].Name())
				}
				if i%5 == 0 {
					cb.Trip(0)
					cb.Reset()
				}
			}
		})
	}
	wg.Wait()
	Between(t, len(members(g))-len(pinned), 19, 21) // a timer's subscriber may be adding a key
}

func TestForcedMembersLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, Settings{}, 3)
		for range 6 {
			for _, key := range []string{"a", "b", "c"} {
				g.Get(key).ForceOpen()
			}
			for _, key := range []string{"x", "y"} {
				(&Rig{CircuitBreaker: g.Get(key), T: t}).Calls(1, ErrDown)
			}
		}
		Equal(t, []State{g.Get("x").State(), g.Get("y").State()}, []State{StateOpen, StateOpen})
	})
}

func TestEvictedMembersAreCollectedWhileOpen(t *testing.T) {
	g, before := newGroup(t, Settings{OpenTimeout: time.Hour, Logger: Quiet}, 100), HeapBytes()
	g.OnTransition(func(Transition) {})
	previous := g.Get("")
	for i := range 20_000 {
		cb := g.Get(strconv.Itoa(i))
		if i%2 == 0 {
			cb.Trip(0)
		} else {
			previous.Trip(0) // in the end this one is evicted first, and trips afterwards
			previous = cb
		}
	}
	// The runtime holds a stopped timer, and so its breaker, until the scheduler next runs. On one processor that can be
	// in the middle of the first collection.
	runtime.GC()
	Between(t, HeapBytes()-before, -1<<40, 2<<20)
	for cb := range g.All() {
		cb.Reset()
	}
}

func TestEvictedBreakerStillEndsItsPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, Settings{OpenTimeout: time.Minute}, 1)
		watched, heard := g.Get("watched"), false
		watched.OnEnter(StateHalfOpen, func(Transition) { heard = true })
		watched.Trip(0)
		busy := &Rig{CircuitBreaker: g.Get("busy"), T: t}
		busy.Trip(0)
		g.Get("other")
		for range 2000 { // enough for a breaker with a timer to stop reading the clock
			busy.Refused(ErrOpenState)
		}
		Sleep(time.Minute)
		busy.Calls(1, nil)
		Equal(t, heard, true)
	})
}

func TestGroupConfigureLogsTheEndOfALimitAtOnce(t *testing.T) {
	inWorld(t, Settings{}, func(t *testing.T, w *world) {
		var log strings.Builder
		logger := slog.New(slog.NewTextHandler(&log, nil))
		g := newGroup(t, Settings{Logger: logger}, 0)
		w.CircuitBreaker = g.Get("a")
		w.offer(400, time.Second, within(time.Second, w.calling(server(always(10*ms)))))
		Between(t, w.Snapshot().Limit, 1, 100)
		synctest.Wait()
		log.Reset()
		Equal(t, g.Configure(Settings{Logger: logger, MaxConcurrent: 1000}), nil)
		synctest.Wait()
		Equal(t, strings.Contains(log.String(), "recovered"), true)
	})
}

func TestGroupConfigure(t *testing.T) {
	g := newGroup(t, Settings{Name: "api"}, 0)
	present := g.Get("a")
	Equal(t, g.Configure(Settings{Name: "other", MaxConcurrent: 7}), nil)
	if g.Configure(Settings{MaxConcurrent: -1}) == nil {
		t.Error("bad settings were taken")
	}
	Equal(t, []Settings{present.Settings(), g.Get("b").Settings(), g.Settings()},
		[]Settings{{Name: "api/a", MaxConcurrent: 7}, {Name: "api/b", MaxConcurrent: 7}, {Name: g.Name(), MaxConcurrent: 7}})
	Equal(t, g.Name(), "api")
}
