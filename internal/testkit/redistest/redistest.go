// Package redistest runs real Redis servers for tests, on loopback, and ends them with the test.
package redistest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	program = "redis-server"
	host    = "127.0.0.1"
	limit   = time.Minute // for anything to happen, on a busy machine
)

// A Server is one redis-server process, which keeps nothing on disk. Its methods fail the test that started it.
type Server struct {
	Addr string // host:port

	t    testing.TB
	dir  string
	port string
	args []string
	cmd  *exec.Cmd // nil while it is down
}

func require(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatalf("CI is set, so this test must run: %v", err)
		}
		t.Skipf("skipped, as it needs a real Redis: %v", err)
	}
}

// Start starts a server on a free port with these further arguments. It skips the test if redis-server is not
// installed, or fails it if the variable CI is set too.
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return start(t, func() []string { return args })
}

// start asks for the arguments on each try, since they may hold a port that has been taken meanwhile.
func start(t testing.TB, args func() []string) *Server {
	t.Helper()
	require(t)
	s := &Server{t: t, dir: t.TempDir()}
	t.Cleanup(s.Kill)
	var err error
	for range 5 {
		s.port, s.args = freePort(t), args()
		s.Addr = net.JoinHostPort(host, s.port)
		if err = s.launch(); err == nil {
			return s
		}
	}
	t.Fatal(err)
	return nil
}

// freePort stays below the ports that the system hands out, so that a server can get its own back after a restart.
func freePort(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := strconv.Itoa(20000 + rand.N(12000))
		if l, err := net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			l.Close()
			return port
		}
	}
	t.Fatal("no free port on loopback")
	return ""
}

// launch waits for the server's own word that it is listening, so it never connects to a port that is not its.
func (s *Server) launch() error {
	cmd := exec.Command(program, s.args...)
	cmd.Args = append(cmd.Args, "--bind", host, "--port", s.port, "--dir", s.dir, "--save", "")
	endWithParent(cmd)
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd = cmd
	defer time.AfterFunc(limit, func() { _ = cmd.Process.Kill() }).Stop()
	var log strings.Builder
	for lines := bufio.NewScanner(out); lines.Scan(); {
		line := lines.Text()
		if strings.Contains(line, "Ready to accept connections") || strings.Contains(line, "Sentinel ID is") {
			go io.Copy(io.Discard, out) //nolint:errcheck // it ends with the server
			return nil
		}
		fmt.Fprintln(&log, line)
	}
	s.Kill()
	return fmt.Errorf("%s did not start:\n%s", program, &log)
}

// Kill ends the server at once, frozen or not.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Restart kills the server if it is running, and starts an empty one on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	if err := s.launch(); err != nil {
		s.t.Fatal(err)
	}
}

// Freeze stops the process: connections stay open, and nothing is answered.
func (s *Server) Freeze() {
	s.t.Helper()
	s.signal(freeze)
}

// Thaw undoes Freeze.
func (s *Server) Thaw() {
	s.t.Helper()
	s.signal(thaw)
}

func (s *Server) signal(sig os.Signal) {
	s.t.Helper()
	if sig == nil {
		s.t.Skip("skipped, as this system cannot freeze a process")
	}
	if err := s.cmd.Process.Signal(sig); err != nil {
		s.t.Fatal(err)
	}
}

// Do runs a command as the default user, and returns the reply as text, with an array's items one to a line.
func (s *Server) Do(args ...string) string {
	s.t.Helper()
	reply, err := s.do(args)
	if err != nil {
		s.t.Fatalf("redis %q: %v", args, err)
	}
	return reply
}

func (s *Server) do(args []string) (string, error) {
	conn, err := net.DialTimeout("tcp", s.Addr, limit)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	request := fmt.Appendf(nil, "*%d\r\n", len(args))
	for _, arg := range args {
		request = fmt.Appendf(request, "$%d\r\n%s\r\n", len(arg), arg)
	}
	if err := conn.SetDeadline(time.Now().Add(limit)); err != nil {
		return "", err
	}
	if _, err := conn.Write(request); err != nil {
		return "", err
	}
	return readReply(bufio.NewReader(conn))
}

func readReply(r *bufio.Reader) (string, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return "", err
	}
	text := strings.TrimSpace(line[1:])
	size, _ := strconv.Atoi(text)
	switch line[0] {
	case '-':
		return "", errors.New(text)
	case '$':
		if size < 0 {
			return "", nil
		}
		bulk := make([]byte, size+len("\r\n"))
		_, err := io.ReadFull(r, bulk)
		return string(bulk[:size]), err
	case '*':
		items := make([]string, max(size, 0))
		for i := range items {
			if items[i], err = readReply(r); err != nil {
				return "", err
			}
		}
		return strings.Join(items, "\n"), nil
	}
	return text, nil
}

// Info returns the number in one field of INFO, such as "total_commands_processed" or "used_cpu_user".
func (s *Server) Info(field string) float64 {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Do("INFO"), "\n"+field+":")
	text, _, _ := strings.Cut(rest, "\r")
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		s.t.Fatalf("INFO field %s: %v", field, err)
	}
	return n
}

// await repeats a command until its reply contains want.
func (s *Server) await(want string, args ...string) {
	s.t.Helper()
	for deadline := time.Now().Add(limit); ; time.Sleep(20 * time.Millisecond) {
		reply, err := s.do(args)
		if strings.Contains(reply, want) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("redis %q never said %q; at last it said %q, %v", args, want, reply, err)
		}
	}
}
