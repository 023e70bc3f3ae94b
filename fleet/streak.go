package fleet

import (
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// A run is one process's part in the fleet's streak of failures. A success costs the call nothing because it is
// not reported: visits find it in the counts.
type run struct {
	seen      hook.Counts
	own       uint64    // failures in a row here
	unstored  uint64    // those of them that the record lacks
	succeeded bool      // the record has yet to hear of a success
	lively    time.Time // until then a success is recent
}

func (r *run) look(c hook.Counts, recentUntil time.Time) {
	if c.Successes != r.seen.Successes {
		r.succeeded, r.lively = true, recentUntil
	}
	if c.Generation != r.seen.Generation {
		r.seen.Failures, r.own, r.unstored = 0, 0, 0
	}
	// The breaker's streak may include other processes' failures, but a success has cut it to the new ones.
	fresh := c.Failures - r.seen.Failures
	r.seen, r.own, r.unstored = c, min(c.Streak, r.own+fresh), min(c.Streak, r.unstored+fresh)
}

// tendStreak adds this process's failures to the stored streak, or ends that, and lets the breaker count on from
// it. A process with a recent success does neither the first nor the last, so healthy traffic writes nothing.
func (v *visit) tendStreak() error {
	run, n := &v.run, v.read()
	run.look(v.breaker.Counts(), v.local.Add(v.fleet.options.PollInterval/2))
	lively := v.local.Before(run.lively)
	if v.why&(polling|joining) != 0 {
		v.eager.Store(!lively)
	}
	if p := n.position; v.record.rule().holds() || !counting(p) || p.Generation != run.seen.Generation {
		run.succeeded = false
		return nil
	}

	stored := v.record.Streak.count(v.store, v.fleet.options.StreakExpiry)
	total, added := stored, run.unstored
	if run.succeeded {
		total = 0
	}
	if lively && v.why&flushing == 0 || n.suspect && n.successes == run.seen.Successes {
		added = 0
	}
	if total = min(total+added, maxCount); total != stored || added > 0 {
		r := v.record
		if r.Streak = (streak{}); total > 0 {
			r.Streak = streak{Failures: uint32(total), Last: v.store}
		}
		if err := v.save(r, false); err != nil {
			if !isConflict(err) {
				run.unstored -= added // the write may have landed, and counting twice could trip a sound fleet
			}
			return err
		}
	}
	run.succeeded, run.unstored = false, run.unstored-added

	if added > 0 {
		v.breaker.JudgeStreak(run.seen.Generation, total)
	}
	want := run.own
	if !lively {
		want = max(want, total+run.unstored)
	}
	if want != run.seen.Streak {
		v.breaker.SetStreak(run.seen, want)
	}
	return nil
}
