package filestore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// create opens a file, makes it if it is missing, and gives it the folder's owner and access. Otherwise what root
// writes could be out of the reach of the service whose folder it is.
func create(root *os.Root, path string, flag int) (*os.File, error) {
	folder, err := root.Stat(".")
	if err != nil {
		return nil, err
	}
	f, err := root.OpenFile(path, flag|os.O_CREATE, 0o666)
	if err == nil {
		adoptFile(f, folder)
	}
	return f, err
}

// touch is create for a file that is closed at once.
func touch(root *os.Root, path string, flag int) error {
	f, err := create(root, path, flag)
	if err != nil {
		return err
	}
	return f.Close()
}

// makeFolder is [os.MkdirAll], except that each new folder takes the owner of the one above it.
func makeFolder(dir string) error {
	_, err := os.Stat(dir)
	above := filepath.Dir(dir)
	if !errors.Is(err, fs.ErrNotExist) || above == dir {
		return err
	}
	if err := makeFolder(above); err != nil {
		return err
	}
	parent, err := os.Stat(above)
	if err != nil {
		return err
	}
	err = os.Mkdir(dir, 0o777)
	if errors.Is(err, fs.ErrExist) { // another process was quicker
		return nil
	}
	if err == nil {
		adoptFolder(dir, parent)
	}
	return err
}
