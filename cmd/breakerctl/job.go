package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/circuitbreaker/circuitbreaker"
)

// cannotStart keeps only the innermost cause, as the others quote the program, which may hold a password.
func cannotStart(program string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
	}
	const format = "%s is not a program that can be run: %w (no shell is used: give each argument apart)"
	return exitError{fmt.Errorf(format, programName(program), err), code}
}

// A job is the program that run guards. It has this process's input, output and process group, so a terminal and a
// service manager treat it as if it had been started directly.
type job struct {
	cmd     *exec.Cmd
	signals chan os.Signal
}

// newJob starts to catch signals, and holds them until the job runs.
func newJob(args []string) (job, error) {
	if _, err := exec.LookPath(args[0]); err != nil {
		return job{}, cannotStart(args[0], err)
	}
	j := job{cmd: exec.Command(args[0], args[1:]...), signals: make(chan os.Signal, len(relayed))}
	j.cmd.Stdin, j.cmd.Stdout, j.cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	for sig := range relayed {
		if !signal.Ignored(sig) { // as under nohup, where the job must inherit that
			signal.Notify(j.signals, sig)
		}
	}
	return j, nil
}

// run settles permit with the job's result, and returns its exit code as an error.
func (j job) run(permit *circuitbreaker.Permit) error {
	if err := j.cmd.Start(); err != nil {
		permit.Cancel()
		return cannotStart(j.cmd.Args[0], err)
	}
	stopped := make(chan bool)
	go func() { stopped <- j.relay() }()
	err := j.cmd.Wait()
	signal.Stop(j.signals) // it first delivers those that have arrived
	close(j.signals)
	wasStopped := <-stopped

	switch {
	case err == nil:
		permit.Done(nil)
		return nil
	case wasStopped: // that says nothing of the upstream
		permit.Cancel()
	default:
		permit.Fail(err)
	}
	if status, ok := j.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return exitError{errSilent, exitSignalBase + int(status.Signal())}
	}
	return exitError{errSilent, j.cmd.ProcessState.ExitCode()}
}

// relay passes signals on to the job, and reports whether any asked it to stop.
func (j job) relay() (stopped bool) {
	for sig := range j.signals {
		stopped = stopped || relayed[sig]
		if !sentByTerminal(sig) {
			_ = j.cmd.Process.Signal(sig) // it may have ended
		}
	}
	return stopped
}
