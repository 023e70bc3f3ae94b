package health

import (
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/figure"
)

const (
	// dozen is how many calls must be waiting for their silence to open the breaker.
	dozen = 12
	// They must have waited for half the deadline, within these bounds, and for patienceFactor times the usual latency.
	minPatience    = 2 * time.Second
	maxPatience    = 10 * time.Second
	patienceFactor = 10
	// pileUp is how many waiting calls are a danger to the caller itself, so that minPatience is enough.
	pileUp = 1000
	// fewSuccesses are needed to say what a usual latency is.
	fewSuccesses = 5

	// hang is how long callers may keep giving up on unanswered calls before those count as failures.
	hang = 10 * time.Second
	// Giving up says something only after a wait of longWaitFactor times the usual latency, and minLongWait; or after
	// newLongWait, if there is no usual latency yet. A hedge's loser is cancelled sooner.
	longWaitFactor = 4
	minLongWait    = 250 * time.Millisecond
	newLongWait    = time.Second
)

// silence watches up to a dozen calls, after which none has begun and been answered.
type silence struct {
	before  uint32 // the number of the last call before them
	waiting int32
	last    Mark
}

// watch takes a call that begins.
func (s *silence) watch(call Mark) {
	if s.waiting < dozen {
		s.waiting++
		s.last = call
	}
}

func (s *silence) isRecent(call Mark) bool { return call.since(Mark{number: s.before}) > 0 }

// answered starts over, after latest, unless the call began before those that are watched.
func (s *silence) answered(call, latest Mark) {
	if s.isRecent(call) {
		*s = silence{before: latest.number}
	}
}

// left takes a call that has stopped waiting with no good answer. The next to begin takes its place.
func (s *silence) left(call Mark) {
	if s.isRecent(call) && call.since(s.last) <= 0 && s.waiting > 0 {
		s.waiting--
	}
}

// patience returns how long the upstream may leave that many calls waiting before it seems to hang.
func (b *baseline) patience(waiting int) time.Duration {
	allowed := maxPatience
	if waiting >= pileUp {
		allowed = minPatience
	} else if b.deadline != 0 {
		allowed = min(max(b.deadline/2, minPatience), maxPatience)
	}
	return max(allowed, patienceFactor*b.latency)
}

// longWait returns how long a call must have waited for its caller's giving up to say something about the upstream.
func (b *baseline) longWait() time.Duration {
	if b.timed == 0 {
		return newLongWait
	}
	return max(minLongWait, longWaitFactor*b.latency)
}

// judgeSilence is asked about a call that is about to begin, or to be refused by the limit.
func (d *Detector) judgeSilence(now time.Duration, limited bool) *Verdict {
	usual := &d.monitor.usual
	waited := now - d.silence.last.Began
	silent := d.silence.waiting == dozen && usual.timed >= fewSuccesses && waited >= usual.patience(d.waiting)
	hung := silent || limited && d.stuck(now)
	if !d.role.Trips || !hung {
		return nil
	}
	evidence := fmt.Sprintf("%d calls are waiting, and none that began in the last %s has been answered; one usually takes %s",
		d.waiting, figure.Duration(waited), figure.Duration(usual.latency))
	return &Verdict{Evidence: evidence, Failed: d.waiting, Calls: d.waiting}
}

// stuck reports whether the calls that fill a limit have all waited too long. However few, they could hold it for ever.
func (d *Detector) stuck(now time.Duration) bool {
	usual := &d.monitor.usual
	return d.waiting > 0 && now-d.latest.Began >= max(usual.patience(0), usual.deadline)
}

// giveUps measures the time that callers have waited in vain, while the upstream has answered none.
type giveUps struct {
	answers uint64        // the upstream's, when a caller last gave up
	at      time.Duration // when that was
	waited  time.Duration // overlaps count once
}

// Abandoned takes an unanswered call that its caller has cancelled, and reports whether the upstream seems to hang.
// Behind a gateway whose clients give up, that is the only sign of it, and the only sign of their deadline.
func (d *Detector) Abandoned(c Call) (hung bool) {
	defer d.lock().unlock()
	if d.stopped {
		return false
	}
	m := d.monitor
	g := &d.needTrouble().giveUps
	p := d.tally.Progress()
	answers := p.Successes + uint64(p.Answers)
	if answers != g.answers {
		*g = giveUps{answers: answers}
	}
	if c.took() >= m.usual.longWait() {
		if g.at != 0 {
			g.waited += min(c.took(), c.Ended-g.at)
		}
		g.at = c.Ended
	}
	if c.Timed() && c.took() >= m.usual.latency && m.limiter.Slow(c.took()) {
		m.usual.addDeadline(c.took())
		m.limiter.TimedOut(c.Began, c.Ended, m.usual.load())
	}
	return g.waited >= hang
}
