package circuitbreaker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/circuitbreaker/circuitbreaker/internal/notify"
)

// logListener tells an outage in two lines, its start and its end, and leaves the probes to the debug level.
var logListener = &notify.Listener[*event]{Hear: func(e *event) {
	defer e.cb.survive(&Settings{}, "log handler")

	level, message := slog.LevelDebug, "circuit breaker is "+e.To.String()
	attrs := []slog.Attr{slog.String("breaker", e.Name), slog.String("reason", string(e.Reason))}
	switch {
	case e.edge.Tripped:
		level, message = slog.LevelWarn, "circuit breaker opened"
	case e.edge.Recovered:
		level, message = slog.LevelInfo, "circuit breaker recovered"
		attrs = append(attrs, slog.Duration("after", e.edge.Downtime), slog.Uint64("refused", e.edge.Refused))
	case e.Reason == ReasonManual || e.Forced:
		level = slog.LevelInfo
	}
	if e.Err != nil {
		attrs = append(attrs, slog.Any("cause", e.Err))
	}
	if !e.RetryAt.IsZero() {
		attrs = append(attrs, slog.Duration("period", e.RetryAt.Sub(e.Ended.End).Round(time.Millisecond)))
	}
	if e.Forced {
		attrs = append(attrs, slog.Bool("forced", true))
	}
	if e.settings.DryRun {
		attrs = append(attrs, slog.Bool("dry_run", true))
	}
	e.settings.Logger.LogAttrs(context.Background(), level, message, attrs...)
}}

// survive is deferred around users' code. It stops a panic and logs it.
func (cb *CircuitBreaker) survive(s *Settings, hook string) {
	if v := recover(); v != nil {
		defer func() { _ = recover() }() // a handler that panics too leaves nowhere to report to
		cmp.Or(s.Logger, slog.Default()).Error("circuit breaker hook panicked",
			"breaker", cb.name, "hook", hook, "panic", v, "stack", string(debug.Stack()))
	}
}

func (cb *CircuitBreaker) askReadyToTrip(s *Settings, c Counts) bool {
	defer cb.survive(s, "ReadyToTrip")
	return s.ReadyToTrip(c)
}

func (cb *CircuitBreaker) askRetryAfter(failure error) time.Duration {
	defer cb.survive(cb.settings.Load(), "RetryAfter")
	var hint interface{ RetryAfter() time.Duration }
	if errors.As(failure, &hint) {
		return hint.RetryAfter()
	}
	return 0
}
