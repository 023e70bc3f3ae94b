//go:build !linux

package pgtest

import (
	"errors"
	"syscall"
)

var errNotLinux = errors.New("its processes can be killed and frozen only on Linux")

func findPrograms() (string, error)           { return "", errNotLinux }
func giveToServer(...string) error            { return errNotLinux }
func processAttributes() *syscall.SysProcAttr { return nil }
func kill(int)                                {}
func freeze(int) (func(), error)              { return nil, errNotLinux }
