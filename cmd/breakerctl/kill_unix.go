//go:build unix

package main

import (
	"os/exec"
	"syscall"
)

// killWithChildren keeps a script that hangs from leaving a process behind at every check.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
