package outagesim

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// callTimeout is how long a caller waits.
const callTimeout = time.Second

// A fate is what became of a call.
type fate int

const (
	served fate = iota
	failed
	refused
)

// An upstream is given a call that is sent at a time, with two numbers in [0, 1) that were drawn for it. It says
// how long the caller waits, and for what.
type upstream func(at time.Duration, luck, pace float64) (time.Duration, error)

// about returns a duration within half of d either way.
func about(d time.Duration, pace float64) time.Duration {
	return time.Duration(float64(d) * (0.5 + pace))
}

// drive offers c calls that arrive at random, at rate a second for length, and tells note of each as it arrives.
// A seed gives every contender the same calls.
func drive(t *testing.T, c contender, seed uint64, rate float64, length time.Duration, up upstream, note func(time.Duration, fate)) {
	type pending struct {
		end  time.Duration
		err  error
		done func(error)
	}
	synctest.Test(t, func(*testing.T) {
		rng, allow, start := rand.New(rand.NewPCG(seed, 1)), c.start(), time.Now()
		advance := func(to time.Duration) { time.Sleep(to - time.Since(start)) }
		var inFlight []pending // by end
		for at := time.Duration(0); at < length; at += time.Duration(rng.ExpFloat64() / rate * float64(time.Second)) {
			for ; len(inFlight) > 0 && inFlight[0].end <= at; inFlight = inFlight[1:] {
				advance(inFlight[0].end)
				inFlight[0].done(inFlight[0].err)
			}
			advance(at)
			luck, pace := rng.Float64(), rng.Float64()
			done := allow()
			if done == nil {
				note(at, refused)
				continue
			}
			wait, err := up(at, luck, pace)
			if err == nil {
				note(at, served)
			} else {
				note(at, failed)
			}
			i, _ := slices.BinarySearchFunc(inFlight, at+wait, func(p pending, end time.Duration) int { return cmp.Compare(p.end, end) })
			inFlight = slices.Insert(inFlight, i, pending{at + wait, err, done})
		}
	})
}
