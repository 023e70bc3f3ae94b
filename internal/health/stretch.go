package health

import "time"

const (
	// Streak is how many failures in a row open a breaker that is not busy.
	Streak = 6
	// glitch is how long failures may go on without opening a busy breaker. It is about what a trip costs.
	glitch = 120 * time.Millisecond
	// A busy breaker opens when it misses missedPerFailure successes for each failure that it remembers. It never
	// waits for more than maxMissed, which by chance happens about once in a million stretches.
	missedPerFailure = 0.7
	maxMissed        = 14
)

// A stretch is a run of results that begins with a failure, and lasts until the successes are back.
type stretch struct {
	span
	active   bool
	brokeOff bool          // the latest failure came after an answer, so answers are not good news
	answers  float64       // streams that have begun
	timeout  time.Duration // how long the latest call that timed out had waited, if a usual call takes less
}

func (s *stretch) add(news span, answers uint32) {
	s.span, s.answers = s.plus(news), s.answers+float64(answers)
}

// good returns how many calls have gone well. A stream is heard of twice, so the larger count stands for both.
func (s *stretch) good() float64 {
	if s.brokeOff {
		return s.successes
	}
	return max(s.successes, s.answers)
}

// over reports whether successes have caught up with the failures, or run at half their usual rate, or have gone on
// for so long that theirs is the usual rate.
func (s *stretch) over(u *usual) bool {
	good := s.good()
	return good > 0 && (good >= s.failures || 2*good >= u.rate()*s.seconds || s.seconds >= memory.Seconds())
}

// Failed takes a failure of the closed generation, the last of streak in a row, and reports whether to open.
func (m *Monitor) Failed(now time.Duration, c Call, streak uint64) (open bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tally == nil {
		return false
	}
	m.needTrouble()
	defer m.publish()
	s, u := &m.stretch, &m.usual
	if m.catchUp(now); !s.active {
		*s = stretch{active: true, span: span{failures: 1}}
		u.failures = max(u.failures-1, 0) // catchUp has just taken this one for a usual failure
	}
	if s.brokeOff = c.BrokeOff; c.TimedOut && c.took() >= u.latency && (u.latency > 0 || c.took() >= u.longWait()) {
		if s.timeout = c.took(); m.role == TripAndLimit {
			m.queue.timedOut(now, s.timeout)
		}
	}

	if u.busy() || now < m.history.mixedUntil && u.successes > 0 {
		open = m.successesHaveStopped(now)
	} else {
		open = streak >= Streak && (s.timeout > 0 || int(streak) >= m.seen.Waiting)
	}
	if open {
		m.tripped(now, s.timeout)
	}
	return open
}

func (m *Monitor) successesHaveStopped(now time.Duration) bool {
	s, u := &m.stretch, &m.usual
	good := s.good()
	if s.timeout == 0 && s.seconds < 3*u.latency.Seconds() {
		good += float64(m.seen.Waiting) // they have not had their usual time yet
	}
	missed := u.rate()*s.seconds - 2*good
	if u.failures >= Streak || now < m.history.mixedUntil {
		missed -= u.rate() * u.excessLull() // failures between bursts may be a request that always fails
	}
	return s.failures >= 2*good+Streak &&
		(s.seconds >= glitch.Seconds() || m.falseRecovery(now)) &&
		missed >= min(missedPerFailure*(s.failures+u.failures), maxMissed)
}

// Hopeful returns how many calls have joined those in flight since the first of some failures with no success among
// them, if that is a crowd. They may be a batch whose successes take longer than its failures.
func (m *Monitor) Hopeful(failures uint64) uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tally == nil {
		return 0
	}
	m.needTrouble()
	waiting := m.tally.Progress().Waiting
	if failures == 1 {
		m.history.waitingAtFirstFailure = waiting
	}
	if joined := waiting - m.history.waitingAtFirstFailure; joined >= crowd {
		return uint64(joined)
	}
	return 0
}
