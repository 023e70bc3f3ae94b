package health

import "time"

const (
	// crowd is how many calls must be waiting for silence to open the breaker. The time runs from when a third of
	// them were.
	crowd = 12
	// fewSuccesses are needed to say what a usual latency is.
	fewSuccesses = 5
	// hang is how long callers may keep giving up on unanswered calls before those count as failures.
	hang = 10 * time.Second
)

// silence measures the time that calls have spent waiting while the upstream has answered none.
type silence struct {
	since   time.Duration // 0 while too few calls are waiting
	heard   uint64        // the answers and results at that time
	outlast uint64        // once this many calls have been ignored, those waiting then may all have left

	alive       uint64 // the answers and successes when a caller last gave up
	abandonedAt time.Duration
	waited      time.Duration // by those who have given up since then; overlaps count once
}

// An Admission is the monitor's view of a call that is about to begin.
type Admission struct {
	Ahead   int  // calls that are waiting for the upstream
	Limited bool // they fill the limit
	Silent  bool // they have waited too long, and the breaker should open
}

// Admit is asked before each timed call.
func (m *Monitor) Admit(now time.Duration) (a Admission) {
	if m.Limit() > 0 {
		m.mu.Lock()
	} else if !m.mu.TryLock() {
		return a
	}
	defer m.mu.Unlock()
	defer m.publish()
	m.catchUp(now)
	if a.Ahead = m.seen.Waiting; m.role == Watch || m.tally == nil {
		return a
	}
	a.Limited = m.queue.refuses(now, m.seen)
	if a.Silent = m.silent(now, a.Limited); a.Silent {
		m.tripped(now, m.queue.deadline)
	}
	return a
}

// silent takes calls that fill the limit for a crowd, however few they are, or they could hold it for ever.
func (m *Monitor) silent(now time.Duration, limited bool) bool {
	if m.seen.Waiting < crowd/3 && !limited {
		if m.trouble != nil {
			m.silence.since = 0
		}
		return false
	}
	m.needTrouble()
	s, p := &m.silence, m.seen
	if heard := p.Successes + p.Failures + uint64(p.Answers); s.since == 0 || heard != s.heard || p.Ignored >= s.outlast {
		s.since, s.heard, s.outlast = now, heard, p.Ignored+uint64(p.Waiting)
	}
	return (limited || p.Waiting >= crowd && m.usual.successes >= fewSuccesses) && now-s.since >= m.usual.patience()
}

// Abandoned takes an unanswered call that its caller has cancelled, and reports whether the upstream seems to hang.
// Behind a gateway whose clients give up, that is the only sign of it.
func (m *Monitor) Abandoned(c Call) (hung bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.tally == nil {
		return false
	}
	m.needTrouble()
	s, p := &m.silence, m.tally.Progress()
	if alive := p.Successes + uint64(p.Answers); alive != s.alive {
		s.alive, s.abandonedAt, s.waited = alive, 0, 0
	}
	if c.took() >= m.usual.longWait() {
		if s.abandonedAt != 0 {
			s.waited += min(c.took(), c.Ended-s.abandonedAt)
		}
		s.abandonedAt = c.Ended
	}
	return s.waited >= hang
}
