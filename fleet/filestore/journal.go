package filestore

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// The journal carries the hints, a quoted name on each line. Following one file costs the same however many records
// there are, and needs none of the system's scarce file watches.
const (
	journal        = "changes"
	maxJournalSize = 1 << 20
	journalPoll    = 25 * time.Millisecond
)

// announce empties a full journal first. Watchers see it shrink, and take it that they have missed something.
func announce(root *os.Root, name string) error {
	if info, err := root.Stat(journal); err == nil && info.Size() >= maxJournalSize {
		if err := touch(root, journal, os.O_WRONLY|os.O_TRUNC); err != nil {
			return err
		}
	}
	w, err := create(root, journal, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return err
	}
	_, err = w.WriteString(strconv.Quote(name) + "\n")
	return errors.Join(err, w.Close())
}

// Watch implements [fleet.Store].
func (s *Store) Watch(ctx context.Context, changed func(name string)) error {
	path := filepath.Join(s.dir, journal)
	tick := time.NewTicker(journalPoll)
	defer tick.Stop()
	read := int64(-1) // how much of the journal has been passed on; negative before the first look
	for {
		var size int64
		info, err := os.Stat(path)
		if err == nil {
			size = info.Size()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return wrap(err)
		}
		if read < 0 || size < read || size-read > maxJournalSize {
			read = size
			changed("")
		} else if size > read {
			n, err := replay(path, read, size, changed)
			if err != nil {
				return wrap(err)
			}
			read += n
		}
		select {
		case <-tick.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// replay passes on the whole lines between two offsets, and returns their length. A line that makes no sense
// unquotes to "", which is the hint that something was missed.
func replay(path string, from, to int64, changed func(name string)) (int64, error) {
	r, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	text := make([]byte, to-from)
	n, _ := r.ReadAt(text, from) // short if the journal has just been emptied, which the next look shows
	text = text[:bytes.LastIndexByte(text[:n], '\n')+1]
	for line := range bytes.Lines(text) {
		name, _ := strconv.Unquote(string(line[:len(line)-1]))
		changed(name)
	}
	return int64(len(text)), nil
}
