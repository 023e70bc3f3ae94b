package pgtest

import (
	"os"
	"syscall"
	"testing"
)

func TestNothingIsLeftOfAFrozenServer(t *testing.T) {
	var s *Server
	var processes []int
	t.Cleanup(func() { // after the server's own
		if s == nil {
			return
		}
		for _, pid := range processes {
			if err := syscall.Kill(pid, 0); err == nil {
				t.Errorf("process %d is left", pid)
			}
		}
		if _, err := os.Stat(s.dir); err == nil {
			t.Errorf("%s is left", s.dir)
		}
	})
	s = Start(t)
	s.Restart()
	s.Freeze()
	processes = append(stopAndListChildren(s.cmd.Process.Pid), s.cmd.Process.Pid)
	if len(processes) < 2 {
		t.Fatal("found none of the server's children")
	}
	for _, pid := range processes {
		if state, _ := status(pid); state != "T" && state != "Z" {
			t.Errorf("process %d of a frozen server is in state %q", pid, state)
		}
	}
}
