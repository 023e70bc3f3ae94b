package outagesim

import (
	"context"
	"errors"
	"time"

	"github.com/circuitbreaker/circuitbreaker/bench/worlds/peers"
)

var (
	errDown = errors.New("down")
	errBusy = peers.ErrBusy
)

// A retryAfter is errBusy with a Retry-After header.
type retryAfter time.Duration

func (retryAfter) Error() string               { return errBusy.Error() }
func (retryAfter) Unwrap() error               { return errBusy }
func (r retryAfter) RetryAfter() time.Duration { return time.Duration(r) }

// A fate is what became of a call.
type fate int

const (
	served  fate = iota
	failed       // the upstream answered with an error
	givenUp      // its deadline passed, or it was cancelled
	refused
)

// A result is a call that has ended.
type result struct {
	sent, ended time.Duration
	fate        fate
	culprit     bool
}

// An upstream is given each call that the breaker admits. It replies now or later, or never.
type upstream func(*call)

// A caller is one kind of traffic.
type caller struct {
	upstream upstream
	patience time.Duration // before scaling; 0 to wait for ever
	cancels  bool          // it has no deadline, and cancels when its patience runs out
	culprit  bool          // its calls are bound to fail, so refusing them does no harm
}

// A call is one request, and is also that request's context.
type call struct {
	*caller
	dice
	parent context.Context // optional; only its values are used
	then   func(error)     // optional; runs after the call has ended or been refused

	world    *world
	permit   permit
	sent     time.Duration
	replying bool // a reply will come in time
	over     bool
	ctxErr   error
	ctxDone  chan struct{}
}

// traffic makes c's calls arrive at random.
func (w *world) traffic(c caller, rate float64, from, to time.Duration) {
	w.arrivals(rate, from, to, func(d dice) { w.send(&call{caller: &c, dice: d}) })
}

// send asks the breaker about c, and passes it on if it is admitted.
func (w *world) send(c *call) {
	c.world, c.sent = w, w.now
	w.advanceClock()
	var refusal error
	if c.permit, refusal = w.breaker(c); refusal != nil {
		c.finish(refused, refusal)
		return
	}
	if c.upstream(c); c.patience == 0 || c.replying {
		return
	}
	cause := context.DeadlineExceeded
	if c.cancels {
		cause = context.Canceled
	}
	w.at(c.givesUpAt(), func() { c.giveUp(cause) })
}

func (c *call) givesUpAt() time.Duration { return c.sent + c.world.scale.time(c.patience) }

// takes returns how long c takes at an upstream whose mean latency, before scaling, is given.
func (c *call) takes(mean time.Duration) time.Duration { return c.about(c.world.scale.time(mean)) }

// replyAfter ends c with err after d, unless its caller has given up by then.
func (c *call) replyAfter(d time.Duration, err error) {
	if at := c.world.now + d; c.patience == 0 || at < c.givesUpAt() {
		c.replying = true
		c.world.at(at, func() { c.reply(err) })
	}
}

// reply ends c with err now, unless it is over.
func (c *call) reply(err error) {
	if c.over {
		return
	}
	c.world.advanceClock()
	c.permit.Done(err)
	switch {
	case err == nil:
		c.finish(served, nil)
	case c.ctxErr != nil:
		c.finish(givenUp, err)
	default:
		c.finish(failed, err)
	}
}

// giveUp ends c's context with cause, and c with it, unless c is over.
func (c *call) giveUp(cause error) {
	if c.over {
		return
	}
	if c.ctxErr = cause; c.ctxDone != nil {
		close(c.ctxDone)
	}
	c.reply(cause)
}

func (c *call) finish(f fate, err error) {
	c.over = true
	w, r := c.world, result{sent: c.sent, ended: c.world.now, fate: f, culprit: c.culprit}
	if w.score.add(r); w.watch != nil {
		w.watch(r)
	}
	if c.then != nil {
		c.then(err)
	}
}

func (c *call) Deadline() (time.Time, bool) {
	if c.patience == 0 || c.cancels {
		return time.Time{}, false
	}
	return c.world.start.Add(c.givesUpAt()), true
}

func (c *call) Done() <-chan struct{} {
	if c.ctxDone == nil {
		if c.ctxDone = make(chan struct{}); c.ctxErr != nil {
			close(c.ctxDone)
		}
	}
	return c.ctxDone
}

func (c *call) Err() error { return c.ctxErr }

func (c *call) Value(key any) any {
	if c.parent == nil {
		return nil
	}
	return c.parent.Value(key)
}
