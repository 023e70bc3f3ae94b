package pgtest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// nobody is the user and group that run the server for root, as PostgreSQL refuses to run as root.
const nobody = 65534

// findPrograms returns the folder of initdb and postgres, which Debian keeps off the PATH.
func findPrograms() (string, error) {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	initdb, err := exec.LookPath("initdb")
	return filepath.Dir(initdb), err
}

func giveToServer(paths ...string) (err error) {
	if os.Geteuid() == 0 {
		for _, path := range paths {
			err = errors.Join(err, os.Chown(path, nobody, nobody))
		}
	}
	return err
}

// processAttributes keep a test that panics or times out from leaving its server behind.
func processAttributes() *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Geteuid() == 0 {
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attributes
}

// kill spares the server's main process the SIGKILL, so that it reaps its children and frees its shared memory.
func kill(server int) {
	for _, child := range stopAndListChildren(server) {
		_ = syscall.Kill(child, syscall.SIGKILL)
	}
	_ = syscall.Kill(server, syscall.SIGQUIT)
	_ = syscall.Kill(server, syscall.SIGCONT)
}

// freeze leaves the thawing to a shell that waits for its input to close, which also happens if the test dies.
func freeze(server int) (thaw func(), err error) {
	shell := exec.Command("sh", "-c", `read -r line; kill -CONT "$@"`, "sh")
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of the terminal's interrupt
	input, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	processes := append(stopAndListChildren(server), server)
	for _, pid := range processes {
		shell.Args = append(shell.Args, strconv.Itoa(pid))
	}
	if err := shell.Start(); err != nil {
		return nil, err
	}
	for _, pid := range processes {
		stop(pid)
	}
	return func() { input.Close(); _ = shell.Wait() }, nil
}

// stopAndListChildren stops the server's main process first, so that it starts and reaps no child meanwhile. Each
// child has a session of its own, so no process group covers them.
func stopAndListChildren(server int) (children []int) {
	stop(server)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, parent := status(pid); parent == server {
				children = append(children, pid)
			}
		}
	}
	return children
}

// stop returns once the process has stopped or ended.
func stop(pid int) {
	_ = syscall.Kill(pid, syscall.SIGSTOP)
	for state, _ := status(pid); strings.ContainsAny(state, "RSD"); state, _ = status(pid) {
		time.Sleep(time.Millisecond)
	}
}

// status returns a process's state and parent, or zeros if it has gone.
func status(pid int) (state string, parent int) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(stat)[strings.LastIndexByte(string(stat), ')')+1:]) // those after its name
	if err != nil || len(fields) < 2 {
		return "", 0
	}
	parent, _ = strconv.Atoi(fields[1])
	return fields[0], parent
}
