// Package fleettest tries a store with separate processes, which are copies of the test binary.
package fleettest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

const (
	addressVariable = "FLEETTEST_ADDRESS"
	nameVariable    = "FLEETTEST_NAME"
	replyPrefix     = "reply: "

	period     = time.Hour
	probeLease = 2 * time.Second
)

// serve is a child's life: it shares one breaker, and obeys a command on each line of its input.
func serve(t *testing.T, store fleet.Store) {
	var faults atomic.Int32
	f := fleet.New(store, fleet.Options{OnError: func(error) { faults.Add(1) }})
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: os.Getenv(nameVariable), OpenTimeout: period, ProbeLease: probeLease})
	if err := f.Share(t.Context(), cb); err != nil {
		t.Fatal(err)
	}
	// On a busy machine the store may take longer than Share and Close wait.
	settle := func() { Eventually(t, "the store", func() bool { return f.Sync(t.Context()) == nil }) }
	settle()

	call := func(result error) any {
		return !errors.Is(cb.Run(t.Context(), func(context.Context) error { return result }), circuitbreaker.ErrOpenState)
	}
	commands := map[string]func() any{
		"succeed": func() any { return call(nil) },
		"fail":    func() any { return call(errors.New("failed")) },
		"begin":   func() any { _, err := cb.Allow(t.Context()); return err == nil },
		"trip":    func() any { cb.Trip(0); settle(); return true },
		"left":    func() any { return max(time.Until(cb.Snapshot().RetryAt), 0) },
		"faults":  func() any { return faults.Load() },
		"flap": func() any {
			go func() {
				for {
					cb.ForceOpen()
					_ = f.Sync(t.Context())
					cb.ForceClosed()
					_ = f.Sync(t.Context())
				}
			}()
			return true
		},
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Printf("%s%v\n", replyPrefix, commands[lines.Text()]())
	}
	settle()
	_ = f.Close() // all is written
}

type child struct {
	t   *testing.T
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Scanner
}

func (s scene) start(env ...string) *child {
	s.Helper()
	test, _, _ := strings.Cut(s.Name(), "/")
	cmd := exec.Command(os.Args[0], "-test.run=^"+test+"$")
	cmd.Env = append(os.Environ(), addressVariable+"="+s.address, nameVariable+"="+s.Name(), "GORACE=atexit_sleep_ms=0")
	cmd.Env, cmd.Stderr = append(cmd.Env, env...), os.Stderr
	in, err1 := cmd.StdinPipe()
	out, err2 := cmd.StdoutPipe()
	if err := errors.Join(err1, err2, cmd.Start()); err != nil {
		s.Fatal(err)
	}
	c := &child{t: s.T, cmd: cmd, in: in, out: bufio.NewScanner(out)}
	s.Cleanup(c.kill)
	return c
}

func (c *child) ask(command string) string {
	c.t.Helper()
	fmt.Fprintln(c.in, command)
	for c.out.Scan() {
		if reply, ok := strings.CutPrefix(c.out.Text(), replyPrefix); ok {
			return reply
		}
		c.t.Log(c.out.Text())
	}
	c.t.Fatalf("the process ended before it answered %q", command)
	return ""
}

func (c *child) does(command string) bool {
	c.t.Helper()
	return c.ask(command) == "true"
}

func (c *child) left() time.Duration {
	c.t.Helper()
	d, err := time.ParseDuration(c.ask("left"))
	if err != nil {
		c.t.Fatal(err)
	}
	return d
}

func (c *child) exit() {
	c.t.Helper()
	c.in.Close()
	if err := c.cmd.Wait(); err != nil {
		c.t.Fatal(err)
	}
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}
