package outage

const (
	// A closed breaker is failing from failingShare of its results, as in the manual's alert, until no more than wellShare fail.
	failingShare = 0.25
	wellShare    = 0.1

	// The log goes by enoughResults at a time, or else by those of a minute, so that chance alone seldom adds a line.
	enoughResults = 50
	maxTicks      = 12
	// minFailures is how many are worth a line.
	minFailures = 5
)

// Failing reports whether so many of the calls have failed that somebody should look.
func (c Calls) Failing() bool {
	return c.Failures > 0 && float64(c.Failures) >= failingShare*float64(c.results())
}

// A Failing tells the log when many calls begin to fail with no outage to show for it, and when they stop. The zero
// value has seen no failure.
type Failing struct {
	told  bool  // the log last heard that they fail
	calls Calls // yet to be judged
	ticks int   // which they took
}

// Watching reports whether it needs the next tick, even if that has no failure.
func (f *Failing) Watching() bool { return f.told || f.calls.Failures > 0 }

// Tick takes the calls since the last one. whyClosed explains why such calls do not open the breaker.
func (f *Failing) Tick(latest Calls, whyClosed func(Calls) string) []Line {
	f.calls.Successes += latest.Successes
	f.calls.Failures += latest.Failures
	f.ticks++
	if f.calls.results() < enoughResults && f.ticks < maxTicks {
		return nil
	}
	judged := f.calls
	*f = Failing{told: f.told}
	switch {
	case !f.told && judged.Failing() && judged.Failures >= minFailures:
		f.told = true
		return []Line{judged.failingLine(whyClosed(judged))}
	case f.told && float64(judged.Failures) <= wellShare*float64(judged.results()):
		f.told = false
		return []Line{judged.wellLine()}
	}
	return nil
}
