package filestore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

const (
	recordSuffix = ".record"
	lockSuffix   = ".lock"
	tempSuffix   = ".new"
	tidiedSuffix = ".tidied"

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
	if _, f.data, _ = bytes.Cut(content, []byte("\n")); expires != 0 {
		f.expires = time.UnixMilli(expires)
	}
	return f, nil
}

// write replaces path by way of temp. The caller holds the lock that guards both.
func (f file) write(root *os.Root, temp, path string, durable bool) error {
	var expires int64
	if !f.expires.IsZero() {
		expires = f.expires.UnixMilli()
	}
	_ = root.Remove(temp) // a killed writer's, perhaps of another user; if it stays, creating fails and says so
	w, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err != nil {
		return err
	}
	if _, err = fmt.Fprintf(w, header+"%s", f.name, expires, f.data); err == nil && durable {
		err = w.Sync()
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return err
	}
	return root.Rename(temp, path)
}

// eachFile passes over the files that it cannot read.
func eachFile(ctx context.Context, root *os.Root, prefix string, fn func(path string, f file)) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	if err != nil {
		return err
	}
	for _, e := range entries {
		if path := e.Name(); ctx.Err() == nil && strings.HasPrefix(path, prefix) && strings.HasSuffix(path, recordSuffix) {
			if f, err := readFile(root, path); err == nil {
				fn(path, f)
			}
		}
	}
	return ctx.Err()
}

// tidy removes a stripe's expired files. The caller holds its lock. What it misses is invisible, and is removed
// another time.
func tidy(ctx context.Context, root *os.Root, stripe string) {
	marker := stripe + tidiedSuffix
	if info, err := root.Stat(marker); err == nil && time.Since(info.ModTime()).Abs() < tidyInterval {
		return
	}
	_ = root.Remove(marker)
	_ = root.WriteFile(marker, nil, fileMode)
	_ = eachFile(ctx, root, stripe, func(path string, f file) {
		if f.expired() && fileOf(f.name) == path {
			_ = root.Remove(path)
		}
	})
}
