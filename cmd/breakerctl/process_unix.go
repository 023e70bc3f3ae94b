//go:build unix

package main

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// killWithChildren keeps a script that hangs from leaving a process behind at every check.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}

// relayed holds the signals that a job is sent, and whether each asks it to stop.
var relayed = map[os.Signal]bool{
	syscall.SIGINT: true, syscall.SIGTERM: true, syscall.SIGHUP: true, syscall.SIGQUIT: true,
	syscall.SIGUSR1: false, syscall.SIGUSR2: false,
}

// sentByTerminal reports whether sig is from a key, such as Ctrl-C, and so has reached the job already. Many programs
// skip their cleaning up if they get it twice.
func sentByTerminal(sig os.Signal) bool {
	if sig != syscall.SIGINT && sig != syscall.SIGQUIT {
		return false
	}
	own, _ := unix.Getpgid(0)
	for _, fd := range []int{unix.Stdin, unix.Stdout, unix.Stderr} {
		if foreground, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP); err == nil && foreground == own {
			return true
		}
	}
	return false
}
