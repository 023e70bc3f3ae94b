package worlds

import (
	"context"
	"errors"
	"iter"
	"math"
	"math/rand/v2"
	"os"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/bench/worlds/peers"
)

var (
	errFailed  = errors.New("failed")
	errBusy    = peers.ErrBusy
	errRefused = errors.New("refused")
)

// A deadlineKind is how a caller's patience shows.
type deadlineKind string

const (
	inContext deadlineKind = "in the context"
	byTimeout deadlineKind = "known from timeouts" // the client has a timer of its own
	byCancel  deadlineKind = "callers cancel"
)

// A caller is one kind of call.
type caller struct {
	patience time.Duration // how long it waits for an answer; 0 is for ever
	deadline deadlineKind  // unset means inContext
	byDo     bool          // it goes through Do, and not through Allow and Answered

	patientShare float64 // this share of the calls waits for longPatience
	longPatience time.Duration

	marks      context.Context // if set, holds the values of its context, such as a priority
	retries    int             // how often it repeats a call that fails or times out; a refusal is final
	retryPause time.Duration   // the mean pause before it does
	retryMarks context.Context // if set, takes the place of marks in a retry

	work func(*call) work // if set, replaces the upstream's
}

// dice are what is drawn for a call before anything is known of its fate. All but pace are uniform in [0, 1).
type dice struct {
	pace    float64 // standard normal: how long it takes
	luck    float64 // whether it fails
	size    float64 // whether it is instant, or very slow
	length  float64 // of its stream
	temper  float64 // whether its caller is patient
	process float64
	attempt int // from 0
}

func roll(rng *rand.Rand) dice {
	return dice{rng.NormFloat64(), rng.Float64(), rng.Float64(), rng.Float64(), rng.Float64(), rng.Float64(), 0}
}

// again returns the dice of the next attempt, which has the same caller and a fate of its own.
func (d dice) again() dice {
	next := roll(rand.New(rand.NewPCG(math.Float64bits(d.luck), math.Float64bits(d.size))))
	next.temper, next.process, next.attempt = d.temper, d.process, d.attempt+1
	return next
}

// A fate is what became of a call.
type fate uint8

const (
	waiting fate = iota
	served
	failed   // the upstream answered with an error
	timedOut // or was cancelled
	refused
)

// A call is one request, and is also that request's context.
type call struct {
	*caller
	dice
	play *play
	then func(*call) // optional; runs when the last attempt is over

	sent, answered time.Duration // answered is when its fate was known
	fate           fate
	work           work
	hopeless       bool // it would not be served even by an idle upstream

	permit  permit
	ctxDone chan struct{}
}

// send makes a call now. It asks the breaker, and passes the call on if it is admitted.
func (p *play) send(from *caller, d dice, then func(*call)) {
	if len(p.spare) == 0 {
		p.spare = make([]call, 128)
	}
	c := &p.spare[0]
	p.spare = p.spare[1:]
	p.calls = append(p.calls, c)
	c.caller, c.dice, c.play, c.then, c.sent = from, d, p, then, p.now

	p.advanceClock()
	var refusal error
	c.permit, refusal = p.breakers[int(d.process*float64(len(p.breakers)))].allow(c)
	if refusal != nil {
		c.fate, c.answered = refused, p.now
		c.over()
		return
	}
	p.server.accept(c)
}

const never = time.Duration(1<<63 - 1)

func (c *call) givesUpAt() time.Duration {
	switch {
	case c.temper < c.patientShare:
		return c.sent + c.longPatience
	case c.patience == 0:
		return never
	}
	return c.sent + c.patience
}

// answer gives c the upstream's answer, unless its caller has given up.
func (c *call) answer(err error) {
	if c.fate != waiting {
		return
	}
	p := c.play
	c.answered = p.now
	if err != nil {
		c.fate = failed
		c.end(err)
		return
	}
	c.fate = served
	p.advanceClock()
	c.permit.answered()
	if c.work.stream > 0 {
		p.events.push(p.now+c.work.stream, (*streamEnd)(c))
		return
	}
	c.end(nil)
}

func (c *call) end(err error) {
	c.play.advanceClock()
	c.permit.done(err)
	c.over()
}

func (c *call) over() {
	if c.attempt < c.retries && (c.fate == failed || c.fate == timedOut) {
		p := c.play
		p.at(p.now+times(c.retryPause, 0.5+c.length), func() { p.send(c.caller, c.again(), c.then) })
		return
	}
	if c.then != nil {
		c.then(c)
	}
}

// A streamEnd is the event of a call's stream ending well.
type streamEnd call

func (e *streamEnd) handle() { (*call)(e).end(nil) }

// A giveUp is the event of a caller's patience running out.
type giveUp call

func (e *giveUp) handle() {
	c := (*call)(e)
	if c.fate != waiting {
		return
	}
	c.fate, c.answered = timedOut, c.play.now
	if c.deadline == byTimeout {
		c.end(os.ErrDeadlineExceeded)
		return
	}
	if c.ctxDone != nil {
		close(c.ctxDone)
	}
	c.end(c.Err())
}

func (c *call) Deadline() (time.Time, bool) {
	if c.patience == 0 || c.deadline == byTimeout || c.deadline == byCancel {
		return time.Time{}, false
	}
	return c.play.start.Add(c.givesUpAt()), true
}

func (c *call) Done() <-chan struct{} {
	if c.ctxDone == nil {
		c.ctxDone = make(chan struct{})
		if c.Err() != nil {
			close(c.ctxDone)
		}
	}
	return c.ctxDone
}

func (c *call) Err() error {
	switch {
	case c.fate != timedOut || c.deadline == byTimeout:
		return nil
	case c.deadline == byCancel:
		return context.Canceled
	}
	return context.DeadlineExceeded
}

func (c *call) Value(key any) any {
	switch {
	case c.attempt > 0 && c.retryMarks != nil:
		return c.retryMarks.Value(key)
	case c.marks != nil:
		return c.marks.Value(key)
	}
	return nil
}

// A runner is a coroutine that makes one call after another through Do, and is suspended inside Do while the call
// waits. It is that call's permit.
type runner struct {
	pool   *runners
	cb     *circuitbreaker.CircuitBreaker
	ctx    context.Context
	result error
	resume func() (refusal error, ok bool)
}

// runners are kept for reuse, since a new goroutine costs more than the rest of a call.
type runners struct {
	idle  []*runner
	stops []func()
}

// do starts a call through Do, and returns when it has been admitted or refused.
func (rs *runners) do(ctx context.Context, cb *circuitbreaker.CircuitBreaker) (permit, error) {
	if len(rs.idle) == 0 {
		r := &runner{pool: rs}
		resume, stop := iter.Pull(r.loop)
		r.resume = resume
		rs.idle, rs.stops = append(rs.idle, r), append(rs.stops, stop)
	}
	r := rs.idle[len(rs.idle)-1]
	r.cb, r.ctx = cb, ctx
	if refusal, _ := r.resume(); refusal != nil {
		return nil, refusal
	}
	rs.idle = rs.idle[:len(rs.idle)-1]
	return r, nil
}

func (rs *runners) stop() {
	for _, stop := range rs.stops {
		stop()
	}
}

func (r *runner) loop(suspend func(error) bool) {
	wait := func(context.Context) (struct{}, error) {
		suspend(nil)
		return struct{}{}, r.result
	}
	for {
		_, err := circuitbreaker.Do(r.ctx, r.cb, wait)
		if !suspend(err) {
			return
		}
	}
}

func (r *runner) answered() {}

func (r *runner) done(err error) {
	r.result = err
	_, _ = r.resume() // Do returns the error that it was given
	r.pool.idle = append(r.pool.idle, r)
}
