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

// A silentExit is an exit code that needs no complaint.
type silentExit int

func (e silentExit) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

var errInterrupted = errors.New("interrupted")

// A usageError is a mistake in the arguments or the environment. Nothing has been changed.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(err error) int {
	if code, ok := errors.AsType[silentExit](err); ok {
		return int(code)
	}
	if e, ok := errors.AsType[startError](err); ok {
		return e.code
	}
	switch {
	case err == nil:
		return exitOK
	case errors.Is(err, errInterrupted):
		return exitInterrupted
	case errors.As(err, new(usageError)):
		return exitUsage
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
