package fleet

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/hook"
)

// maxAttempts bounds one visit, so that a record that many are writing does not hold up the others.
const maxAttempts = 8

// A visit brings one breaker and its record into agreement. It is the whole protocol:
//
//  1. Put back what the store has lost, and merge in this process's own decisions (decision.go).
//  2. Move the breaker to the decision that results (follow.go).
//  3. If that is a trip, see to the turn to probe (turn.go); if it is closed, to the streak of failures (streak.go).
//
// Every write is a compare-and-swap, and one that loses starts the visit again. Nothing in it depends on why the
// visit came about or on which came before, so a lost hint or a failed visit only delays.
type visit struct {
	*link
	view
	why    purpose
	terms  hook.Terms
	record record
}

// visit returns errConflict if it should be repeated at once.
func (l *link) visit(loaded view, why purpose) (err error) {
	l.lasting |= why & leaving
	v := visit{link: l, view: loaded, why: why | l.lasting, terms: l.breaker.Terms()}
	if !l.joined {
		v.why |= joining
	}
	for range maxAttempts {
		if err = v.attempt(); !isConflict(err) {
			return err
		}
		views, err := l.fleet.load(l.name)
		if err != nil {
			return err
		}
		v.view = views[0]
	}
	return err
}

func (v *visit) attempt() error {
	if v.Err != nil {
		return about(v.link.name, v.Err)
	}
	v.clock = v.advanced()
	if err := v.decode(); err != nil {
		return err
	}
	if err := v.decide(); err != nil || v.evicted.Load() {
		return err
	}
	v.needTurns(v.record.Decision == tripped && !v.terms.DryRun)
	if v.terms.DryRun {
		return nil
	}
	if err := v.tendTurn(); err != nil {
		return err
	}
	if err := v.tendStreak(); err != nil {
		return err
	}
	if v.why&flushing != 0 && v.read().pending() {
		return errConflict
	}
	return v.enlist()
}

// decode parses only what has changed, which in a poll is almost nothing. It returns an error if the record must
// be left alone.
func (v *visit) decode() error {
	if v.decoded.Format == 0 || !bytes.Equal(v.Data, v.data) {
		was := v.decodeErr
		v.data = v.Data
		v.decoded, v.decodeErr = decode(v.Data)
		if w := v.decoded.Writer; v.joined && w != "" && w != v.fleet.id {
			v.accompanied = v.local.Add(solitude)
		}
		if v.decodeErr != nil {
			v.decodeErr = about(v.link.name, v.decodeErr)
			if was == nil {
				v.fleet.faults.report(v.decodeErr)
			}
		}
	}
	v.record = v.decoded
	if errors.Is(v.decodeErr, ErrNewerFormat) {
		return v.decodeErr
	}
	return nil
}

func (v *visit) decide() error {
	n, me := v.read(), v.fleet.id
	next := v.record.restore(v.known)
	for _, p := range [...]*proposal{n.command, n.latest} {
		if p != nil {
			next = next.merge(p, me, next.stamp == v.known.stamp || next.By == me, v.clock)
		}
	}
	if next.stamp != v.record.stamp && !v.terms.DryRun {
		if err := v.save(next, true); err != nil {
			return err
		}
	}
	v.record = next

	v.mu.Lock()
	if v.command == n.command {
		v.command = nil
	}
	if v.latest == n.latest {
		v.latest = nil
	}
	v.mu.Unlock()

	if next.stamp != v.known.stamp && !v.evicted.Load() && !v.follow(n) {
		return errConflict // the breaker has moved meanwhile
	}
	v.known, v.joined = next, true
	return nil
}

// enlist keeps a healthy breaker in the operator's listing. Past a lone breaker's first visit that is rationed, and
// a group that has begun to evict is left out, since there may be no end to its keys.
func (v *visit) enlist() error {
	if v.record.rule().forced || v.store.Sub(v.record.Updated) < v.fleet.retention/2 {
		return nil
	}
	first := v.group == nil && v.why&joining != 0
	if first || v.why&polling != 0 && (v.group == nil || !v.group.churning.Load()) && v.fleet.agenda.takeRation() {
		return v.save(v.record, false)
	}
	return nil
}

func (v *visit) save(r record, hint bool) error {
	ctx, cancel := context.WithTimeout(v.fleet.ctx, patience)
	defer cancel()
	r.Bare = r.Bare || v.group != nil && v.group.group.Prefix() == ""
	hintErr, err := v.fleet.write(ctx, &v.view, &r, hint)
	if hintErr != nil {
		v.fleet.faults.hintsFailed(hintErr)
	}
	if err == nil {
		v.record = r
		v.fleet.faults.writesKnown.Store(false)
	}
	return err
}

// deadline returns the end of the stored open period, on this process's clock.
func (v *visit) deadline() time.Time { return v.local.Add(v.record.left(v.store)) }
