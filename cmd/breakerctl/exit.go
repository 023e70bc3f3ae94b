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
	exitOK          = 0
	exitUnhealthy   = 1
	exitUsage       = 2
	exitUnknown     = 3
	exitStore       = 4
	exitForced      = 5
	exitInterrupted = 130
)

var errInterrupted = errors.New("interrupted")

// A usageError is a mistake in the arguments or the environment. Nothing has been changed.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

func exitCode(err error) int {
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
