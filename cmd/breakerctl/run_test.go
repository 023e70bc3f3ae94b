//go:build unix

package main

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// jobArgs runs a script as the job "backup".
func jobArgs(script string, flags ...string) []string {
	return slices.Concat([]string{"run", "backup"}, flags, []string{"--", "sh", "-c", script})
}

// job fails the test unless the run ends with the given code.
func (s site) job(code int, script string, flags ...string) (stdout, stderr string) {
	s.t.Helper()
	var out, errOut bytes.Buffer
	cmd := s.command(jobArgs(script, flags...)...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		s.t.Fatalf("the job %q: %v, want exit code %d\n%s%s", script, err, code, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// startJob returns once the job runs. It goes on until finish gives it an exit code.
func (s site) startJob(flags ...string) (finish func(code string)) {
	s.t.Helper()
	cmd := s.command(jobArgs(`echo started; read code; exit "$code"`, flags...)...)
	in, err := cmd.StdinPipe()
	must(s.t, err)
	s.launch(cmd).await("started")
	return func(code string) {
		s.t.Helper()
		_, err := io.WriteString(in, code+"\n")
		must(s.t, err)
		if _ = cmd.Wait(); cmd.ProcessState.String() != "exit status "+code {
			s.t.Errorf("the run ended with %v, want %s", cmd.ProcessState, code)
		}
	}
}

func (s site) status() fleet.Status {
	s.t.Helper()
	status, err := fleet.NewAdmin(s.store).Get(s.t.Context(), "backup")
	must(s.t, err)
	return status
}

// expire leaves the breaker with an open period that has just ended.
func (s site) expire() {
	s.t.Helper()
	s.run(0, "reset", "backup", "--create")
	s.run(0, "trip", "backup", "1ms")
	eventually(s.t, "the period ends", func() bool { return s.status().Left == 0 })
}

func TestRunTripsAndRecovers(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		flags := []string{"--failures=3", "--open-for=2h"}
		for _, code := range []int{7, 7, 0, 7, 7, 7} {
			s.job(code, "exit "+strconv.Itoa(code), flags...)
		}
		if left := s.status().Left; left < 110*time.Minute || left > 121*time.Minute {
			t.Errorf("the breaker is open for %v", left)
		}
		if out, errOut := s.job(75, "echo ran", flags...); out != "" || !strings.Contains(errOut, "skipped, as backup is open for") {
			t.Errorf("a skipped run printed %q and %q", out, errOut)
		}
		if out, errOut := s.job(75, "echo ran", "--quiet"); out+errOut != "" {
			t.Errorf("a quiet run printed %q and %q", out, errOut)
		}

		s.expire()
		s.job(1, "exit 1", flags...)
		s.job(75, "true", flags...) // one failed probe is enough

		s.expire()
		s.job(0, "true", flags...)
		s.expect(0, " closed", "show", "backup")
	})
}

func TestRunIsTransparent(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	odd := []string{"", "a,b", "--", "--json", "-q", "--help", "$HOME *", "\xff"}
	for _, separator := range [][]string{{"--"}, nil} {
		cmd := s.command(slices.Concat([]string{"run", "backup"}, separator, []string{"sh", "-c", `cat; printf '[%s]' "$@" >&2; exit 3`, "sh"}, odd)...)
		var out, errOut bytes.Buffer
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("in\x00put"), &out, &errOut
		_ = cmd.Run()
		if want := "[" + strings.Join(odd, "][") + "]"; cmd.ProcessState.ExitCode() != 3 || out.String() != "in\x00put" || errOut.String() != want {
			t.Errorf("it ended with %v, and printed %q and %q", cmd.ProcessState, &out, &errOut)
		}
	}
	s.job(128+int(syscall.SIGKILL), "kill -KILL $$")
	if got := s.status().Failures; got != 3 {
		t.Errorf("%d failures are counted", got)
	}
}

func TestRunPassesSignalsOn(t *testing.T) {
	t.Parallel()
	for trap, c := range map[string]struct {
		signal   syscall.Signal
		failures uint64
	}{
		"TERM": {syscall.SIGTERM, 0}, "INT": {syscall.SIGINT, 0}, "QUIT": {syscall.SIGQUIT, 0}, "USR1": {syscall.SIGUSR1, 1},
	} {
		s := folderSite(t)
		d := s.start(jobArgs(`trap 'echo caught; n=$((n+1))' ` + trap + `; n=0; echo started; while [ $n -lt 2 ]; do sleep 0.02; done; exit 9`)...)
		d.await("started")
		for range 2 { // the second must not end breakerctl either
			must(t, d.cmd.Process.Signal(c.signal))
			d.await("caught")
		}
		if _ = d.cmd.Wait(); d.cmd.ProcessState.ExitCode() != 9 || s.status().Failures != c.failures {
			t.Errorf("after %s it ended with %v, and the breaker is %+v", trap, d.cmd.ProcessState, s.status())
		}
	}
}

func TestRunUnderNohup(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	cmd := exec.Command("nohup", append([]string{binary}, jobArgs("kill -HUP $$; echo alive")...)...)
	cmd.Env = s.command().Env
	if out, err := cmd.Output(); string(out) != "alive\n" || err != nil {
		t.Errorf("it printed %q: %v", out, err)
	}
}

// A shell starts a script's background job with SIGINT and SIGQUIT ignored, so that Ctrl-C leaves it alone.
func TestRunInAScriptsBackground(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	job := jobArgs("kill -INT $PPID $$; kill -QUIT $PPID $$; echo alive; exit 3")
	cmd := exec.Command("sh", append([]string{"-c", `"$@" & wait $!`, "sh", binary}, job...)...)
	cmd.Env = s.command().Env
	if out, err := cmd.Output(); string(out) != "alive\n" || cmd.ProcessState.ExitCode() != 3 || s.status().Failures != 1 {
		t.Errorf("it printed %q and ended with %v, and the breaker is %+v", out, err, s.status())
	}
}

func TestRunObeysAForce(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	s.run(0, "force-open", "backup", "--create", "--note=new disks")
	s.expect(75, "skipped, as backup is forced-open  # new disks", jobArgs("true")...)
	s.run(0, "force-closed", "backup")
	for range 2 {
		s.job(1, "exit 1", "--failures=1")
	}
	s.expect(0, "forced-closed", "show", "backup")
}

func TestRunOfAProgramThatCannotStart(t *testing.T) {
	t.Parallel()
	s, dir := folderSite(t), t.TempDir()
	script := func(name, text string, mode os.FileMode) string {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), mode))
		return filepath.Join(dir, name)
	}
	s.create("backup")
	for program, code := range map[string]int{
		"no-such-program": 127, "mysqldump -phunter2": 127, dir: 126,
		script("unmarked", "#!/bin/sh\n", 0o600): 126, script("orphan", "#!"+dir+"/no-such-shell\n", 0o700): 127,
	} {
		s.expectDiscreet(code, "is not a program that can be run", "run", "backup", "--failures=1", "--", program)
	}
	s.job(0, "true")
}

func TestRunWithoutItsStore(t *testing.T) {
	t.Parallel()
	dead, frozen := redistest.Start(t), redistest.Start(t)
	dead.Kill()
	frozen.Freeze()
	missing := filepath.Join(t.TempDir(), "missing")
	for _, where := range []string{
		"redis://" + dead.Addr + "?max_retries=-1&dialer_retries=1", "redis://" + frozen.Addr, "postgres://" + dead.Addr,
		missing,
	} {
		out, errOut := site{t: t, where: where}.job(7, "echo ran; exit 7", "--store-timeout=200ms")
		if out != "ran\n" || !strings.Contains(errOut, "warning: the store failed") || strings.Count(errOut, "\n") != 1 {
			t.Errorf("on %s it printed %q and %q", where, out, errOut)
		}
	}
	if _, err := os.Stat(missing); err == nil {
		t.Error("the folder was created")
	}
	site{t: t, where: "redis+ring://DECOY"}.expect(2, "the scheme", jobArgs("true")...)
}

func TestRunOfALongJob(t *testing.T) {
	t.Parallel()
	t.Run("outlives a restart of the store", func(t *testing.T) {
		t.Parallel()
		server := redistest.Start(t)
		s := serverSite(t, server)
		finish := s.startJob("--failures=1")
		server.Restart()
		finish("1")
		s.job(75, "true")
	})
	t.Run("counts once PostgreSQL is back", func(t *testing.T) {
		t.Parallel()
		server := pgtest.Start(t)
		s := databaseSite(t, server)
		server.Kill()
		finish := s.startJob("--failures=1")
		server.Restart()
		finish("1")
		s.job(75, "true")
	})
	t.Run("counts once its folder is there", func(t *testing.T) {
		t.Parallel()
		s := site{t: t, where: filepath.Join(t.TempDir(), "unmounted")}
		finish := s.startJob("--failures=1")
		must(t, os.Mkdir(s.where, 0o700))
		finish("1")
		s.job(75, "true")
	})
	t.Run("does not lift a later command", func(t *testing.T) {
		t.Parallel()
		for _, command := range [][]string{{"force-open", "backup"}, {"trip", "backup", "1h"}} {
			s := folderSite(t)
			s.expire()
			finish := s.startJob()
			s.run(0, command...)
			finish("0")
			s.job(75, "true")
		}
	})
	t.Run("adds to the failures of runs beside it", func(t *testing.T) {
		t.Parallel()
		s := folderSite(t)
		finish := s.startJob("--failures=2")
		s.job(1, "exit 1", "--failures=2")
		finish("1")
		s.job(75, "true")
	})
	t.Run("probes alone", func(t *testing.T) {
		t.Parallel()
		s := folderSite(t)
		s.expire()
		finish := s.startJob()
		eventually(t, "the probe is announced", func() bool { return s.status().Prober != "" })
		s.job(75, "true")
		finish("0")
		s.job(0, "true")
	})
}

const (
	day    = 24 * time.Hour
	jobKey = "circuitbreaker:{fleet}:record:backup"
)

func keptFor(t *testing.T, server *redistest.Server) time.Duration {
	t.Helper()
	ttl, err := time.ParseDuration(server.Do("TTL", jobKey) + "s")
	must(t, err)
	return ttl
}

func TestRunRemembersAWeeklyJob(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := serverSite(t, server)
	s.job(1, "exit 1", "--failures=2")
	if kept := keptFor(t, server); kept < 31*day {
		t.Errorf("the record is kept for %v", kept)
	}
	last := s.status().LastFailure
	server.Do("SET", jobKey, strings.ReplaceAll(server.Do("GET", jobKey), last.Format(time.DateOnly), last.Add(-7*day).Format(time.DateOnly)))
	s.job(1, "exit 1", "--failures=2")
	s.job(75, "true")
}

func TestCommandsKeepAWeeklyJobsRecord(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := serverSite(t, server)
	s.job(1, "exit 1")
	for _, command := range [][]string{{"trip", "backup", "1h"}, {"reset", "backup"}, {"force-open", "backup"}, {"reset", "backup"}} {
		s.run(0, command...)
		if kept := keptFor(t, server); kept < 34*day && command[0] != "force-open" {
			t.Errorf("after %q the record is kept for %v", command, kept)
		}
	}
}

func TestRunWarnsOfATwinOnce(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	s.create("Backup")
	if _, errOut := s.job(0, "true"); !strings.Contains(errOut, "did you mean Backup?") {
		t.Errorf("it printed %q", errOut)
	}
	s.run(0, jobArgs("true")...)
}
