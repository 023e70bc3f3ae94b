package filestore

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// These users and groups need not exist.
const (
	service, serviceGroup = 60001, 60011
	operator, operators   = 60002, 60012
)

// folderOf makes a folder that belongs to the service, and sets a strict umask.
func folderOf(t *testing.T, group int, mode fs.FileMode) string {
	if os.Geteuid() != 0 {
		t.Skip("skipped, as only root can act as other users")
	}
	dir, err := os.MkdirTemp("", "filestore-test-") // the folder above t.TempDir keeps other users out
	must(t, err)
	umask := syscall.Umask(0o027)
	t.Cleanup(func() {
		syscall.Umask(umask)
		os.RemoveAll(dir)
	})
	must(t, os.Chown(dir, service, group))
	must(t, os.Chmod(dir, mode))
	return dir
}

// as calls fn on a thread that has one user's rights to files. The thread ends with fn.
func as(user, group int, fn func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		_, _ = syscall.Setfsgid(group), syscall.Setfsuid(user)
		done <- fn()
	}()
	return <-done
}

func access(t *testing.T, path string) string {
	info, err := os.Stat(path)
	must(t, err)
	owner := info.Sys().(*syscall.Stat_t)
	return fmt.Sprint(owner.Uid, owner.Gid, info.Mode().Perm())
}

func swap(t *testing.T, s *Store, old, next string) func() error {
	return func() error {
		ok, err := s.Swap(t.Context(), "a", fleet.Write{Old: []byte(old), New: []byte(next), Hint: true})
		if !ok {
			return fmt.Errorf("the write over %q was lost: %w", old, err)
		}
		return err
	}
}

func TestRootsFilesTakeTheFoldersOwnerAndAccess(t *testing.T) {
	for folder, file := range map[fs.FileMode]fs.FileMode{0o700: 0o600, 0o755: 0o644, 0o770: 0o660, 0o777 | fs.ModeSticky: 0o644} {
		s := newStore(t, folderOf(t, serviceGroup, folder))
		must(t, swap(t, s, "", "1")())
		paths, _ := filepath.Glob(filepath.Join(s.dir, "*"))
		if len(paths) != 4 {
			t.Errorf("the folder holds %q, want a record, a lock, a marker and the journal", paths)
		}
		for _, path := range paths {
			if got, want := access(t, path), fmt.Sprint(service, serviceGroup, file); got != want {
				t.Errorf("in a folder of mode %v, %s is %s, want %s", folder, filepath.Base(path), got, want)
			}
		}
		must(t, as(service, serviceGroup, swap(t, s, "1", "2")))
	}
}

func TestRootMakesAFolderForTheOwnerAbove(t *testing.T) {
	s := newStore(t, filepath.Join(folderOf(t, serviceGroup, 0o750), "state", "breakers"))
	must(t, swap(t, s, "", "1")())
	must(t, as(service, serviceGroup, swap(t, s, "1", "2")))
}

func TestRootHandsOverTheFilesThatItHadKept(t *testing.T) {
	s := newStore(t, folderOf(t, serviceGroup, 0o750))
	for _, path := range []string{fileOf("a")[:1] + lockSuffix, journal} {
		must(t, os.WriteFile(filepath.Join(s.dir, path), nil, 0o600))
	}
	must(t, swap(t, s, "", "1")())
	must(t, as(service, serviceGroup, swap(t, s, "1", "2")))
}

func TestRootKeepsAFileThatIsLinkedFromElsewhere(t *testing.T) {
	dir := folderOf(t, serviceGroup, 0o750)
	s, other := newStore(t, filepath.Join(dir, "breakers")), filepath.Join(dir, "other")
	must(t, os.WriteFile(other, nil, 0o600))
	must(t, os.Link(other, filepath.Join(s.dir, fileOf("a")[:1]+lockSuffix)))
	before := access(t, other)
	must(t, swap(t, s, "", "1")())
	if after := access(t, other); after != before {
		t.Errorf("it went from %s to %s", before, after)
	}
}

func TestOwnerAndGroupTakeTurns(t *testing.T) {
	for mode, notifies := range map[fs.FileMode]bool{0o770: false, 0o770 | fs.ModeSetgid: true} {
		s := newStore(t, folderOf(t, operators, mode))
		must(t, as(service, serviceGroup, swap(t, s, "", "1")))
		if err := as(operator, operators, swap(t, s, "1", "2")); (err == nil) != notifies {
			t.Errorf("in a folder of mode %v, the operator's write returned %v", mode, err)
		}
		must(t, as(service, serviceGroup, swap(t, s, "2", "3")))
	}
}
