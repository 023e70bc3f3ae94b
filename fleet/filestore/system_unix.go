//go:build unix

package filestore

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// adoptFile does what it has the right to do: only root can give a file away, and only its owner can change its mode.
func adoptFile(f *os.File, folder fs.FileInfo) {
	info, err := f.Stat()
	if err != nil {
		return
	}
	has, wants := info.Sys().(*syscall.Stat_t), folder.Sys().(*syscall.Stat_t)
	if has.Nlink != 1 {
		return // it is also a file somewhere else, which root must not give away
	}
	mode := folder.Mode().Perm() & 0o666
	if folder.Mode()&fs.ModeSticky != 0 {
		mode &^= 0o022 // such a folder does not let users change each other's files
	}
	var groupErr, ownerErr error
	if has.Gid != wants.Gid {
		groupErr = f.Chown(-1, int(wants.Gid))
	}
	if has.Uid != wants.Uid {
		ownerErr = f.Chown(int(wants.Uid), -1)
	}
	groupLeftOut := groupErr != nil && mode&0o040 != 0
	ownerLeftOut := ownerErr != nil && wants.Uid != 0 // root needs no rights
	if groupLeftOut || ownerLeftOut {
		mode |= 0o004 // so that they can read and lock it; the folder still keeps everyone else out
	}
	if info.Mode().Perm() != mode {
		_ = f.Chmod(mode)
	}
}

// adoptFolder has no effect unless the process has the right, as root has.
func adoptFolder(dir string, parent fs.FileInfo) {
	owner := parent.Sys().(*syscall.Stat_t)
	_ = os.Lchown(dir, int(owner.Uid), int(owner.Gid))
}

func syncFolder(root *os.Root, sync func(*os.File) error) error {
	folder, err := root.Open(".")
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := sync(folder); !errors.Is(err, syscall.EINVAL) { // which means that the file system cannot
		return err
	}
	return nil
}
