package health

import "time"

// halfWindow is the length of each of recent's two buckets.
const halfWindow = 5 * time.Second

// recent counts the results of the five to ten seconds up to the latest one, whatever the state of the breaker.
type recent struct {
	bucket              time.Duration // when the newer bucket began
	successes, failures [2]float32    // the older first
}

func (r *recent) add(at time.Duration, s span) {
	if s.successes+s.failures == 0 {
		return
	}
	for range min((at-r.bucket)/halfWindow, 2) {
		r.successes, r.failures = [2]float32{r.successes[1]}, [2]float32{r.failures[1]}
	}
	r.bucket = max(r.bucket, at-at%halfWindow)
	r.successes[1] += float32(s.successes)
	r.failures[1] += float32(s.failures)
}

func (r *recent) results() float32 {
	return r.successes[0] + r.successes[1] + r.failures[0] + r.failures[1]
}

// FailureRate returns the share of failures among the results of about the last ten seconds. Between the probes of an
// open breaker, however far apart, it stays as it was.
func (m *Monitor) FailureRate(now time.Duration) float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.recent // a copy: to look must not change what the monitor learns
	if m.tally != nil {
		r.add(m.unseen(now, m.tally.Progress()))
	}
	failures := float64(r.failures[0] + r.failures[1])
	if failures == 0 || m.tally != nil && now-r.bucket >= 3*halfWindow {
		return 0
	}
	return failures / (failures + float64(r.successes[0]+r.successes[1]))
}
