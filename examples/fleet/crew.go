package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// A job is what a worker needs to know. It travels in the environment, where other users cannot read a password.
type job struct{ breaker, upstream, folder, redisURL string }

const envPrefix = "FLEET_EXAMPLE_"

func (j job) env() []string {
	return []string{
		envPrefix + "BREAKER=" + j.breaker, envPrefix + "UPSTREAM=" + j.upstream,
		envPrefix + "FOLDER=" + j.folder, envPrefix + "REDIS=" + j.redisURL,
	}
}

func jobFromEnv() (j job, ok bool) {
	get := func(key string) string { return os.Getenv(envPrefix + key) }
	j = job{breaker: get("BREAKER"), upstream: get("UPSTREAM"), folder: get("FOLDER"), redisURL: get("REDIS")}
	return j, j.breaker != ""
}

// atStart marks the line with which a worker says that it is ready.
const atStart = "at start"

// A crew is the worker processes, each a copy of this program that prints its breaker's state at every change.
type crew struct {
	job    job
	began  time.Time
	states []string // the last that each worker printed
	lines  chan line

	employed context.Context
	release  context.CancelFunc
	running  sync.WaitGroup
}

type line struct {
	worker, pid int
	text        string
	err         error // the worker has ended
}

func newCrew(j job) *crew {
	c := &crew{job: j, began: time.Now(), lines: make(chan line)}
	c.employed, c.release = context.WithCancel(context.Background())
	return c
}

// hire starts n workers, and waits until each is ready.
func (c *crew) hire(ctx context.Context, n int) error {
	for range n {
		if err := c.start(); err != nil {
			return err
		}
		for text := ""; !strings.Contains(text, atStart); {
			var err error
			if text, err = c.next(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *crew) start() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(c.employed, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), c.job.env()...), os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Cancel, cmd.WaitDelay = in.Close, 5*time.Second // ask it to end, and later kill it
	if err := cmd.Start(); err != nil {
		return err
	}

	worker := len(c.states)
	c.states = append(c.states, "")
	send := func(text string, err error) {
		select {
		case c.lines <- line{worker, cmd.Process.Pid, text, err}:
		case <-c.employed.Done():
		}
	}
	c.running.Go(func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			send(lines.Text(), nil)
		}
		_ = cmd.Wait() // ProcessState tells the same
		send("", fmt.Errorf("worker %d ended early: %v", worker+1, cmd.ProcessState))
	})
	return nil
}

// await waits until every worker's breaker is in the state s.
func (c *crew) await(ctx context.Context, s circuitbreaker.State) error {
	for slices.ContainsFunc(c.states, func(printed string) bool { return printed != s.String() }) {
		if _, err := c.next(ctx); err != nil {
			return err
		}
	}
	return nil
}

// next prints the next line of any worker.
func (c *crew) next(ctx context.Context) (string, error) {
	select {
	case l := <-c.lines:
		if l.err == nil {
			c.states[l.worker], _, _ = strings.Cut(l.text, " ")
			fmt.Printf("  %5.2fs  worker %d (pid %d)  %s\n", time.Since(c.began).Seconds(), l.worker+1, l.pid, l.text)
		}
		return l.text, l.err
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

// dismiss returns once every worker has ended.
func (c *crew) dismiss() {
	c.release()
	c.running.Wait()
}
