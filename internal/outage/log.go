package outage

import (
	"fmt"
	"log/slog"
	"time"
)

// A Line is made under the breaker's lock, and written to its log afterwards.
type Line struct {
	Level   slog.Level
	Message string
	Attrs   []slog.Attr
}

// With returns the line with more attributes.
func (l Line) With(attrs ...slog.Attr) Line {
	l.Attrs = append(l.Attrs, attrs...)
	return l
}

// Attrs returns those of the finding's cause and evidence that it has.
func (f Finding) Attrs() (attrs []slog.Attr) {
	if f.Cause != nil {
		attrs = append(attrs, slog.Any("cause", f.Cause))
	}
	if f.Evidence != "" {
		attrs = append(attrs, slog.String("evidence", f.Evidence))
	}
	return attrs
}

// TransitionLine tells an outage's start, its first trip, its first relapse and its end. All between is at the debug
// level, apart from an operator's commands.
func (r *Record) TransitionLine(change Change, to string, commanded bool) Line {
	switch {
	case change == Began || change == Opened:
		return Line{Level: slog.LevelWarn, Message: "circuit breaker opened"}
	case change == Relapsed:
		return Line{Level: slog.LevelWarn, Message: "circuit breaker opened again"}
	case change == Ended:
		return r.RecoveryLine()
	case commanded:
		return Line{Level: slog.LevelInfo, Message: "circuit breaker is " + to}
	}
	return Line{Level: slog.LevelDebug, Message: "circuit breaker is " + to}
}

// RecoveryLine tells the end of the latest outage.
func (r *Record) RecoveryLine() Line {
	o := r.last()
	line := Line{Level: slog.LevelInfo, Message: "circuit breaker recovered"}
	line = line.With(slog.Duration("after", o.Ended.Sub(o.Began)), slog.Uint64("refused", o.Refused))
	if o.Trips > 1 {
		line = line.With(slog.Uint64("trips", o.Trips))
	}
	return line
}

// NoteLimit takes a limit that has begun or, if it is 0, been lifted, and returns the line that tells of it. After an
// outage's first two limits, and the end of the first, that is at the debug level.
func (r *Record) NoteLimit(limit int, evidence string) Line {
	line := Line{Level: slog.LevelInfo, Message: "circuit breaker lifted its limit"}
	if limit > 0 {
		line = Line{slog.LevelWarn, "circuit breaker is limiting calls", []slog.Attr{slog.Int("limit", limit)}}
		r.limits++
	}
	if r.limits > 2 || r.limits == 2 && limit == 0 {
		line.Level = slog.LevelDebug
	}
	return line.With(slog.String("evidence", evidence))
}

// Settle ends for good an outage that has relapsed and then stayed away, and returns the line that tells of it. It
// comes before each Trouble and Calm, since those may be earlier than the tick that would have told.
func (r *Record) Settle(now time.Time, commanded bool) []Line {
	if !r.Watching() || r.lasts(now) && !commanded {
		return nil
	}
	r.final = true
	return []Line{r.RecoveryLine()}
}

// Remind returns a line about an outage that still goes on, if one is due.
func (r *Record) Remind(now time.Time, totals Totals) []Line {
	if !r.troubled || now.Before(r.remindAt) {
		return nil
	}
	o, _ := r.Present(now, totals)
	age := now.Sub(o.Began)
	r.remindAt = now.Add(min(age, maxReminderGap))
	line := Line{Level: slog.LevelWarn, Message: "circuit breaker is still refusing calls"}
	line = line.With(slog.Duration("after", age.Round(time.Second)), slog.Uint64("refused", o.Refused), slog.String("rule", o.Latest.Rule))
	line = line.With(o.Latest.Attrs()...)
	if o.First.Cause != nil {
		line = line.With(slog.Any("first_cause", o.First.Cause))
	}
	return []Line{line}
}

func (c Calls) failingLine(because string) Line {
	evidence := slog.String("evidence", c.failed()+"; it stays closed because "+because)
	return Line{slog.LevelWarn, "calls are failing, and the circuit breaker stays closed", []slog.Attr{evidence}}
}

func (c Calls) wellLine() Line {
	return Line{slog.LevelInfo, "calls have stopped failing", []slog.Attr{slog.String("evidence", c.failed())}}
}

func (c Calls) failed() string {
	if c.results() == 0 {
		return "no call has ended for a minute"
	}
	return fmt.Sprintf("%d of the last %d calls failed", c.Failures, c.results())
}
