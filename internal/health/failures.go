package health

import (
	"fmt"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/figure"
)

const (
	// Streak is by how many the failures of a stretch must exceed othersWeight times its other calls. So six in a row
	// are the fewest that open a breaker, and one call in three is enough to keep it closed.
	Streak       = 6
	othersWeight = 2
	// chanceMargin, times the usual share of failures, adds to Streak: where failures are common, runs of them are too.
	chanceMargin = 24
	// glitch is how long failures may go on without opening the breaker. It is about what a trip costs.
	glitch = 120 * time.Millisecond
	// A burst is burstSuccesses more successes than failures, within burstTime of a recovery.
	burstSuccesses = 4
	burstTime      = time.Second
	// gapMargin is by what factor a stretch must outlast the longest recent gap between successes.
	gapMargin = 2
)

// A stretch is the timed calls that began from one failure to another, for as long as successes have not made up for
// the failures among them. Calls are judged by when they began: an old stream that ends well says nothing about new
// calls, and a quick failure does not outvote the slow successes that began beside it.
type stretch struct {
	first, last Mark
	noticed     time.Duration // when the first failure ended
	failures    int
	successes   int  // that began after first
	ignored     int  // likewise
	crowd       int  // the most calls that a failure had ahead of it
	brokeOff    bool // the latest failure came after an answer, so answers are not good news
	results     span // all that have ended meanwhile
}

func (s *stretch) active() bool { return s.failures > 0 }

func (s *stretch) fail(c Call) {
	switch {
	case !s.active():
		s.first = c.Mark
		s.last = c.Mark
		s.noticed = c.Ended
	case c.since(s.first) < 0:
		return
	case c.since(s.last) > 0:
		s.last = c.Mark
	}
	s.failures++
	s.crowd = max(s.crowd, int(c.ahead))
	s.brokeOff = c.BrokeOff
}

func (s *stretch) left(call Mark) {
	if s.active() && call.since(s.first) > 0 {
		s.ignored++
	}
}

// others returns how many of its calls have succeeded, or still may.
func (s *stretch) others() int {
	return max(s.last.since(s.first)+1-s.failures-s.ignored, 0)
}

// heal takes a success. It ends the stretch once successes have made up for the failures, or run at half their usual
// rate, or have gone on for so long that theirs is the usual rate.
func (d *Detector) heal(c Call) {
	if d.trouble == nil || !d.trouble.stretch.active() {
		return
	}
	s := &d.trouble.stretch
	if c.since(s.first) < 0 || c.Running && s.brokeOff {
		return
	}
	s.successes++
	length := c.Began - s.first.Began
	if othersWeight*s.successes >= s.failures || d.timeFor(s.successes) >= length || length >= memory {
		d.monitor.usual.add(s.results)
		d.monitor.usual.addGap(s.last.Began - s.first.Began)
		*s = stretch{}
	}
}

// timeFor returns the time in which othersWeight times that many timed calls usually succeed.
func (d *Detector) timeFor(calls int) time.Duration {
	m := d.monitor
	seconds := othersWeight * float64(calls) * m.callsPerSample() / max(m.usual.rate(), 1/longMemory.Seconds())
	return time.Duration(min(seconds, memory.Seconds()) * float64(time.Second))
}

// Failed takes a failure, which is the last of streak in a row, and returns a verdict if the breaker should open. Of a
// call that was not timed it needs to hear only if streak has reached [Streak].
func (d *Detector) Failed(now time.Duration, c Call, streak uint64) *Verdict {
	defer d.lock().unlock()
	if d.stopped {
		return nil
	}
	m := d.monitor
	s := &d.needTrouble().stretch
	if c.Timed() {
		if !c.Parked {
			d.silence.left(c.Mark)
		}
		s.fail(c)
	}
	if !c.Timed() || s.failures >= Streak/2 && now-s.noticed >= glitch/2 {
		m.volume = 0 // time every call, until it is plain what is happening
	}
	d.catchUp(now)
	waited := c.TimedOut && c.took() >= m.usual.latency
	if waited {
		m.usual.addDeadline(c.took())
		m.limiter.TimedOut(c.Began, c.Ended, m.usual.load())
	}
	if !d.role.Trips {
		return nil
	}
	verdict := d.judgeFailures(now, c, streak)
	if verdict != nil {
		d.tripped(now, waited)
	}
	return verdict
}

func (d *Detector) judgeFailures(now time.Duration, c Call, streak uint64) *Verdict {
	usual := &d.monitor.usual
	s := &d.trouble.stretch
	margin := Streak + int(chanceMargin*usual.failureShare())
	outweigh := s.failures >= othersWeight*s.others()+margin
	if !usual.known {
		// The streak may be only the slowest of a burst. Calls that are still waiting may yet succeed, unless those before
		// them are timing out.
		hopeless := int(streak) >= max(s.others(), d.waiting) || outweigh && c.TimedOut
		// A caller who allows less than a recent success took would have timed out in any case.
		impatient := c.TimedOut && c.took() < usual.latency && now-usual.learnedAt < memory
		if streak < Streak || !hopeless || impatient {
			return nil
		}
		evidence := fmt.Sprintf("the last %d calls failed, and too little is known to say what is usual", streak)
		return &Verdict{Evidence: evidence, Failed: int(streak), Calls: int(streak)}
	}

	length := s.last.Began - s.first.Began
	usualGap := time.Duration(gapMargin * float64(usual.gap))
	if !outweigh || now-s.noticed < glitch || length < usualGap+d.timeFor(s.others()) {
		return nil
	}
	calls := s.failures + s.others()
	evidence := fmt.Sprintf("%d of the last %d %s failed, over %s; usually %s succeed a second",
		s.failures, calls, d.sampleName(), figure.Duration(length), figure.Number(usual.rate()))
	return &Verdict{Evidence: evidence, Failed: s.failures, Calls: calls}
}

// followsBurst reports whether a generation that began at start had a run of successes, and soon after it this stretch.
func (d *Detector) followsBurst(start time.Duration) bool {
	s := &d.trouble.stretch
	successes := float64(d.seen.successes) - s.results.successes
	failures := float64(d.seen.failures) - s.results.failures
	return successes-failures >= burstSuccesses && s.first.Began-start < burstTime
}

// sampleName says what the evidence has counted.
func (d *Detector) sampleName() string {
	if d.monitor.Untimed() != 0 {
		return "sampled calls"
	}
	return "calls"
}

// Joined returns how many calls have joined those in flight since the first of some failures with no success among
// them, if that is a dozen or more. They may be a batch whose successes take longer than its failures.
func (d *Detector) Joined(failures uint64) uint64 {
	defer d.lock().unlock()
	t := d.needTrouble()
	waiting := d.tally.Progress().Waiting
	if failures == 1 {
		t.waitingAtFirstFailure = waiting
	}
	joined := waiting - t.waitingAtFirstFailure
	if joined < dozen {
		return 0
	}
	return uint64(joined)
}
