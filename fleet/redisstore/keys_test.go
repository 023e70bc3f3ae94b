package redisstore_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const index = "circuitbreaker:{fleet}:names"

func put(t *testing.T, store fleet.Store, name string, w fleet.Write) {
	t.Helper()
	if ok, err := store.Swap(t.Context(), name, w); !ok || err != nil {
		t.Fatalf("Swap = %v, %v", ok, err)
	}
}

func listed(t *testing.T, store fleet.Store, want ...string) bool {
	names, err := store.List(t.Context())
	slices.Sort(names)
	return err == nil && slices.Equal(names, want)
}

// What the first release stored must open whole.
func TestReleasedLayoutIsReadAndWritten(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	store := redisstore.New(dial(t, s.Addr), redisstore.Options{})
	s.Do("SET", key, "1")
	s.Do("ZADD", index, "+inf", name, "1000", "expired", strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10), "live")
	if entries, _, err := store.Load(t.Context(), []string{name}); err != nil || string(entries[0].Data) != "1" || !listed(t, store, "live", name) {
		t.Fatalf("Load = %q, %v, or the list is wrong", entries, err)
	}

	put(t, store, name, fleet.Write{Old: []byte("1"), New: []byte("2"), TTL: time.Hour})
	score, _ := strconv.ParseInt(s.Do("ZSCORE", index, name), 10, 64)
	if left := time.Until(time.UnixMilli(score)); s.Do("GET", key) != "2" || left < 50*time.Minute || left > time.Hour {
		t.Errorf("the record is %q, and is listed for %v", s.Do("GET", key), left)
	}
}

func TestPollsKeepTheIndexFromLookingIdle(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--maxmemory-policy", "allkeys-lru")
	store := redisstore.New(dial(t, s.Addr), redisstore.Options{})
	put(t, store, name, fleet.Write{New: []byte("1")})
	dump := s.Do("DUMP", index)
	s.Do("RESTORE", index, "0", dump, "REPLACE", "IDLETIME", "3600")
	if _, _, err := store.Load(t.Context(), []string{name}); err != nil {
		t.Fatal(err)
	}
	if idle, _ := strconv.Atoi(s.Do("OBJECT", "IDLETIME", index)); idle > 600 {
		t.Errorf("after a poll, the index has been idle for %d s", idle)
	}
}

func TestEveryWritePutsItsNameBack(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	store := redisstore.New(dial(t, s.Addr), redisstore.Options{})
	for _, step := range []string{">1", ">1", "1>1", "1>2"} {
		s.Do("DEL", index)
		old, next, _ := strings.Cut(step, ">")
		if put(t, store, name, fleet.Write{Old: []byte(old), New: []byte(next)}); !listed(t, store, name) {
			t.Errorf("after a write from %q to %q the name is not listed", old, next)
		}
	}
}

func TestRunningProcessesPutBackWhatIsEvicted(t *testing.T) {
	t.Parallel()
	for kind, evict := range map[string]func(*redistest.Server){
		"Index": func(s *redistest.Server) { s.Do("DEL", index) },
		"Everything": func(s *redistest.Server) {
			s.Do("CONFIG", "SET", "maxmemory", "1")
			fleettest.Eventually(t, "the eviction", func() bool { return s.Do("DBSIZE") == "0" })
			s.Do("CONFIG", "SET", "maxmemory", "0")
		},
	} {
		s := redistest.Start(t, "--maxmemory-policy", "allkeys-lru")
		store := redisstore.New(dial(t, s.Addr), redisstore.Options{})
		share := func() *circuitbreaker.Group {
			f := fleet.New(store, fleet.Options{PollInterval: 20 * time.Millisecond, OnError: func(error) {}})
			t.Cleanup(func() { f.Close() })
			hosts, err := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts"}, 10)
			if err == nil {
				err = f.ShareGroup(t.Context(), hosts)
			}
			if err != nil {
				t.Fatal(err)
			}
			return hosts
		}
		share().Get("eu").ForceOpen()
		isListed := func() bool {
			statuses, _ := fleet.NewAdmin(store).List(t.Context())
			return len(statuses) == 1 && statuses[0].Forced
		}
		fleettest.Eventually(t, "the force", isListed)
		evict(s)
		fleettest.Eventually(t, "the force to be listed again after losing "+kind, isListed)
		// On a busy machine the store may take longer than ShareGroup waits, so it is tried with further processes.
		fleettest.Eventually(t, "a new process that refuses its first call", func() bool { return share().Get("eu").Snapshot().Forced })
	}
}
