// Package filestore keeps a fleet's records in a folder, for processes on one host.
//
// Each record is one file, named by the hash of its name and replaced atomically, so readers take no lock and a
// writer that is killed leaves the old record or the new. The folder must be on a local file system. Its owner and
// mode decide who takes part: every file takes them, whoever writes it and whatever their umask.
package filestore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// lockRetry is how often a writer tries a lock that is taken.
const lockRetry = 2 * time.Millisecond

// A Store is a [fleet.Store] in a folder. It holds no file open, and needs no closing.
type Store struct {
	dir  string
	sync func(*os.File) error // tests replace it, to see what reaches the disk and when
}

var _ fleet.Store = (*Store)(nil)

// New returns a store in dir, which it creates if need be. Nothing is put there until the first write.
func New(dir string) (*Store, error) {
	if dir == "" {
		return nil, errors.New("filestore: the folder's path is empty")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, wrap(err)
	}
	s := &Store{dir: dir, sync: (*os.File).Sync}
	root, err := s.open()
	if err != nil {
		return nil, wrap(err)
	}
	return s, wrap(root.Close())
}

// open is called for each operation, since the folder may have been removed. On Windows, only files opened through
// a Root can be replaced while they are being read.
func (s *Store) open() (*os.Root, error) {
	if err := makeFolder(s.dir); err != nil {
		return nil, err
	}
	return os.OpenRoot(s.dir)
}

// Load implements [fleet.Store].
func (s *Store) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	root, err := s.open()
	if err != nil {
		return nil, time.Time{}, wrap(err)
	}
	defer root.Close()
	entries := make([]fleet.Entry, len(names))
	for i, name := range names {
		f, err := readFile(root, fileOf(name))
		entries[i] = fleet.Entry{Data: f.live(), Err: wrap(err)}
	}
	return entries, time.Now().Round(0), wrap(ctx.Err())
}

// Swap implements [fleet.Store].
func (s *Store) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	root, err := s.open()
	if err != nil {
		return false, wrap(err)
	}
	defer root.Close()

	path := fileOf(name)
	stripe := path[:1]
	lock, err := lockStripe(ctx, root, stripe)
	if err != nil {
		return false, fmt.Errorf("filestore: locking %s: %w", filepath.Join(s.dir, stripe+lockSuffix), err)
	}
	defer lock.Close()

	was, err := readFile(root, path)
	if err != nil {
		return false, wrap(err)
	}
	if held := was.live(); !bytes.Equal(held, w.Old) {
		return bytes.Equal(held, w.New), nil
	}
	next := file{name: name, data: w.New}
	if w.TTL > 0 {
		next.expires = time.Now().Add(w.TTL)
	}
	// Only a decision, or a record that is kept for ever, is worth waiting for the disk.
	sync := s.sync
	if !w.Hint && w.TTL > 0 {
		sync = func(*os.File) error { return nil }
	}
	if err := next.write(root, stripe+tempSuffix, path, sync); err != nil {
		return false, wrap(err)
	}
	if w.Hint {
		err = announce(root, name)
	} else if len(w.Old) == 0 {
		// Made with the program's first record, the journal is its user's even where an operator cannot give files away.
		_ = touch(root, journal, os.O_WRONLY)
	}
	tidy(ctx, root, stripe)
	return true, wrap(err)
}

// lockStripe locks the records whose file names start with one character. Lock files can never be removed safely, so
// there are just 17. A Flock does not exclude the goroutines that share it, so each write has its own.
func lockStripe(ctx context.Context, root *os.Root, stripe string) (*flock.Flock, error) {
	if err := touch(root, stripe+lockSuffix, os.O_RDONLY); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(root.Name(), stripe+lockSuffix))
	_, err := lock.TryLockContext(ctx, lockRetry)
	return lock, err
}

// List implements [fleet.Store]. Records that never expire come last.
func (s *Store) List(ctx context.Context) ([]string, error) {
	root, err := s.open()
	if err != nil {
		return nil, wrap(err)
	}
	defer root.Close()
	var expiring, lasting []string
	err = eachFile(ctx, root, "", func(_ string, f file) {
		switch {
		case len(f.live()) == 0:
		case f.expires.IsZero():
			lasting = append(lasting, f.name)
		default:
			expiring = append(expiring, f.name)
		}
	})
	return append(expiring, lasting...), wrap(err)
}

// fileOf hashes, so that any name is safe on any file system, whether or not that tells capitals apart.
func fileOf(name string) string {
	if name == fleet.BulletinName {
		return bulletinFile
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:]) + recordSuffix
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("filestore: %w", err)
}
