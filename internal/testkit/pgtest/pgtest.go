// Package pgtest runs real PostgreSQL servers for tests, on loopback, and ends them with the test.
package pgtest

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	host       = "127.0.0.1"
	startLimit = 2 * time.Minute // generous, for a busy machine
)

// A Server is one PostgreSQL server with a data folder of its own. Its methods fail the test that started it.
type Server struct {
	Addr string // host:port
	URL  string // postgres://…, for the superuser and the database "postgres"

	t        testing.TB
	bin, dir string
	port     string
	args     []string
	cmd      *exec.Cmd // nil while the server is down
	thaw     func()    // nil unless the server is frozen
}

// Start makes a database and starts a server for it on a free port. Each setting is a "name=value" of
// postgresql.conf. Start skips the test if PostgreSQL is not installed or the system is not Linux, or fails it if the
// variable CI is set too.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	bin, err := findPrograms()
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("CI is set, so this test must run: %v", err)
	} else if err != nil {
		t.Skipf("skipped, as it needs a real PostgreSQL: %v", err)
	}
	// The server's user may be unable to enter t.TempDir.
	dir, err := os.MkdirTemp("", "pgtest")
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{t: t, bin: bin, dir: dir}
	t.Cleanup(func() {
		s.Kill()
		if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	for _, setting := range append([]string{
		"listen_addresses=" + host, "unix_socket_directories=", "fsync=off", "shared_buffers=16MB",
		"dynamic_shared_memory_type=mmap", // in the folder, so that it goes with the folder
		"restart_after_crash=off",
	}, settings...) {
		s.args = append(s.args, "-c", setting)
	}
	password := rand.Text()
	if err := s.initialize(password); err != nil {
		t.Fatal(err)
	}
	for range 10 {
		// These ports are below those that the system hands out, so a server can get its own back after a restart.
		s.port = strconv.Itoa(10000 + mathrand.N(10000))
		if err = s.launch(); err == nil {
			s.Addr = net.JoinHostPort(host, s.port)
			s.URL = "postgres://postgres:" + password + "@" + s.Addr + "/postgres?sslmode=disable"
			return s
		}
	}
	t.Fatal(err)
	return nil
}

// command prepares one of PostgreSQL's programs, out of reach of the PG variables that name the user's own cluster.
func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append([]string{"-D", "data"}, args...)...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.dir, []string{"LC_ALL=C"}, processAttributes()
	return cmd
}

func (s *Server) initialize(password string) error {
	if err := os.WriteFile(filepath.Join(s.dir, "password"), []byte(password), 0o600); err != nil {
		return err
	}
	if err := giveToServer(s.dir, filepath.Join(s.dir, "password")); err != nil {
		return err
	}
	initdb := s.command("initdb", "--username=postgres", "--auth=password", "--pwfile=password", "--encoding=UTF8", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, out)
	}
	return nil
}

// launch waits until the server logs that it is ready, so it never connects to a port that is another's.
func (s *Server) launch() error {
	s.cmd = s.command("postgres", append(s.args, "-p", s.port)...)
	stderr, err := s.cmd.StderrPipe()
	if err == nil {
		err = s.cmd.Start()
	}
	if err != nil {
		s.cmd = nil
		return err
	}
	defer time.AfterFunc(startLimit, func() { stderr.Close() }).Stop()
	var log []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); log = append(log, lines.Text()) {
		if strings.Contains(lines.Text(), "ready to accept connections") {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // it ends with the server
			return nil
		}
	}
	s.Kill()
	return fmt.Errorf("postgres did not start:\n%s", strings.Join(log, "\n"))
}

// Kill ends the server at once, frozen or not. Its connections close without a word, as in a crash.
func (s *Server) Kill() {
	if s.cmd != nil {
		s.Thaw()
		kill(s.cmd.Process.Pid)
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart kills the server if it is running, and starts it on the same port with all that was committed.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	if err := s.launch(); err != nil {
		s.t.Fatal(err)
	}
}

// Freeze stops all the server's processes: connections stay open, new ones are accepted, and nothing is answered.
func (s *Server) Freeze() {
	s.t.Helper()
	var err error
	if s.thaw, err = freeze(s.cmd.Process.Pid); err != nil {
		s.t.Fatal(err)
	}
}

// Thaw undoes Freeze.
func (s *Server) Thaw() {
	if s.thaw != nil {
		s.thaw()
		s.thaw = nil
	}
}
