package main

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// newTerminal returns both ends of a pseudo-terminal.
func newTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { keyboard.Close() })
	must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}

func TestRunOnATerminal(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	keyboard, terminal := newTerminal(t)
	const script = `read word; trap 'echo interrupted' INT; trap 'exit 9' TERM; echo "read $word"; while :; do sleep 0.02; done`
	cmd := s.command(jobArgs(script)...)
	cmd.Stdin, cmd.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	d := s.launch(cmd)
	fmt.Fprintln(keyboard, "yes")
	d.await("read yes")

	// While breakerctl is stopped the job deals with its own Ctrl-C, so a second one could not merge with it.
	must(t, cmd.Process.Signal(syscall.SIGSTOP))
	fmt.Fprint(keyboard, "\x03")
	d.await("interrupted")
	must(t, cmd.Process.Signal(syscall.SIGCONT))
	must(t, cmd.Process.Signal(syscall.SIGTERM))
	for d.lines.Scan() {
		if strings.Contains(d.lines.Text(), "interrupted") {
			t.Error("the job got Ctrl-C twice")
		}
	}
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 9 || s.status().Failures != 0 {
		t.Errorf("it ended with %v, and the breaker is %+v", cmd.ProcessState, s.status())
	}
}
