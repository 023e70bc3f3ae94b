package pgtest

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// StartPooler starts a pgbouncer in transaction mode before the server, and returns the URL that goes through it. It
// hands out its two sessions in turn, so a client that leaves anything in one soon finds out. StartPooler skips the test
// if pgbouncer is not installed, or fails it if the variable CI is set too.
func (s *Server) StartPooler() string {
	s.t.Helper()
	onPath, _ := exec.LookPath("pgbouncer")
	program, err := exec.LookPath(cmp.Or(onPath, "/usr/sbin/pgbouncer"))
	if err != nil && os.Getenv("CI") != "" {
		s.t.Fatalf("CI is set, so this test must run: %v", err)
	} else if err != nil {
		s.t.Skipf("skipped, as it needs a real pgbouncer: %v", err)
	}
	through, err := url.Parse(s.URL)
	if err != nil {
		s.t.Fatal(err)
	}
	password, _ := through.User.Password()
	for range 10 {
		port := strconv.Itoa(10000 + rand.N(10000))
		if err = s.launchPooler(program, port, password); err == nil {
			through.Host = net.JoinHostPort(host, port)
			return through.String()
		}
	}
	s.t.Fatal(err)
	return ""
}

const poolerConfig = `[databases]
postgres = host=%[1]s port=%[2]s user=postgres password=%[3]s
[pgbouncer]
listen_addr = %[1]s
listen_port = %[4]s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
min_pool_size = 2
server_round_robin = 1
ignore_startup_parameters = extra_float_digits
`

// launchPooler waits until pgbouncer logs that it is up, so it never connects to a port that is another's.
func (s *Server) launchPooler(program, port, password string) error {
	config := filepath.Join(s.dir, "pgbouncer"+port+".ini")
	if err := os.WriteFile(config, fmt.Appendf(nil, poolerConfig, host, s.port, password, port), 0o600); err != nil {
		return err
	}
	if err := giveToServer(config); err != nil {
		return err
	}
	cmd := exec.Command(program, config)
	cmd.Dir, cmd.SysProcAttr = s.dir, processAttributes()
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	defer time.AfterFunc(startLimit, func() { stderr.Close() }).Stop()
	var log []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); log = append(log, lines.Text()) {
		if strings.Contains(lines.Text(), "process up") {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // it ends with the pooler
			return nil
		}
	}
	return fmt.Errorf("pgbouncer did not start:\n%s", strings.Join(log, "\n"))
}
