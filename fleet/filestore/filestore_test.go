package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/storetest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
)

func newStore(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := New(dir)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestConforms(t *testing.T) {
	storetest.Run(t, storetest.Config{New: func(t *testing.T) fleet.Store { return newStore(t, t.TempDir()) }})
}

func TestProcesses(t *testing.T) {
	fleettest.Run(t, fleettest.Config{
		Start: (*testing.T).TempDir,
		Open:  func(t *testing.T, dir string) fleet.Store { return newStore(t, dir) },
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t *testing.T, s *Store, name string, w fleet.Write) {
	t.Helper()
	if ok, err := s.Swap(t.Context(), name, w); !ok || err != nil {
		t.Fatalf("Swap of %q = %v, %v", name, ok, err)
	}
}

func TestNewRefusesWhatIsNoFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, nil, 0o600))
	for _, dir := range []string{"", path} {
		if _, err := New(dir); err == nil || !strings.Contains(err.Error(), dir) {
			t.Errorf("New(%q) = %v", dir, err)
		}
	}
}

func TestFilesStayInTheFolder(t *testing.T) {
	parent := t.TempDir()
	s := newStore(t, filepath.Join(parent, "store")+string(filepath.Separator))
	for _, name := range []string{"../a", "a/b", "..", filepath.Join(parent, "a")} {
		put(t, s, name, fleet.Write{New: []byte("1")})
	}
	beside, _ := os.ReadDir(parent)
	records, _ := filepath.Glob(filepath.Join(s.dir, "*"+recordSuffix))
	if len(beside) != 1 || len(records) != 4 {
		t.Errorf("the parent holds %v, and the folder %q", beside, records)
	}
}

func TestForceOutlivesTheFolder(t *testing.T) {
	s := newStore(t, filepath.Join(t.TempDir(), "store"))
	f := fleet.New(s, fleet.Options{PollInterval: 20 * time.Millisecond, OnError: func(error) {}})
	defer f.Close()
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "a"})
	must(t, f.Share(t.Context(), cb))
	cb.ForceOpen()
	stored := func() bool { status, _ := fleet.NewAdmin(s).Get(t.Context(), "a"); return status.Forced }
	fleettest.Eventually(t, "the force", stored)
	fleettest.Eventually(t, "the folder to go", func() bool { return os.RemoveAll(s.dir) == nil })
	fleettest.Eventually(t, "the force to be put back", stored)
}

func TestOneBadFileSparesTheOthers(t *testing.T) {
	s := newStore(t, t.TempDir())
	admin := fleet.NewAdmin(s)
	must(t, os.WriteFile(filepath.Join(s.dir, fileOf("damaged")), bytes.Repeat([]byte{0xff}, 1<<20), 0o600))
	must(t, os.Mkdir(filepath.Join(s.dir, fileOf("folder")), 0o700))
	must(t, os.WriteFile(filepath.Join(s.dir, fileOf("good")[:1]+tempSuffix), []byte("half"), 0o400))
	put(t, s, "good", fleet.Write{New: []byte("1")})

	entries, _, err := s.Load(t.Context(), []string{"folder", "good"})
	if err != nil || entries[0].Err == nil || string(entries[1].Data) != "1" {
		t.Errorf("Load = %v, %v", entries, err)
	}
	if _, err := admin.Get(t.Context(), "damaged"); !errors.Is(err, fleet.ErrDamaged) {
		t.Errorf("Get = %v", err)
	}
	_, err = admin.Reset(t.Context(), "damaged")
	must(t, err)
}

func TestHeldLockDelaysOnlyWriters(t *testing.T) {
	s := newStore(t, t.TempDir())
	put(t, s, "a", fleet.Write{New: []byte("1")})
	lock := flock.New(filepath.Join(s.dir, fileOf("a")[:1]+lockSuffix))
	must(t, lock.Lock())
	defer lock.Close()

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if ok, err := s.Swap(ctx, "a", fleet.Write{Old: []byte("1"), New: []byte("2")}); ok || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Swap = %v, %v", ok, err)
	}
	if entries, _, err := s.Load(t.Context(), []string{"a"}); err != nil || string(entries[0].Data) != "1" {
		t.Errorf("Load = %v, %v", entries, err)
	}
}

func TestExpiredFilesAreRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, t.TempDir())
		stranger := filepath.Join(s.dir, "0"+recordSuffix)
		must(t, os.WriteFile(stranger, []byte("\"x\" 1\n"), 0o600))
		for _, w := range []fleet.Write{{TTL: time.Hour}, {}} {
			for i := range 100 { // enough to reach every stripe
				w.New = []byte("1")
				put(t, s, fmt.Sprint(w.TTL, i), w)
			}
			time.Sleep(2 * time.Hour)
		}
		if records, _ := filepath.Glob(filepath.Join(s.dir, "*"+recordSuffix)); len(records) != 101 || records[0] != stranger {
			t.Errorf("%d files are left, want the 100 that never expire and the stranger", len(records))
		}
	})
}

func TestJournalIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, t.TempDir())
		path := filepath.Join(s.dir, journal)
		must(t, os.WriteFile(path, make([]byte, maxJournalSize), 0o600))
		hints := make(chan string, 10)
		go s.Watch(t.Context(), func(name string) { hints <- name }) //nolint:errcheck // it ends with the test
		synctest.Wait()
		for _, name := range []string{"a", "b"} {
			put(t, s, name, fleet.Write{New: []byte("1"), Hint: true})
			time.Sleep(time.Second)
		}
		if got := []string{<-hints, <-hints, <-hints}; !slices.Equal(got, []string{"", "", "b"}) {
			t.Errorf("hints: %q", got)
		}
		if text, _ := os.ReadFile(path); string(text) != "\"a\"\n\"b\"\n" {
			t.Errorf("the journal holds %.40q", text)
		}
	})
}

func TestJournalComesWithTheFirstRecord(t *testing.T) {
	s := newStore(t, t.TempDir())
	_, _, err := s.Load(t.Context(), []string{"a"})
	must(t, err)
	_, err = s.List(t.Context())
	must(t, err)
	if left, err := os.ReadDir(s.dir); err != nil || len(left) > 0 {
		t.Errorf("reading has left %v, %v", left, err)
	}
	put(t, s, "a", fleet.Write{New: []byte("1")})
	_, err = os.Stat(filepath.Join(s.dir, journal))
	must(t, err)
}

func TestListReportsWhatItCannotRead(t *testing.T) {
	for kind, spoil := range map[string]func(path string) error{
		"not a file": func(path string) error { return os.Mkdir(path, 0o700) },
		"damaged":    func(path string) error { return os.WriteFile(path, []byte("\x00\x00"), 0o600) },
	} {
		s := newStore(t, t.TempDir())
		put(t, s, "good", fleet.Write{New: []byte("1")})
		must(t, os.WriteFile(filepath.Join(s.dir, fileOf("empty")), nil, 0o600))
		must(t, os.WriteFile(filepath.Join(s.dir, "stranger"+recordSuffix), []byte("x"), 0o600))
		_, err := s.List(t.Context())
		must(t, err)

		must(t, spoil(filepath.Join(s.dir, fileOf("bad"))))
		if names, err := s.List(t.Context()); !slices.Equal(names, []string{"good"}) || !strings.Contains(fmt.Sprint(err), fileOf("bad")) {
			t.Errorf("%s: List = %q, %v", kind, names, err)
		}
	}
}

func TestListEndsWithWhatNeverExpires(t *testing.T) {
	s := newStore(t, t.TempDir())
	put(t, s, "forced", fleet.Write{New: []byte("1")})
	for i := range 20 {
		put(t, s, fmt.Sprint(i), fleet.Write{New: []byte("1"), TTL: time.Hour})
	}
	if names, err := s.List(t.Context()); err != nil || slices.Index(names, "forced") != 20 {
		t.Errorf("List = %q, %v", names, err)
	}
}

func TestADecisionReachesTheDisk(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("skipped, as Windows cannot sync a folder")
	}
	durable := []string{"folder: false, renamed: false", "folder: true, renamed: true"}
	for name, c := range map[string]struct {
		write fleet.Write
		want  []string
	}{
		"trip":    {fleet.Write{TTL: time.Hour, Hint: true}, durable},
		"force":   {fleet.Write{}, durable},
		"failure": {fleet.Write{TTL: time.Hour}, nil},
	} {
		s := newStore(t, t.TempDir())
		var synced []string
		s.sync = func(f *os.File) error {
			info, err := f.Stat()
			must(t, err)
			_, err = os.Stat(filepath.Join(s.dir, fileOf(name)))
			synced = append(synced, fmt.Sprintf("folder: %v, renamed: %v", info.IsDir(), err == nil))
			return f.Sync()
		}
		c.write.New = []byte("1")
		if put(t, s, name, c.write); !slices.Equal(synced, c.want) {
			t.Errorf("a %s synced %q, want %q", name, synced, c.want)
		}
	}
}

// testdata/released is a folder that the first release wrote.
func TestReleasedLayoutIsReadAndWritten(t *testing.T) {
	const forced, tripped = `pay/é "x"`, "db"
	released := newStore(t, filepath.Join("testdata", "released"))
	got, err := fleet.NewAdmin(released).List(t.Context())
	if err != nil || len(got) != 2 || got[0].Name != tripped || got[0].Left == 0 || got[1].Name != forced || !got[1].Forced {
		t.Fatalf("List = %+v, %v", got, err)
	}

	s := newStore(t, t.TempDir())
	synctest.Test(t, func(t *testing.T) { // time stands still, so the expiry is exact
		for _, name := range []string{forced, tripped} {
			f, err := readFile(openRoot(t, released), fileOf(name))
			must(t, err)
			put(t, s, name, fleet.Write{New: []byte("created"), Hint: true})
			put(t, s, name, fleet.Write{Old: []byte("created"), New: f.data, TTL: max(time.Until(f.expires), 0), Hint: true})
		}
	})
	paths, _ := fs.Glob(openRoot(t, released).FS(), "*")
	for _, path := range paths {
		want, _ := openRoot(t, released).ReadFile(path)
		if got, err := openRoot(t, s).ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
		}
	}
}

func openRoot(t *testing.T, s *Store) *os.Root {
	root, err := s.open()
	must(t, err)
	t.Cleanup(func() { root.Close() })
	return root
}

func TestGroupFindsAForceBesideABadFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newStore(t, t.TempDir())
		admin := fleet.NewAdmin(s)
		_, err1 := admin.Create(t.Context(), "hosts/eu")
		_, err2 := admin.ForceOpen(t.Context(), "hosts/eu")
		hosts, err3 := circuitbreaker.NewGroup(circuitbreaker.Settings{Name: "hosts"}, 10)
		must(t, errors.Join(err1, err2, err3, os.Mkdir(filepath.Join(s.dir, fileOf("bad")), 0o700)))

		f := fleet.New(s, fleet.Options{OnError: func(error) {}})
		defer f.Close()
		must(t, f.ShareGroup(t.Context(), hosts))
		if !hosts.Get("eu").Snapshot().Forced {
			t.Error("the member's first call would pass")
		}
	})
}
