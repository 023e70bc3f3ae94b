// Package mariadbtest runs real MariaDB servers for tests, and ends them with the test.
package mariadbtest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const startLimit = 2 * time.Minute // generous, for a busy machine

// keeper runs the server until its own input closes, which also happens if the test dies. It lets go of the server's
// log, so that the log ends if the server does.
const keeper = `"$@" & exec 2>&-; read -r line; kill -KILL $!; wait`

// Start starts a server with no databases, and returns the address of its Unix socket. The socket is in a folder that
// only this user can enter, so the server has no accounts, and spares the test the seconds that making them takes.
// Start skips the test if MariaDB is not installed, or fails it if the variable CI is set too.
func Start(t testing.TB) (socket string) {
	t.Helper()
	program, err := exec.LookPath("mariadbd")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/mariadbd") // which Debian keeps off most users' PATH
	}
	if err != nil && os.Getenv("CI") != "" {
		t.Fatalf("CI is set, so this test must run: %v", err)
	} else if err != nil {
		t.Skipf("skipped, as it needs a real MariaDB: %v", err)
	}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	me, err := user.Current()
	must(err)
	dir, err := os.MkdirTemp("", "mariadbtest") // t.TempDir may be too long for a socket's address
	must(err)
	t.Cleanup(func() { must(os.RemoveAll(dir)) })

	socket = filepath.Join(dir, "socket")
	cmd := exec.Command("sh", "-c", keeper, "sh", program, "--no-defaults", "--user="+me.Username,
		"--datadir="+dir, "--tmpdir="+dir, "--socket="+socket, "--skip-networking", "--skip-grant-tables",
		"--innodb-buffer-pool-size=16M", "--innodb-log-file-size=4M", "--innodb-flush-log-at-trx-commit=0", "--debug-no-sync")
	input, err := cmd.StdinPipe()
	must(err)
	stderr, err := cmd.StderrPipe()
	must(err)
	must(cmd.Start())
	t.Cleanup(func() {
		input.Close()
		_ = cmd.Wait()
	})

	defer time.AfterFunc(startLimit, func() { stderr.Close() }).Stop()
	var log []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); log = append(log, lines.Text()) {
		if strings.Contains(lines.Text(), "ready for connections") {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // it ends with the server
			return socket
		}
	}
	t.Fatalf("mariadbd did not start:\n%s", strings.Join(log, "\n"))
	return ""
}
