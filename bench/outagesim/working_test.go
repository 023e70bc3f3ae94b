package outagesim

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// A workload is traffic to an upstream that works for most callers.
type workload struct {
	name     string
	begins   time.Duration // when the first of these calls is made
	length   time.Duration // default: about 20,000 calls, but from 30 s to 10 min
	upstream upstream      // default: it succeeds after the usual latency
	deadline time.Duration // default: 1 s
	cancels  bool          // callers cancel in place of the deadline
	outage   time.Duration // how long every call fails for, from a little after the warm-up; those calls are not scored
	job      job           // default: one call
	beside   sideTraffic   // optional
}

// A job makes the calls of one arrival.
type job func(*world, *caller, dice)

// sideTraffic adds to the calls of the usual caller, who makes rate calls a second until end.
type sideTraffic func(w *world, usual caller, rate float64, end time.Duration)

// troubleStarts is when the culprits of a workload begin, unless they are there from the first call.
const troubleStarts = 10 * time.Second

// earlyPoison is held to a target of its own. Until something succeeds beside it, it looks the same as an outage.
var earlyPoison = slices.Concat(
	workload{name: "a poison request from before any success", beside: poison(0, atOnce), begins: time.Second, length: time.Minute}.at(10),
	workload{name: "a poison request from between bursts of 200 calls, 5 s apart", beside: burstsAndPoison, length: 2 * time.Minute}.at(1),
)

var workingRows = slices.Concat(
	workload{name: "a reset fails all in flight every 20 s", upstream: resets(200*ms, 20*time.Second, 1)}.at(50, 2000),
	workload{
		name: "calls take 22 s, and a tenth fail at one instant", upstream: resets(22*time.Second, 150*time.Second, 0.1), deadline: time.Minute,
	}.at(5),
	workload{name: "a poison request, retried at once", beside: poison(troubleStarts, atOnce), length: time.Minute}.at(10, 250),
	workload{name: "a poison request, retried at once, among few calls", beside: poison(time.Minute, atOnce), length: 5 * time.Minute}.at(1, 3),
	workload{name: "a poison request, retried at RetryAt", beside: poison(troubleStarts, atRetryAt), length: time.Minute}.at(10, 250),
	workload{
		name: "a poison request, retried at once, across a 5 s outage", beside: poison(troubleStarts, atOnce),
		outage: 5 * time.Second, length: 2 * time.Minute,
	}.at(10, 250),
	workload{
		name: "a poison request, retried at RetryAt, across a 5 s outage", beside: poison(troubleStarts, atRetryAt),
		outage: 5 * time.Second, length: 2 * time.Minute,
	}.at(10, 250),
	earlyPoison,
	workload{name: "a hasty caller allows 1 of 100 ms, 3 times as often", upstream: succeeds(100 * ms), beside: hasty, length: time.Minute}.at(10, 200),
	workload{name: "one tenant gets ten 429s with Retry-After: 60", beside: throttledTenant, length: 2 * time.Minute}.at(1, 200),
	workload{name: "1 ms hits among 10% misses of 500 ms", upstream: cache(0.1, 500*ms)}.at(10, 2000),
	workload{name: "calls take a minute", upstream: succeeds(time.Minute), deadline: 2 * time.Minute, length: 10 * time.Minute}.at(1, 50),
	workload{name: "a healthy replica loses every hedge", deadline: 5 * ms, cancels: true}.at(1, 200),
	workload{name: "3 calls under an errgroup, across a 1 s outage", job: errgroup, outage: time.Second, length: 2 * time.Minute}.at(5, 100),
	workload{name: "each call makes another, across a 1 s outage", job: nested, outage: time.Second, length: 2 * time.Minute}.at(5, 100),
)

// at returns a row for each rate.
func (l workload) at(rates ...float64) []scenario { return atRates(l.name, rates, l.play) }

func (l workload) play(w *world, rate float64) figures {
	if l.length == 0 {
		l.length = min(max(times(time.Second, 20_000/rate), 30*time.Second), 10*time.Minute)
	}
	if l.upstream == nil {
		l.upstream = succeeds(latency)
	}
	if l.deadline == 0 {
		l.deadline = time.Second
	}
	if l.job == nil {
		l.job = func(w *world, c *caller, d dice) { w.send(&call{caller: c, dice: d}) }
	}
	if l.outage > 0 {
		w.trouble = outage{length: l.outage}.timeline(w.seed)
	}
	down := fails(latency, errDown)
	usual := caller{patience: l.deadline, cancels: l.cancels, upstream: func(c *call) {
		if w.trouble.troubled(w.now) {
			down(c)
		} else {
			l.upstream(c)
		}
	}}
	w.arrivals(rate, l.begins, l.length, func(d dice) { l.job(w, &usual, d) })
	if l.beside != nil {
		l.beside(w, usual, rate, l.length)
	}
	return w.run(&workingScore{down: w.trouble})
}

// split sends a share of calls to unlucky, and the others to rest.
func split(share float64, unlucky, rest upstream) upstream {
	return func(c *call) {
		if c.luck < share {
			unlucky(c)
		} else {
			rest(c)
		}
	}
}

func cache(misses float64, miss time.Duration) upstream {
	return split(misses, succeeds(miss), succeeds(ms))
}

// resets is a healthy upstream that at each interval fails a share of the calls in flight.
func resets(mean, interval time.Duration, share float64) upstream {
	return func(c *call) {
		if untilReset := interval - c.sent%interval; c.luck < share && untilReset < c.takes(mean) {
			c.replyAfter(untilReset, errDown)
		} else {
			c.replyAfter(c.takes(mean), nil)
		}
	}
}

// atOnce is the pause of a worker that retries in a tight loop.
func atOnce(error) time.Duration { return ms }

// atRetryAt is the pause of a worker that sleeps until the RetryAt of a refusal, if it has one.
func atRetryAt(err error) time.Duration {
	if refusal, ok := errors.AsType[*circuitbreaker.RejectedError](err); ok && time.Until(refusal.RetryAt) > 0 {
		return time.Until(refusal.RetryAt)
	}
	return atOnce(err)
}

// poison is a worker that repeats a request which always fails.
func poison(from time.Duration, pause func(error) time.Duration) sideTraffic {
	return func(w *world, usual caller, _ float64, end time.Duration) {
		worker := caller{upstream: fails(5*ms, errDown), patience: usual.patience, culprit: true}
		var try func()
		retry := func(err error) {
			if at := w.now + pause(err); at < end {
				w.at(at, try)
			}
		}
		try = func() { w.send(&call{caller: &worker, dice: dice{pace: 0.5}, then: retry}) }
		w.at(from, try)
	}
}

func hasty(w *world, usual caller, rate float64, end time.Duration) {
	w.traffic(caller{upstream: usual.upstream, patience: ms, culprit: true}, 3*rate, troubleStarts, end)
}

func throttledTenant(w *world, usual caller, _ float64, _ time.Duration) {
	tenant := caller{upstream: fails(2*ms, retryAfter(time.Minute)), patience: usual.patience, culprit: true}
	for range 10 {
		w.at(warmUp, func() { w.send(&call{caller: &tenant}) })
	}
}

func burstsAndPoison(w *world, usual caller, rate float64, end time.Duration) {
	for at := time.Second; at < end; at += 5 * time.Second {
		w.traffic(usual, 2000*rate, at, at+100*ms)
	}
	poison(30*time.Second, atOnce)(w, usual, rate, end)
}

// errgroup makes three calls at once. The first error, which may be a refusal, cancels the others.
func errgroup(w *world, c *caller, d dice) {
	var calls [3]call
	cancel := func() {
		for i := range calls {
			calls[i].giveUp(context.Canceled)
		}
	}
	for i := range calls {
		calls[i] = call{caller: c, dice: dice{d.luck, (d.pace + float64(i)) / 3}, then: func(err error) {
			if err != nil {
				w.at(w.now, cancel) // once all three have started
			}
		}}
		w.send(&calls[i])
	}
}

// nested makes a call whose work is a second call through the same breaker, under the context of the first.
func nested(w *world, c *caller, d dice) {
	outer := *c
	outer.upstream = func(first *call) {
		second := &call{caller: c, dice: d, then: first.reply}
		if p, ok := first.permit.(ourPermit); ok {
			second.parent = p.Context()
		}
		w.send(second)
	}
	w.send(&call{caller: &outer, dice: d})
}
