package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/guard"
)

// Scripts rely on these.
const (
	exitOK        = 0
	exitUnhealthy = 1
	exitUsage     = 2
	exitUnknown   = 3
	exitStore     = 4
	exitForced    = 5
	exitSkipped   = 75 // EX_TEMPFAIL of sysexits.h

	// These are as in a shell.
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignalBase  = 128
	exitInterrupted = 130
)

// An exitError ends the program with a code of its own.
type exitError struct {
	error
	code int
}

// errSilent is for an exit code that needs no complaint.
var errSilent = errors.New("nothing to report")

func (e exitError) Unwrap() error { return e.error }

// usage is for a mistake in the arguments or the environment. Nothing has been changed.
func usage(err error) error { return exitError{err, exitUsage} }

func usagef(format string, args ...any) error { return usage(fmt.Errorf(format, args...)) }

func exitCode(err error) int {
	if e, ok := errors.AsType[exitError](err); ok {
		return e.code
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, guard.ErrUnhealthy):
		return exitUnhealthy
	case errors.Is(err, fleet.ErrUnknown):
		return exitUnknown
	case errors.Is(err, fleet.ErrForced):
		return exitForced
	}
	return exitStore
}

// complain is the only writer to standard error.
func complain(err error) { fmt.Fprintln(os.Stderr, "breakerctl:", message(err)) }
