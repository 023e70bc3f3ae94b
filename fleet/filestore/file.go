package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

const (
	recordSuffix = ".record"
	lockSuffix   = ".lock"
	tempSuffix   = ".new"
	tidiedSuffix = ".tidied"

	// bulletinFile starts with no hex digit, so it has a lock of its own and is not listed.
	bulletinFile = "latest-commands"

	// header is a file's first line: its name, and when it expires in Unix milliseconds, or 0.
	header = "%q %d\n"
	// maxFileSize allows for a name in which every byte is escaped.
	maxFileSize = 4*fleet.MaxNameSize + 64 + fleet.MaxRecordSize

	// tidyInterval is how often a stripe's expired files are removed, by whoever next writes to it.
	tidyInterval = time.Hour
)

// A file is one record on disk.
type file struct {
	name    string
	expires time.Time // zero for never
	data    []byte
}

func (f file) expired() bool { return !f.expires.IsZero() && !time.Now().Before(f.expires) }

func (f file) live() []byte {
	if f.expired() {
		return nil
	}
	return f.data[:min(len(f.data), fleet.MaxRecordSize+1)]
}

// readFile takes all of a file that has no header as data, for the fleet to judge.
func readFile(root *os.Root, path string) (file, error) {
	r, err := root.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return file{}, nil
	}
	if err != nil {
		return file{}, err
	}
	defer r.Close()
	content, err := io.ReadAll(io.LimitReader(r, maxFileSize))
	if err != nil {
		return file{}, err
	}
	var f file
	var expires int64
	if _, err := fmt.Fscanf(bytes.NewReader(content), header, &f.name, &expires); err != nil {
		return file{data: content}, nil
	}
	_, f.data, _ = bytes.Cut(content, []byte("\n"))
	if expires != 0 {
		f.expires = time.UnixMilli(expires)
	}
	return f, nil
}

// write replaces path by way of temp. The caller holds the lock that guards both.
func (f file) write(root *os.Root, temp, path string, sync func(*os.File) error) error {
	var expires int64
	if !f.expires.IsZero() {
		expires = f.expires.UnixMilli()
	}
	_ = root.Remove(temp) // a killed writer's, perhaps of another user; if it stays, creating fails and says so
	w, err := create(root, temp, os.O_WRONLY|os.O_EXCL)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(w, header+"%s", f.name, expires, f.data)
	if err == nil {
		err = sync(w)
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	if err := root.Rename(temp, path); err != nil {
		return err
	}
	return syncFolder(root, sync) // until then a power cut can undo the rename
}

// recordFile matches what fileOf returns for a breaker.
var recordFile = regexp.MustCompile(`^[0-9a-f]{64}\` + recordSuffix + `$`)

// eachFile calls fn with every record whose file name starts with prefix. It goes on past those that it cannot read,
// and then reports the first of them.
func eachFile(ctx context.Context, root *os.Root, prefix string, fn func(path string, f file)) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	var unreadable []error
	for _, e := range entries {
		path := e.Name()
		if ctx.Err() != nil || !strings.HasPrefix(path, prefix) || !recordFile.MatchString(path) {
			continue
		}
		f, err := readFile(root, path)
		switch {
		case err != nil:
			unreadable = append(unreadable, err)
		case fileOf(f.name) == path:
			fn(path, f)
		case len(f.data) > 0: // an empty file holds no record, like one that has just been removed
			unreadable = append(unreadable, fmt.Errorf("the first line of %s is damaged", path))
		}
	}
	if ctx.Err() != nil || len(unreadable) == 0 {
		return ctx.Err()
	}
	return fmt.Errorf("%d of the records in %s cannot be read; the first: %w", len(unreadable), root.Name(), unreadable[0])
}

// tidy removes a stripe's expired files. The caller holds its lock. What it misses is invisible, and is removed
// another time.
func tidy(ctx context.Context, root *os.Root, stripe string) {
	marker := stripe + tidiedSuffix
	if info, err := root.Stat(marker); err == nil && time.Since(info.ModTime()).Abs() < tidyInterval {
		return
	}
	_ = root.Remove(marker)
	_ = touch(root, marker, os.O_WRONLY)
	_ = eachFile(ctx, root, stripe, func(path string, f file) {
		if f.expired() {
			_ = root.Remove(path)
		}
	})
}
