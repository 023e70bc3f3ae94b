package timer

import (
	"context"
	"sync"
	"time"
)

// A Context ends with its parent, at its deadline, or when it is cancelled. Call Start before anything else.
//
// Its timer also tells its owner that the time is up. context.WithTimeout would need a second timer for that, because
// its own stops when the parent context ends.
type Context struct {
	parent   context.Context
	deadline time.Time
	timer    *time.Timer

	mu      sync.Mutex
	decided bool // the timer or Cancel has come
	err     error
	// signal provides Done and AfterFunc. It is made when first needed, and ends whenever err is set.
	signal context.Context
	cancel context.CancelFunc
}

// Start arranges for the owner to be told at the deadline, which is after from now, unless Cancel comes first. It is told
// even if the parent has ended.
func (c *Context) Start(parent context.Context, deadline time.Time, after time.Duration, owner interface{ Expired() }) {
	c.parent, c.deadline = parent, deadline
	c.timer = time.AfterFunc(after, func() {
		if c.decide(context.DeadlineExceeded) {
			owner.Expired()
		}
	})
}

// Cancel ends the context and reports true, or reports false if the time was up first.
func (c *Context) Cancel() bool {
	c.timer.Stop()
	return c.decide(context.Canceled)
}

// Suspend stops the timer, for a call that goes on under Parent instead.
func (c *Context) Suspend() { c.timer.Stop() }

// Parent returns the context that was given to Start.
func (c *Context) Parent() context.Context { return c.parent }

func (c *Context) decide(err error) (first bool) {
	if parentErr := c.parent.Err(); parentErr != nil {
		err = parentErr
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(err)
	first, c.decided = !c.decided, true
	return first
}

// end sets the error unless there is one. The caller holds c.mu.
func (c *Context) end(err error) {
	if c.err != nil || err == nil {
		return
	}
	if c.err = err; c.cancel != nil {
		c.cancel()
	}
}

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) {
	if earlier, ok := c.parent.Deadline(); ok && earlier.Before(c.deadline) {
		return earlier, true
	}
	return c.deadline, true
}

// Err implements [context.Context].
func (c *Context) Err() error {
	parentErr := c.parent.Err()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.end(parentErr)
	return c.err
}

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.needSignal().Done() }

// Value implements [context.Context]. It skips signal, or a child would take that one's error for this one's.
func (c *Context) Value(key any) any { return c.parent.Value(key) }

// AfterFunc lets package context follow this one without a goroutine for each child.
func (c *Context) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.needSignal(), f) }

func (c *Context) needSignal() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.signal == nil {
		if c.signal, c.cancel = context.WithCancel(c.parent); c.err != nil {
			c.cancel()
		}
	}
	return c.signal
}
