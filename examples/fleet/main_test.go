//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/testkit/redistest"
)

const asProgram = envPrefix + "TEST"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type result struct {
	out, errOut string
	err         error
	leftovers   []os.DirEntry
}

// play runs the example, and gives onLine each line that it prints. The workers inherit its standard error, so the
// end of that shows that all of them have ended.
func play(t *testing.T, onLine func(parent *os.Process, line string), args ...string) (r result) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	defer cancel()
	temp := t.TempDir()
	var errOut bytes.Buffer
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "TMPDIR="+temp)
	cmd.Stderr, cmd.WaitDelay = &errOut, 30*time.Second
	out, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(out); lines.Scan(); {
		r.out += lines.Text() + "\n"
		onLine(cmd.Process, lines.Text())
	}
	ended := time.Now()
	if r.err = cmd.Wait(); time.Since(ended) >= cmd.WaitDelay {
		t.Errorf("a worker outlived the example:\n%s", r.out)
	}
	r.errOut = errOut.String()
	if r.leftovers, err = os.ReadDir(temp); err != nil {
		t.Fatal(err)
	}
	return r
}

func ignore(*os.Process, string) {}

func TestTellsTheOutage(t *testing.T) {
	story := regexp.MustCompile(`(?s)worker 3 \S+ \S+  closed \(at start\).*fails.*open \(tripped\).*` +
		`worker 4 \S+ \S+  (half-)?open \(at start\).*is back.*closed \(recovered\).*while it was down: [1-9]`)
	for name, args := range map[string]func(*testing.T) []string{
		"folder": func(*testing.T) []string { return nil },
		"redis":  func(t *testing.T) []string { return []string{"-redis", "redis://" + redistest.Start(t).Addr} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := play(t, ignore, args(t)...)
			if r.err != nil || !story.MatchString(r.out) || !strings.Contains(r.out, "closed (remote)") || len(r.leftovers) > 0 {
				t.Errorf("got %+v", r)
			}
		})
	}
}

func TestLeavesNoWorkerBehind(t *testing.T) {
	pid := regexp.MustCompile(`worker 2 \(pid (\d+)\).*at start`)
	for name, c := range map[string]struct {
		signal   syscall.Signal
		toWorker bool
		says     string
	}{
		"interrupted":   {signal: syscall.SIGINT, says: "interrupt"},
		"killed":        {signal: syscall.SIGKILL},
		"a worker dies": {signal: syscall.SIGKILL, toWorker: true, says: "worker 2 ended early"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := play(t, func(parent *os.Process, line string) {
				if m := pid.FindStringSubmatch(line); m != nil {
					victim := parent.Pid
					if c.toWorker {
						victim, _ = strconv.Atoi(m[1])
					}
					if err := syscall.Kill(victim, c.signal); err != nil {
						t.Error(err)
					}
				}
			})
			if couldTidy := c.says != ""; r.err == nil || !strings.Contains(r.errOut, c.says) || couldTidy && len(r.leftovers) > 0 {
				t.Errorf("got %+v", r)
			}
		})
	}
}

func TestRefusesABadURL(t *testing.T) {
	r := play(t, ignore, "-redis", "redis://:hunter2")
	if r.err == nil || r.out != "" || !strings.Contains(r.errOut, "must be a URL") || strings.Contains(r.errOut, "hunter2") {
		t.Errorf("got %+v", r)
	}
}
