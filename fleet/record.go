package fleet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// clockSlack is how far apart two processes' readings of a quick store's clock may be.
const clockSlack = time.Second

// format is the version of the record format. It changes only for records that this code would misread.
const format = 1

var (
	// ErrDamaged is found by errors.Is in the error about a record that cannot be read. The next write replaces it.
	ErrDamaged = errors.New("damaged record")
	// ErrNewerFormat is found by errors.Is in the error about a record from a later release. It is never replaced.
	ErrNewerFormat = errors.New("record in a newer format")
)

// A record is what the fleet stores under a name. docs/fleet-protocol.md describes the fields. All times are on
// the store's clock.
type record struct {
	Format int `json:"format"`

	Decision decision `json:"decision"`
	stamp
	Commanded int64     `json:"commanded,omitzero"`
	Since     time.Time `json:"since,omitzero"`
	Until     time.Time `json:"until,omitzero"`
	PeriodMS  int64     `json:"period_ms,omitzero"`
	Manual    bool      `json:"manual,omitzero"`
	Note      string    `json:"note,omitzero"`
	Repeat    bool      `json:"repeat,omitzero"`

	RetentionMS int64 `json:"retention_ms,omitzero"` // for writers that have no Retention of their own

	Outage outage `json:"outage,omitzero"`
	Lease  lease  `json:"lease,omitzero"`
	Streak streak `json:"streak,omitzero"`

	// These make each write unlike any other, so that a store can tell one that is repeated from another's.
	Updated time.Time `json:"updated"`
	Writer  string    `json:"writer"`
}

// A stamp identifies a decision. Version is its time in microseconds, or one more than that of the decision before
// if that is later, so it still grows after the store has lost the record.
type stamp struct {
	Version int64  `json:"version,omitzero"`
	By      string `json:"by,omitzero"`
}

type outage struct {
	Began   time.Time `json:"began"`
	Periods int32     `json:"periods"`
	Refused uint64    `json:"refused"`
}

// A lease announces a probe. One that is not Probing was stored by the first release, and means nothing.
type lease struct {
	Holder  string    `json:"holder"`
	Since   time.Time `json:"since"`
	Until   time.Time `json:"until"`
	Probing bool      `json:"probing,omitzero"`
}

// A streak is the failures in a row of idle processes.
type streak struct {
	Failures uint32    `json:"failures"`
	Last     time.Time `json:"last"`
	ExpiryMS int64     `json:"expiry_ms,omitzero"` // the writer's StreakExpiry, for an Admin, which has none
}

// blank stands for no record.
var blank = record{Format: format, Decision: undecided}

// The largest numbers in a sound record. They leave room to add to them.
const (
	maxVersion  = 1 << 62
	maxPeriodMS = int64(1<<63-1) / int64(time.Millisecond)
	maxCount    = 1 << 30
	maxIDSize   = 200
)

// decode returns blank for no data, and with any error.
func decode(data []byte) (record, error) {
	if len(data) == 0 {
		return blank, nil
	}
	var r record
	err := json.Unmarshal(data, &r)
	if err = cmp.Or(err, r.check(len(data))); err == nil {
		return r, nil
	}
	// A later format may use a field in a way that stops the decoder short of the version.
	var header struct{ Format int }
	if json.Unmarshal(data, &header) == nil && header.Format > format {
		return blank, fmt.Errorf("%w: %d, and this release reads %d", ErrNewerFormat, header.Format, format)
	}
	return blank, fmt.Errorf("%w: %w", ErrDamaged, err)
}

func (r record) check(size int) error {
	_, known := positions[r.Decision]
	switch {
	case r.Format != format:
		return errors.New("no format version")
	case !known:
		return fmt.Errorf("unknown decision %.40q", r.Decision)
	case r.Commanded < 0 || r.Version < 0 || max(r.Commanded, r.Version) > maxVersion,
		min(r.PeriodMS, r.RetentionMS) < 0 || max(r.PeriodMS, r.RetentionMS) > maxPeriodMS,
		r.Outage.Periods < 0 || r.Outage.Periods > maxCount || r.Streak.Failures > maxCount:
		return errors.New("a number is out of range")
	case size > MaxRecordSize || max(len(r.By), len(r.Lease.Holder), len(r.Writer)) > maxIDSize || len(r.Note) > MaxNoteSize:
		return errors.New("the record, a process's name or the note is too long")
	}
	return nil
}

// left returns what remains of the open period. The cap is for a store whose clock has gone back.
func (r record) left(now time.Time) time.Duration {
	return max(min(r.Until.Sub(now), r.period()), 0)
}

func (r record) period() time.Duration { return time.Duration(r.PeriodMS) * time.Millisecond }

// retention returns how long the record's writers want it kept. One that does not say is kept at least while its streak
// counts.
func (r record) retention() time.Duration {
	if r.RetentionMS > 0 {
		return time.Duration(r.RetentionMS) * time.Millisecond
	}
	return max(defaultRetention, time.Duration(r.Streak.ExpiryMS)*time.Millisecond)
}

// retainedFor returns r with d as its retention. It leaves out the default.
func (r record) retainedFor(d time.Duration) record {
	r.RetentionMS = 0
	if d != defaultRetention {
		r.RetentionMS = max(d.Milliseconds(), 1)
	}
	return r
}

// ttl keeps a record for retention after its open period, and a forced one for ever.
func (r record) ttl(now time.Time, retention time.Duration) time.Duration {
	if r.forced() {
		return 0
	}
	left := r.left(now)
	return max(left, left+retention) // the sum may overflow
}

// left returns how much longer the probe may take. A lease from the future, as a store whose clock has gone back
// would have, is over.
func (l lease) left(now time.Time) time.Duration {
	if !l.Probing || l.Since.Sub(now) > clockSlack {
		return 0
	}
	return max(l.Until.Sub(now), 0)
}

// failures returns the streak if it still counts. Failed probes always do, or a rare job might never open the breaker
// again.
func (r record) failures(now time.Time, expiry time.Duration) uint64 {
	if r.Decision != tripped && now.Sub(r.Streak.Last) >= expiry {
		return 0
	}
	return uint64(r.Streak.Failures)
}
