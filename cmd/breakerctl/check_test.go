package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

// patient keeps a busy machine from failing a check.
const patient = "--timeout=30s"

type upstream struct {
	*httptest.Server
	status, checks atomic.Int32
}

func newUpstream(t *testing.T) *upstream {
	u := new(upstream)
	u.status.Store(http.StatusOK)
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		u.checks.Add(1)
		w.Header().Set("Location", "/")
		w.WriteHeader(int(u.status.Load()))
	}))
	t.Cleanup(u.Close)
	return u
}

func (u *upstream) awaitChecks(t *testing.T, n int32) {
	t.Helper()
	n += u.checks.Load()
	eventually(t, "more checks are made", func() bool { return u.checks.Load() >= n })
}

func TestCheckOnce(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		cb, up := s.share("api"), newUpstream(t)
		tcp, url := "--tcp= "+up.Listener.Addr().String(), "--url="+up.URL
		s.expect(0, "api is closed: health check passed", "check", "api", patient, tcp)
		s.expect(0, "api is closed: health check passed", "check", "api", patient, url)
		up.status.Store(http.StatusFound)
		s.run(0, "check", "api", patient, url)

		up.status.Store(http.StatusNotFound)
		got := decode[object](s, 1, "check", "api", patient, url)
		breaker := got["breaker"].(object)
		if got["healthy"] != false || !strings.Contains(got["error"].(string), "HTTP 404") || breaker["state"] != "open" {
			t.Errorf("check printed %v", got)
		}
		if left := breaker["left_ms"].(float64); left < 60e3 {
			t.Errorf("the default hold, %v ms, is too short for a cron job", left)
		}
		awaitRefusal(t, cb)
		s.expect(0, "api is open for", "check", "api", patient, tcp) // a pass closes nothing

		up.Close()
		s.expect(1, "refused", "check", "api", patient, tcp, "--hold=2h")
		eventually(t, "the hold is longer", func() bool { return time.Until(cb.Snapshot().RetryAt) > time.Hour })

		s.run(0, "force-closed", "api")
		s.expect(1, "api is forced-closed: health check failed", "check", "api", patient, tcp)
	})
}

func TestCheckOnAnInterval(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		cb, up := s.share("api"), newUpstream(t)
		d := s.start("check", "api", "--url", up.URL, "--interval=20ms")
		d.await("api is closed: health check passed")
		up.awaitChecks(t, 3)

		up.status.Store(http.StatusServiceUnavailable)
		if repeats := d.await("api is open", "HTTP 503"); len(repeats) > 0 {
			t.Errorf("it printed %q while nothing changed", repeats)
		}
		awaitRefusal(t, cb)
		first := cb.Snapshot().RetryAt
		eventually(t, "the hold is renewed", func() bool { return cb.Snapshot().RetryAt.After(first.Add(100 * time.Millisecond)) })

		up.status.Store(http.StatusOK)
		d.await("health check passed")
		awaitRecovery(t, cb)
		d.interrupt(0)
	})
}

func TestCheckBindsAProcessWhoseCallsSucceed(t *testing.T) {
	t.Parallel()
	s, up := folderSite(t), newUpstream(t)
	cb := s.share("api")
	up.status.Store(http.StatusServiceUnavailable)
	awaitRecovery(t, cb) // which makes a call that succeeds, as awaitRefusal does all along
	d := s.start("check", "api", "--url", up.URL, "--hold=1h", "--note=from the balancer", patient)
	awaitRefusal(t, cb)
	d.await("api is open")
	s.expect(0, "from the balancer", "show", "api")
}

func TestCheckOutlastsTheStore(t *testing.T) {
	t.Parallel()
	server, up := redistest.Start(t), newUpstream(t)
	s := serverSite(t, server)
	s.where += "?max_retries=-1&dialer_retries=1"
	up.status.Store(http.StatusServiceUnavailable)
	d := s.start("check", "api", "--create", "--url", up.URL, "--interval=20ms", patient)
	d.await("api is open")

	server.Kill()
	d.await("breakerctl:")
	up.awaitChecks(t, 3)
	server.Restart()
	if repeats := d.await("api is open"); len(repeats) > 0 {
		t.Errorf("the fault was reported again: %q", repeats)
	}
	awaitRefusal(t, s.share("api"))
}

func TestCheckUsesNoShell(t *testing.T) {
	t.Parallel()
	requireUnix(t)
	s, dir := folderSite(t), t.TempDir()
	const odd = "a b; $HOME `id` *"
	s.run(0, "check", "db", "--create", patient, "--", "mkdir", "-p", filepath.Join(dir, odd))
	if made, _ := os.ReadDir(dir); len(made) != 1 || made[0].Name() != odd {
		t.Errorf("the command made %v", made)
	}
	s.expect(1, "db is open", "check", "db", patient, "--", "false")
}

func TestCheckEndsAHungCommand(t *testing.T) {
	t.Parallel()
	requireUnix(t)
	s := folderSite(t)
	s.expect(1, "deadline exceeded", "check", "slow", "--create", "--timeout=50ms", "--", "sleep", "100")

	// The script's child holds a named pipe open for as long as it lives.
	pipe := filepath.Join(t.TempDir(), "pipe")
	must(t, exec.Command("mkfifo", pipe).Run())
	d := s.start("check", "db", "--create", "--timeout=1h", "--", "sh", "-c", `sleep 100 >"$0" & wait`, pipe)
	r, err := os.Open(pipe)
	must(t, err)
	defer r.Close()
	d.interrupt(130)
	_ = r.SetReadDeadline(time.Now().Add(limit / 2)) // where pipes have no deadlines, sleep ends the wait
	if _, err := io.ReadAll(r); err != nil {
		t.Errorf("the command's child lives on: %v", err)
	}
	s.expect(0, " closed", "show", "db") // being stopped says nothing of the upstream
}
