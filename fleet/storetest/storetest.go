// Package storetest checks that a [fleet.Store] keeps the interface's promises.
package storetest

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// limit is how long a check waits for what must happen in the end.
const limit = 30 * time.Second

// A Config describes the store under test.
type Config struct {
	// New returns an empty store that shares nothing with any other that it returns.
	New func(t *testing.T) fleet.Store
	// NoHints says that the store's Watch only waits.
	NoHints bool
}

// Run runs the checks, each as a subtest with a store of its own. They use the real clock.
func Run(t *testing.T, c Config) {
	for _, check := range []struct {
		name string
		run  func(subject)
	}{
		{"SwapComparesFirst", swapComparesFirst},
		{"SwapMayBeRepeated", swapMayBeRepeated},
		{"SwapIsAtomic", swapIsAtomic},
		{"NamesStayApart", namesStayApart},
		{"LoadKeepsOrder", loadKeepsOrder},
		{"LargeDataIsCut", largeDataIsCut},
		{"DataExpires", dataExpires},
		{"ClockAdvances", clockAdvances},
		{"Watch", watch},
		{"FleetsShare", fleetsShare},
	} {
		t.Run(check.name, func(t *testing.T) { check.run(subject{t, c.New(t), c.NoHints}) })
	}
}

type subject struct {
	*testing.T
	store   fleet.Store
	noHints bool
}

func (s subject) load(names ...string) ([]fleet.Entry, time.Time) {
	s.Helper()
	entries, now, err := s.store.Load(s.Context(), names)
	if err != nil || len(entries) != len(names) {
		s.Fatalf("Load of %d names gave %d entries, %v", len(names), len(entries), err)
	}
	for i, e := range entries {
		if e.Err != nil {
			s.Fatalf("Load of %.40q: %v", names[i], e.Err)
		}
	}
	return entries, now
}

func (s subject) get(name string) string {
	s.Helper()
	entries, _ := s.load(name)
	return string(entries[0].Data)
}

func (s subject) holds(name, want string) {
	s.Helper()
	if got := s.get(name); got != want {
		s.Fatalf("%.40q holds %.40q (%d bytes), want %.40q (%d bytes)", name, got, len(got), want, len(want))
	}
}

func (s subject) swap(name, old, next string, ttl time.Duration, want bool) {
	s.Helper()
	got, err := s.store.Swap(s.Context(), name, fleet.Write{Old: []byte(old), New: []byte(next), TTL: ttl})
	if got != want || err != nil {
		s.Fatalf("Swap of %.40q from %.40q to %.40q = %v, %v; want %v", name, old, next, got, err, want)
	}
}

func (s subject) lists(want ...string) {
	s.Helper()
	got, err := s.store.List(s.Context())
	slices.Sort(got)
	if want = slices.Sorted(slices.Values(want)); err != nil || !slices.Equal(got, want) {
		s.Fatalf("List = %.40q, %v; want %.40q", got, err, want)
	}
}

func (s subject) eventually(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(limit); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("gave up waiting for %s", what)
		}
	}
}

func swapComparesFirst(s subject) {
	s.holds("a", "")
	s.lists()
	s.swap("a", "absent", "1", 0, false)
	s.lists()
	s.swap("a", "", "1", 0, true)
	s.swap("a", "", "2", 0, false)
	s.swap("a", "0", "2", 0, false)
	s.holds("a", "1")
	const binary = "\x00\xff\r\n \n"
	s.swap("a", "1", binary, 0, true)
	s.holds("a", binary)
	s.lists("a")
}

func swapMayBeRepeated(s subject) {
	s.swap("a", "", "1", 0, true)
	s.swap("a", "", "1", 0, true)
	s.swap("a", "1", "2", 0, true)
	s.swap("a", "", "1", 0, false)
	s.holds("a", "2")
}

// swapIsAtomic has each writer append its own letter, so a lost or torn write shows in the result.
func swapIsAtomic(s subject) {
	const writers, each = 8, 10
	var wg sync.WaitGroup
	for w := range byte(writers) {
		wg.Go(func() {
			for done := 0; done < each; {
				entries, _, err := s.store.Load(s.Context(), []string{"a"})
				swapped := false
				if err == nil {
					old := entries[0].Data
					swapped, err = s.store.Swap(s.Context(), "a", fleet.Write{Old: old, New: append(bytes.Clone(old), 'a'+w)})
				}
				if err != nil {
					s.Error(err)
					return
				}
				if swapped {
					done++
				}
			}
		})
	}
	wg.Wait()
	got := s.get("a")
	for w := range rune(writers) {
		if n := strings.Count(got, string('a'+w)); n != each {
			s.Errorf("%d of writer %d's %d writes were kept: %q", n, w, each, got)
		}
	}
}

var awkwardNames = []string{
	"a", "A", "a ", "a/b", "a%2Fb", `a\b`, "a:b", "/", ".", "..", "../a", "{}", "{a}", "}{", "*", "NUL", "names", "changes",
	"line\nbreak", `"`, "\x00", "\xff", "\xfe", "\u00e9", "e\u0301",
	strings.Repeat("n", 1000), strings.Repeat("n", 999) + "m", strings.Repeat("\xff", fleet.MaxNameSize),
}

func namesStayApart(s subject) {
	data := func(i int) string { return fmt.Sprintf("%*d", fleet.MaxRecordSize, i) }
	for i, name := range awkwardNames {
		s.swap(name, "", data(i), time.Hour, true)
	}
	for i, name := range awkwardNames {
		s.holds(name, data(i))
	}
	s.lists(awkwardNames...)
}

func loadKeepsOrder(s subject) {
	names, want := make([]string, fleet.MaxLoad), make([]string, fleet.MaxLoad)
	for i := range names {
		if names[i] = strconv.Itoa(i); i%50 == 1 {
			want[i] = "data " + names[i]
			s.swap(names[i], "", want[i], 0, true)
		}
	}
	entries, _ := s.load(names...)
	for i, e := range entries {
		if string(e.Data) != want[i] {
			s.Errorf("entry %d is %q, want %q", i, e.Data, want[i])
		}
	}
}

func largeDataIsCut(s subject) {
	large := strings.Repeat("x", 20*fleet.MaxRecordSize)
	cut := large[:fleet.MaxRecordSize+1]
	s.swap("a", "", large, 0, true)
	s.holds("a", cut)
	s.swap("a", cut, "small", 0, true)
	s.holds("a", "small")
}

func dataExpires(s subject) {
	const brief = 100 * time.Millisecond
	// Its first write may expire before the second, on a slow machine.
	s.eventually("a write that lifts an expiry", func() bool {
		s.swap("kept", s.get("kept"), "1", brief, true)
		swapped, _ := s.store.Swap(s.Context(), "kept", fleet.Write{Old: []byte("1"), New: []byte("2")})
		return swapped
	})
	s.swap("long", "", "1", 1<<63-1, true)
	s.swap("brief", "", "1", 0, true)
	s.swap("brief", "1", "2", brief, true)
	s.eventually("the data to expire", func() bool {
		names, _ := s.store.List(s.Context())
		return s.get("brief") == "" && !slices.Contains(names, "brief")
	})
	s.holds("kept", "2")
	s.lists("kept", "long")
	s.swap("brief", "2", "3", 0, false)
	s.swap("brief", "", "3", 0, true)
}

func clockAdvances(s subject) {
	const pause, resolution = 50 * time.Millisecond, 20 * time.Millisecond
	start := time.Now()
	_, first := s.load("a")
	time.Sleep(pause)
	_, second := s.load("a")
	if d, most := second.Sub(first), time.Since(start); d < pause-resolution || d > most+resolution {
		s.Errorf("the store's clock moved by %v while between %v and %v passed", d, pause, most)
	}
}

func watch(s subject) {
	ctx, cancel := context.WithCancel(s.Context())
	defer cancel()
	var heard sync.Map
	ended := make(chan error, 1)
	go func() { ended <- s.store.Watch(ctx, func(name string) { heard.Store(name, true) }) }()
	hears := func(name string) {
		s.eventually(fmt.Sprintf("the hint %.40q", name), func() bool { _, ok := heard.Load(name); return ok })
	}
	if !s.noHints {
		hears("")
		for _, name := range awkwardNames {
			if ok, err := s.store.Swap(ctx, name, fleet.Write{New: []byte("1"), Hint: true}); !ok || err != nil {
				s.Fatalf("Swap with a hint = %v, %v", ok, err)
			}
		}
		for _, name := range awkwardNames {
			hears(name)
		}
	}
	cancel()
	s.eventually("Watch to return", func() bool { return len(ended) > 0 })
	if err := <-ended; err == nil {
		s.Error("Watch returned no reason")
	}
}

func fleetsShare(s subject) {
	var breakers [2]*circuitbreaker.CircuitBreaker
	for i := range breakers {
		f := fleet.New(s.store, fleet.Options{PollInterval: 50 * time.Millisecond, OnError: func(error) {}})
		defer f.Close()
		breakers[i] = circuitbreaker.MustNew(circuitbreaker.Settings{Name: "a"})
		if err := f.Share(s.Context(), breakers[i]); err != nil {
			s.Fatal(err)
		}
	}
	breakers[0].Trip(time.Hour)
	s.eventually("the trip to spread", func() bool { return !breakers[1].Snapshot().RetryAt.IsZero() })
	breakers[1].Reset()
	s.eventually("the reset to spread", func() bool { return breakers[0].Snapshot().RetryAt.IsZero() })
}
