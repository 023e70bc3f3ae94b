package main

import (
	"bufio"
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
	"github.com/circuitbreaker/circuitbreaker/fleet/redisstore"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const limit = time.Minute // for anything to happen, on a busy machine

// binary is the built program, which every test runs as a user would.
var binary string

// decoy replaces DECOY in arguments. It is an address for commands that must be refused before they connect.
var decoy string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "breakerctl-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "breakerctl.exe")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v: %s", err, out))
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer listener.Close()
	decoy = listener.Addr().String()
	if signal.Ignored(os.Interrupt) { // as in a script's background, from which the program would inherit that
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	m.Run()
}

// A site is a store, as the program is told of it and as a service would open it.
type site struct {
	t     testing.TB
	where string
	store fleet.Store
}

func folderSite(t testing.TB) site {
	dir := t.TempDir()
	store, err := filestore.New(dir)
	must(t, err)
	return site{t, dir, store}
}

func redisSite(t testing.TB) site { return serverSite(t, redistest.Start(t)) }

func serverSite(t testing.TB, server *redistest.Server) site {
	return clientSite(t, "redis://"+server.Addr, redis.NewClient(&redis.Options{Addr: server.Addr}), "")
}

func clientSite(t testing.TB, where string, client redis.UniversalClient, prefix string) site {
	t.Cleanup(func() { client.Close() })
	return site{t, where, redisstore.New(client, redisstore.Options{Prefix: prefix})}
}

func postgresSite(t testing.TB) site { return databaseSite(t, pgtest.Start(t)) }

func databaseSite(t testing.TB, server *pgtest.Server) site {
	db, err := sql.Open("pgx", server.URL)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	store := sqlstore.New(db, sqlstore.Options{})
	_, err = store.List(t.Context()) // which makes the table
	must(t, err)
	return site{t, server.URL, store}
}

var sites = map[string]func(testing.TB) site{"folder": folderSite, "redis": redisSite, "postgres": postgresSite}

func onEveryStore(t *testing.T, test func(*testing.T, site)) {
	t.Parallel()
	for kind, open := range sites {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

// share returns a service's breaker, once it is in the store.
func (s site) share(name string) *circuitbreaker.CircuitBreaker {
	s.t.Helper()
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: name})
	f := fleet.New(s.store, fleet.Options{PollInterval: 100 * time.Millisecond, OnError: func(error) {}})
	s.t.Cleanup(func() { f.Close() })
	must(s.t, f.Share(s.t.Context(), cb))
	eventually(s.t, "the breaker is stored", func() bool { return f.Sync(s.t.Context()) == nil })
	return cb
}

func (s site) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.t.Context(), limit)
	s.t.Cleanup(cancel)
	cmd, fill := exec.CommandContext(ctx, binary), strings.NewReplacer("DECOY", decoy).Replace
	for _, arg := range args {
		cmd.Args = append(cmd.Args, fill(arg))
	}
	cmd.Env = append(os.Environ(), "BREAKERCTL_STORE="+fill(s.where), "BREAKERCTL_PREFIX=", "BREAKERCTL_TABLE=", "PGHOST=", "PGSERVICE=", "NO_PROXY=*")
	return cmd
}

// run fails the test unless the program ends with the given code, and has said why on standard error if it is not 0.
func (s site) run(code int, args ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errOut bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code || (code == 0) != (errOut.Len() == 0) {
		s.t.Fatalf("%q on %q: %v, want exit code %d\n%s%s", args, s.where, err, code, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// expect is run, and also wants some text in the output.
func (s site) expect(code int, want string, args ...string) string {
	s.t.Helper()
	out, errOut := s.run(code, args...)
	if !strings.Contains(out+errOut, want) {
		s.t.Errorf("%q on %q does not say %q:\n%s%s", args, s.where, want, out, errOut)
	}
	return out + errOut
}

// An object is JSON as a script sees it, apart from the program's own types.
type object = map[string]any

func decode[T any](s site, code int, args ...string) (v T) {
	s.t.Helper()
	out, _ := s.run(code, slices.Concat([]string{"--json"}, args)...)
	must(s.t, json.Unmarshal([]byte(out), &v))
	return v
}

// A daemon is the program, still running, with both of its outputs in one stream.
type daemon struct {
	t     testing.TB
	cmd   *exec.Cmd
	lines *bufio.Scanner
}

func (s site) start(args ...string) daemon {
	s.t.Helper()
	return s.launch(s.command(args...))
}

func (s site) launch(cmd *exec.Cmd) daemon {
	s.t.Helper()
	out, err := cmd.StdoutPipe()
	must(s.t, err)
	cmd.Stderr = cmd.Stdout
	must(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has ended, and killed it
	return daemon{s.t, cmd, bufio.NewScanner(out)}
}

// await returns the lines before the next one that has every part.
func (d daemon) await(parts ...string) (before []string) {
	d.t.Helper()
	for d.lines.Scan() {
		line := d.lines.Text()
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			return before
		}
		before = append(before, line)
	}
	d.t.Fatalf("no line has %q in %q", parts, before)
	return nil
}

func (d daemon) interrupt(code int) {
	d.t.Helper()
	requireUnix(d.t)
	must(d.t, d.cmd.Process.Signal(os.Interrupt))
	if err := d.cmd.Wait(); d.cmd.ProcessState.ExitCode() != code {
		d.t.Errorf("after an interrupt: %v, want exit code %d", err, code)
	}
}

func requireUnix(t testing.TB) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("skipped, as it needs signals and sh")
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

func admits(cb *circuitbreaker.CircuitBreaker) bool {
	return cb.Run(context.Background(), func(context.Context) error { return nil }) == nil
}

func awaitRefusal(t testing.TB, cb *circuitbreaker.CircuitBreaker) {
	t.Helper()
	eventually(t, "the service's breaker refuses", func() bool { return !admits(cb) })
}

func awaitRecovery(t testing.TB, cb *circuitbreaker.CircuitBreaker) {
	t.Helper()
	eventually(t, "the service's breaker closes", func() bool { return admits(cb) && cb.State() == circuitbreaker.StateClosed })
}

func TestUsage(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	s.expect(0, "force-closed")
	s.expect(0, "--interval", "check", "--help")
	for want, args := range map[string][]string{
		`did you mean "list"`:              {"lst"},
		"<duration>":                       {"trip", "db"},
		"needs a unit":                     {"trip", "db", "30"},
		"must be positive":                 {"trip", "db", "0s", "--create"},
		"this one has 0":                   {"reset", " ", "--create"},
		"this one has 4097":                {"reset", strings.Repeat("n", 4097), "--create"},
		"Go string literal":                {"show", `"db`},
		"unknown unit): write one such as": {"trip", "db", "5 fortnights", "--create"},
		"as one argument":                  {"trip", "db", "1h", "30m", "--create"},
		"up to 256 bytes":                  {"reset", "db", "--create", "--note", strings.Repeat("n", 257)},
		"a table is for PostgreSQL":        {"list", "--table=t"},
		"takes one breaker":                {"check", "db/*", "--create", "--tcp=DECOY"},
		"not a pattern":                    {"run", "db/*", "--", binary},
		"needs a program":                  {"run", "db", "--"},
		"--failures is 0":                  {"run", "db", "--failures=0", "--", binary},
		"--open-for is 0s":                 {"run", "db", "--open-for=0", "--", binary},
		"no store":                         {"list", "--store="},
		"--store-timeout is 0s":            {"list", "--store-timeout=0s"},
		"a prefix is for Redis":            {"list", "--prefix=p"},
		"exactly one of":                   {"check", "db", "--create"},
		"one of --tcp, --url":              {"check", "db", "--create", "--tcp=DECOY", "--url=http://DECOY"},
		"HOST:PORT":                        {"check", "db", "--create", "--tcp=127.0.0.1"},
		"from 1 to 65535":                  {"check", "db", "--create", "--url=http://127.0.0.1:99999"},
		"http:// or https://":              {"check", "db", "--create", "--url=ftp://DECOY"},
		"not a program":                    {"check", "db", "--create", "--", "no-such-program"},
		"more than Interval + Tim":         {"check", "db", "--create", "--tcp=DECOY", "--interval=5s", "--hold=1s"},
		"neither negative":                 {"check", "db", "--create", "--tcp=DECOY", "--timeout=-1s"},
	} {
		s.expect(2, want, args...)
	}
	if out, _ := s.run(0, "list", "--json"); out != "[]\n" {
		t.Errorf("mistakes have left %s", out)
	}
}
