package main

import (
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestABreakerObeys(t *testing.T) {
	onBothStores(t, func(t *testing.T, s site) {
		cb := s.share("db")

		got := decode[object](s, 0, "trip", "db", "1h")
		if left := got["left_ms"].(float64); got["state"] != "open" || got["manual"] != true || left < 3.5e6 || left > 3.7e6 {
			t.Errorf("trip printed %v", got)
		}
		awaitRefusal(t, cb)
		if left := time.Until(cb.Snapshot().RetryAt); left < 55*time.Minute {
			t.Errorf("the breaker is open for %v", left)
		}

		s.expect(0, "forced-closed", "force-closed", "db")
		awaitRecovery(t, cb)
		if !cb.Snapshot().Forced {
			t.Error("the breaker is not forced")
		}
		s.expect(5, "must be reset first", "trip", "db", "1h")

		s.expect(0, "forced-open", "force-open", "db")
		awaitRefusal(t, cb)
		if snap := cb.Snapshot(); !snap.Forced || snap.Generation.Reason != circuitbreaker.ReasonRemote {
			t.Errorf("the breaker is %+v", snap)
		}

		s.expect(0, " closed", "reset", "db")
		awaitRecovery(t, cb)
		if cb.Snapshot().Forced {
			t.Error("the breaker is still forced")
		}
	})
}

func TestUnknownName(t *testing.T) {
	onBothStores(t, func(t *testing.T, s site) {
		for _, args := range [][]string{
			{"show", "db"}, {"watch", "db"}, {"trip", "db", "1m"}, {"force-open", "db"}, {"force-closed", "db"},
			{"reset", "db"}, {"check", "db", "--tcp=DECOY"}, {"check", "db", "--tcp=DECOY", "--interval=1s"},
		} {
			s.expect(3, "db: the store has no breaker of that name (see list, or set it with --create)", args...)
		}
		if got := decode[[]object](s, 0, "list"); len(got) != 0 {
			t.Errorf("the store has %v", got)
		}

		s.run(0, "force-open", " db ", "--create")
		awaitRefusal(t, s.share("db"))
		s.expect(3, "did you mean db?", "show", "DB")
	})
}
