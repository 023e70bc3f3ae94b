//go:build !unix

package main

import "os/exec"

// killWithChildren has no process groups to use here, so only the command itself is killed.
func killWithChildren(*exec.Cmd) {}
