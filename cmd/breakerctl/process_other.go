//go:build !unix

package main

import (
	"os"
	"os/exec"
)

// killWithChildren has no process groups to use here, so only the command itself is killed.
func killWithChildren(*exec.Cmd) {}

// The only signal here is the console's interrupt, which reaches the job by itself.
var relayed = map[os.Signal]bool{os.Interrupt: true}

func sentByTerminal(os.Signal) bool { return true }
