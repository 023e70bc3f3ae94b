// Package abandon is for a fleet's store whose client may go on waiting after its context has ended, as go-redis and
// lib/pq do.
package abandon

import (
	"context"
	"fmt"
	"time"
)

// MaxCalls is how many calls a [Limit] lets run. It is as many as a fleet ever waits for at once, so that its commands
// do not queue behind its other calls.
const MaxCalls = 32

// A Limit bounds the calls, and so the goroutines and connections, that a frozen server can tie up.
type Limit struct {
	server  string
	running chan struct{}
}

// NewLimit returns a limit of [MaxCalls]. Errors name the server, as in "no answer from Redis".
func NewLimit(server string) Limit {
	return Limit{server: server, running: make(chan struct{}, MaxCalls)}
}

// Wait returns call's results, or an error that wraps ctx's as soon as that ends. The call then runs on, and keeps its
// place under limit. If ctx has ended already, it is not made.
func Wait[T any](ctx context.Context, limit Limit, call func() (T, error)) (T, error) {
	var none T
	if ctx.Err() != nil {
		return none, limit.noAnswer(ctx)
	}
	select {
	case limit.running <- struct{}{}:
	case <-ctx.Done():
		return none, limit.noAnswer(ctx)
	}

	var value T
	done := make(chan error, 1)
	go func() {
		defer func() { <-limit.running }()
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || !expired(ctx) {
			return value, err
		}
		<-ctx.Done() // the client has seen the deadline pass a moment sooner, and says so in words of its own
	case <-ctx.Done():
	}
	return none, limit.noAnswer(ctx)
}

func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

func (l Limit) noAnswer(ctx context.Context) error {
	return fmt.Errorf("no answer from %s: %w", l.server, ctx.Err())
}
