package fleet

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// sync brings one breaker and its record, as just loaded, into agreement. It is the whole protocol:
//
//  1. Merge the stored record with what this process knows, its own commands included (decision.go).
//  2. Obey the command that stands, if any (follow.go).
//  3. Add this process's results (report.go), and write the record if it has changed.
//  4. Follow its advice (follow.go).
//
// Nothing depends on why the sync came about, so a lost hint or a failed sync only delays.
func (l *link) sync(v view) error {
	stored, err := v.record()
	if err != nil && l.breaker == nil { // a member will report it, if there ever is one
		l.fleet.queue.keep(l, 0)
		return nil
	}
	if l.fleet.faults.note(&l.unreadable, err); err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	v.clock = v.advanced()
	r := l.merge(stored, v)
	l.unwritten = r.stamp != stored.stamp
	if !l.obey(r, v.clock) {
		return errStale
	}

	l.eager.Store(true) // before the look, so that no failure falls between the two
	s, n := l.look()
	if v.local.Sub(n.lastSuccess) < streakIdle && r.Decision != tripped {
		l.eager.Store(false)
	}
	next, err := r, nil
	if !s.DryRun {
		if next, err = l.write(v, stored, l.report(r, s, n, v.clock)); errors.Is(err, errStale) {
			return err
		}
	}
	defer func() { l.synced = true }()
	l.counted = s // a write that failed may have landed, and counting its failures twice could trip a sound fleet
	if err != nil {
		l.follow(r, v.clock)
		return err
	}

	l.known.Store(&knowledge{next, v.clock})
	l.unwritten = false
	l.edit(func(now *notes) {
		now.private = next.refutes(now.failingSince, v.clock)
		if now.trip == n.trip {
			now.trip = nil
		}
	})
	if l.detached.Load() {
		l.fleet.queue.keep(l, l.spareLimit())
		return nil
	}
	added := next.Streak != r.Streak && uint64(next.Streak.Failures) > s.Streak
	if added && l.breaker.JudgeStreak(s.Generation, uint64(next.Streak.Failures)) || !l.follow(next, v.clock) {
		return errStale
	}
	return nil
}

// merge adds the stored record and the breaker's commands to what the link knows, and returns that.
func (l *link) merge(stored record, v view) record {
	known := *cmp.Or(l.known.Load(), &knowledge{record: blank})
	r := known.rebase(v.store)
	if len(v.Data) == 0 && !r.matters(v.store, l.fleet.options.Retention) {
		r = blank
	}
	var given []hook.Status
	l.edit(func(n *notes) { given, n.commands = n.commands, nil })
	for _, s := range given {
		period := s.RetryAt.Sub(s.Since)
		if rest := r.left(v.toStore(s.Since)); r.Manual && rest > 0 && (period-rest).Abs() <= v.maxSpread() {
			period = rest // the breaker's period includes its spread, which must not add up from one Trip to the next
		}
		// With the lag, a command is never taken to be older than one that was stored before it was given.
		own := r.command(commands[s.Position], l.fleet.id, v.toStore(s.Since).Add(v.lag), period-v.lag)
		r, l.followed = r.merge(own, v.store), own.news()
		l.commanded = own.Commanded
	}
	r = stored.rebase(v.store).merge(r, v.store)
	if r.Decision == tripped && r.stamp != known.stamp {
		s, _ := l.look()
		l.edit(func(n *notes) { n.doubt(s) })
	}
	l.known.Store(&knowledge{r, v.clock})
	return r
}

// look returns the breaker's status, and the notes with its latest successes counted.
func (l *link) look() (hook.Status, notes) {
	if l.detached.Load() {
		return hook.Status{DryRun: l.group != nil && l.group.members.Settings().DryRun}, l.read()
	}
	s := l.breaker.Read()
	return s, l.edit(func(n *notes) { n.count(s, time.Now()) })
}

// write stores next unless there is no need or no room, and returns the record that then stands.
func (l *link) write(v view, stored, next record) (record, error) {
	f, retention := l.fleet, l.fleet.options.Retention
	if next == stored && !l.needsListing(stored, v.store) {
		return stored, nil
	}
	if l.group != nil {
		next.Bare = next.Bare || l.group.prefix == ""
		if retention = l.group.retention(next, v); retention == 0 {
			return stored, nil
		}
	}
	ctx, cancel := context.WithTimeout(f.ctx, storeTimeout)
	defer cancel()
	swapped, err := f.write(ctx, &v, next, retention, next.news() != stored.news())
	if swapped && err != nil {
		f.faults.hintsFailed(err)
		err = nil
	}
	if !swapped && err == nil {
		return stored, errStale
	}
	f.faults.note(&f.faults.writing, err)
	f.faults.justWrote.Store(true)
	l.unlisted.Store(false)
	return next, err
}

// needsListing reports whether to write an unchanged record, so that operators and new processes can find it.
func (l *link) needsListing(r record, now time.Time) bool {
	retention := l.fleet.options.Retention
	if l.unlisted.Load() && r.matters(now, retention) {
		return true
	}
	due := l.unlisted.Load() || !r.forced() && now.Sub(r.Updated) >= retention/2
	return due && (l.group == nil || !l.detached.Load() && l.group.mayList())
}
