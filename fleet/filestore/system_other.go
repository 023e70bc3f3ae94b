//go:build !unix

package filestore

import (
	"io/fs"
	"os"
)

// On Windows a new file inherits its folder's access list, and a folder cannot be synced.

func adoptFile(*os.File, fs.FileInfo)                 {}
func adoptFolder(string, fs.FileInfo)                 {}
func syncFolder(*os.Root, func(*os.File) error) error { return nil }
