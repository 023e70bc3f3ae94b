package breakerhttp

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// openBodies holds responses whose body is open, and has each one linger that is still so after at most longWait, or
// when another takes its slot. Most bodies end within microseconds, and are spared what linger costs.
type openBodies struct {
	slots [32]atomic.Pointer[exchange]
	armed atomic.Bool
}

func (o *openBodies) add(x *exchange) {
	x.slot = &o.slots[rand.N(len(o.slots))]
	x.slot.Swap(x).linger()
	if !o.armed.Load() && o.armed.CompareAndSwap(false, true) {
		time.AfterFunc(longWait, o.sweep)
	}
}

func (o *openBodies) sweep() {
	o.armed.Store(false)
	for i := range o.slots {
		o.slots[i].Swap(nil).linger()
	}
}

// quietLimit is how long a stream with no first byte waits for its caller to give up, before it is taken to be quiet
// by design. It outlasts the usual deadlines. A long poll with no deadline is believed after stallLimit.
const quietLimit = 2 * time.Minute

// linger watches a body that may stall, never be touched again, or never have a first byte. x may be nil.
func (x *exchange) linger() {
	if x == nil {
		return
	}
	x.readingSince.Store(int64(clock()))
	stopWatching := context.AfterFunc(x.ctx, x.contextEnded)
	stop := func() { stopWatching() }
	if x.isStream && !x.gotByte.Load() {
		x.allowQuietStream()
		patience := quietLimit
		if _, hasDeadline := x.ctx.Deadline(); x.longPoll && !hasDeadline {
			patience = stallLimit
		}
		timer := time.AfterFunc(patience, x.Answered)
		stop = func() { stopWatching(); timer.Stop() }
	}
	if !x.stopLingering.CompareAndSwap(nil, &stop) {
		stop() // the body has ended meanwhile
	}
}

// allowQuietStream keeps a stream's silence from opening the breaker. A probe is left as it is, since one that is
// allowed its silence makes room for the next, and every call would reach a dead upstream.
func (x *exchange) allowQuietStream() {
	if x.cb.State() == circuitbreaker.StateClosed {
		x.AllowSilence()
	}
}

var nothingToStop = func() {}

// release lets go of the contexts, so that one that lives long does not keep the exchange.
func (x *exchange) release() {
	if x.slot != nil && !x.slot.CompareAndSwap(x, nil) {
		if stop := x.stopLingering.Swap(&nothingToStop); stop != nil {
			(*stop)()
		}
	}
	if x.cancel != nil {
		x.cancel()
	}
}
