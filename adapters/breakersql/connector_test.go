package breakersql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

type settings = circuitbreaker.Settings

func inBubble(t *testing.T, s settings, test func(rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newRig(t, s)) })
}

// skipDirect makes the stub ask for statements to be prepared, as MySQL's driver does if they have arguments.
func skipDirect(_ context.Context, step string) error {
	if step == "exec" || step == "query" {
		return driver.ErrSkip
	}
	return nil
}

func TestAStatementCountsOnce(t *testing.T) {
	for name, on := range map[string]func(context.Context, string) error{"direct": nil, "prepared": skipDirect} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, settings{MaxConcurrent: 1}, func(r rig) {
				r.on = on
				r.must(r.exec()) // which dials
				r.must(r.exec()) // which resets a session
				r.must(r.query())
				r.must(r.db.Ping())
				r.counted(tally{successes: 4})
			})
		})
	}
}

func TestEachStepsErrorIsCountedAndReturnedUntouched(t *testing.T) {
	prepared := func(r rig) error {
		stmt, err := r.db.Prepare("")
		if err == nil {
			defer stmt.Close()
			_, err = stmt.Exec()
		}
		return err
	}
	for _, c := range []struct {
		step   string
		use    func(rig) error
		before tally // what the steps before it count
	}{
		{step: "dial", use: rig.exec},
		{step: "exec", use: rig.exec},
		{step: "query", use: rig.query},
		{step: "next", use: rig.query},
		{step: "ping", use: func(r rig) error { return r.db.Ping() }},
		{step: "prepare", use: prepared},
		{step: "stmt", use: prepared, before: tally{ignored: 1}},
		{step: "begin", use: rig.transact},
		{step: "commit", use: rig.transact, before: tally{successes: 1}},
	} {
		for _, err := range []error{uniqueViolation, diskFull} {
			t.Run(fmt.Sprint(c.step, "/", err), func(t *testing.T) {
				inBubble(t, settings{}, func(r rig) {
					r.fail(c.step, err)
					if got := c.use(r); got != err { //nolint:errorlint // it must be the very error
						r.Errorf("got %#v", got)
					}
					want := c.before
					if errors.Is(err, diskFull) {
						want.failures++
					} else {
						want.successes++
					}
					r.counted(want)
				})
			})
		}
	}
}

func TestAnUnknownErrorIsAFailureOnlyFromADial(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		odd := errors.New("odd")
		r.fail("dial", odd)
		_ = r.exec()
		r.counted(tally{failures: 1})
		r.fail("exec", odd)
		_ = r.exec()
		r.counted(tally{failures: 1, ignored: 1})
	})
}

func TestClassifySeesOnlyFailures(t *testing.T) {
	var seen []error
	excuse := func(err error) circuitbreaker.Outcome { seen = append(seen, err); return circuitbreaker.Ignored }
	inBubble(t, settings{Classify: excuse}, func(r rig) {
		for _, err := range []error{uniqueViolation, errors.New("cannot encode"), diskFull} {
			r.fail("exec", err)
			_ = r.exec()
		}
		r.counted(tally{successes: 1, ignored: 2})
	})
	if !slices.Equal(seen, []error{diskFull}) {
		t.Errorf("Classify saw %v", seen)
	}
}

func TestWhatLeadsUpToAFailureDoesNotHideIt(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		r.db.SetMaxIdleConns(0)
		r.fail("exec", diskFull)
		for range 6 {
			_ = r.transact()
		}
		r.is(circuitbreaker.StateOpen)
	})
}

func TestARefusalCostsNothing(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		r.fill(2)
		r.cb.ForceOpen()
		r.on = func(_ context.Context, step string) error { r.Errorf("the driver was asked to %s", step); return nil }
		for _, use := range []func() error{r.exec, r.query, r.transact, r.db.Ping} {
			if err := use(); !errors.Is(err, circuitbreaker.ErrOpenState) {
				r.Errorf("got %v", err)
			}
		}
		if alive := r.alive.Load(); alive != 2 {
			r.Errorf("%d connections are left", alive)
		}
		r.db.SetMaxIdleConns(0)
		if err := r.exec(); !errors.Is(err, circuitbreaker.ErrOpenState) {
			r.Errorf("with no connection: %v", err)
		}
		r.counted(tally{successes: 2, rejected: 5})
	})
}

func TestARefusedResetIsMadeUpFor(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		r.fill(1)
		r.cb.ForceOpen()
		conn, err := r.db.Conn(r.Context())
		r.must(err)
		defer conn.Close()
		time.Sleep(time.Second)
		r.cb.Reset()
		var steps []string
		r.on = func(_ context.Context, step string) error { steps = append(steps, step); return nil }
		r.must(conn.PingContext(r.Context()))
		if !slices.Equal(steps, []string{"reset", "ping"}) {
			r.Errorf("the driver saw %v", steps)
		}
	})
}

func TestAnIdleConnSoonHoldsNothing(t *testing.T) {
	inBubble(t, settings{MaxConcurrent: 1, CallTimeout: time.Second}, func(r rig) {
		conn, err := r.db.Conn(r.Context())
		r.must(err)
		defer conn.Close()
		time.Sleep(9 * time.Millisecond)
		r.refused(r.exec())
		time.Sleep(2 * time.Millisecond)
		r.must(r.exec())
		time.Sleep(time.Minute)
		r.must(conn.PingContext(r.Context()))
		r.counted(tally{successes: 2, ignored: 1, rejected: 1})
	})
}

func TestTheDriverGetsTheStatementsOwnContext(t *testing.T) {
	for _, s := range []settings{{}, {CallTimeout: time.Second}} {
		inBubble(t, s, func(r rig) {
			type key struct{}
			other := circuitbreaker.MustNew(settings{})
			other.ForceOpen()
			conn := r.conn()
			r.on = func(ctx context.Context, _ string) error {
				if ctx.Value(key{}) == nil {
					return errors.New("the context is another step's")
				}
				if _, err := other.Allow(ctx); err == nil {
					return errors.New("the context is essential")
				}
				return nil
			}
			for range 2 {
				r.must(conn.PingContext(context.WithValue(r.Context(), key{}, true)))
			}
			r.counted(tally{successes: 2})
		})
	}
}

func TestCallTimeoutEndsEachStepOnce(t *testing.T) {
	for _, c := range []struct {
		step string
		use  func(rig) error
		says error // as pgx does of a ping that has timed out
	}{
		{"dial", rig.exec, nil},
		{"exec", rig.exec, nil},
		{"query", rig.query, nil},
		{"begin", rig.transact, nil},
		{"reset", rig.exec, driver.ErrBadConn},
		{"ping", func(r rig) error { return r.db.Ping() }, driver.ErrBadConn},
	} {
		t.Run(c.step, func(t *testing.T) {
			inBubble(t, settings{CallTimeout: time.Second}, func(r rig) {
				want := tally{failures: 1}
				if c.step != "dial" {
					r.fill(1)
					want.successes++
				}
				r.hang(c.step, c.says)
				start := time.Now()
				if err := c.use(r); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Second {
					r.Errorf("got %v after %v", err, time.Since(start))
				}
				synctest.Wait()
				r.counted(want)
				if c.says != nil && r.alive.Load() != 0 {
					r.Error("the bad connection was kept")
				}
			})
		})
	}
}

func TestRowsAndTransactionsOutliveCallTimeout(t *testing.T) {
	inBubble(t, settings{CallTimeout: time.Second, SlowCall: time.Second / 2}, func(r rig) {
		var contexts []context.Context
		r.on = func(ctx context.Context, _ string) error { contexts = append(contexts, ctx); return ctx.Err() }
		tx, err := r.db.BeginTx(r.Context(), nil)
		r.must(err)
		rows, err := tx.QueryContext(r.Context(), "")
		r.must(err)
		time.Sleep(time.Minute)
		if !rows.Next() {
			r.Error(rows.Err())
		}
		r.must(rows.Close())
		r.must(tx.Commit())
		r.counted(tally{successes: 2})
		if slices.ContainsFunc(contexts, func(ctx context.Context) bool { return ctx.Err() == nil }) {
			r.Error("a context was not released")
		}

		r.fail("next", io.ErrUnexpectedEOF)
		_ = r.query()
		r.counted(tally{successes: 2, failures: 1})
	})
}

func TestASlowReaderIsNotTheServersFault(t *testing.T) {
	inBubble(t, settings{SlowCall: time.Second}, func(r rig) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		rows, err := r.db.QueryContext(ctx, "")
		r.must(err)
		defer rows.Close()
		time.Sleep(time.Hour)
		r.counted(tally{successes: 1})
	})
}

func TestWaitingForThePoolCountsAsNothing(t *testing.T) {
	inBubble(t, settings{CallTimeout: time.Second}, func(r rig) {
		r.db.SetMaxOpenConns(1)
		tx, err := r.db.Begin()
		r.must(err)
		defer tx.Rollback() //nolint:errcheck // it only holds the connection
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		if err := r.db.PingContext(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("got %v", err)
		}
		r.counted(tally{ignored: 1})
	})
}

func TestStaleConnectionsAreNotAnOutage(t *testing.T) {
	for _, c := range []struct {
		step     string
		err      error
		failures uint64
	}{
		{"reset", driver.ErrBadConn, 0},
		{"exec", driver.ErrBadConn, 0},
		{"exec", io.ErrUnexpectedEOF, 1},
		{"exec", sent("57P01"), 1},
	} {
		t.Run(fmt.Sprint(c.step, "/", c.err), func(t *testing.T) {
			inBubble(t, settings{}, func(r rig) {
				const stale = 20
				r.fill(stale)
				release := make(chan struct{})
				r.on = func(_ context.Context, step string) error {
					select {
					case <-release:
					default:
						if step == c.step {
							<-release
							return c.err
						}
					}
					return nil
				}
				for range stale {
					go r.exec() //nolint:errcheck // the counts tell
				}
				synctest.Wait()
				close(release)
				synctest.Wait()
				if got := r.cb.Snapshot().Totals.Failures; got != c.failures {
					r.Errorf("%d failures, want %d", got, c.failures)
				}
			})
		})
	}
}

func TestRetriedAttemptsAreOneFailure(t *testing.T) {
	for _, step := range []string{"dial", "exec"} {
		inBubble(t, settings{}, func(r rig) {
			r.fail(step, driver.ErrBadConn)
			for range 5 {
				if err := r.exec(); !errors.Is(err, driver.ErrBadConn) {
					r.Errorf("got %v", err)
				}
			}
			r.counted(tally{failures: 5, ignored: 10})
		})
	}
}

func TestAPanicIsAFailure(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		defer func() {
			if recover() != "exec" {
				r.Error("the panic was lost")
			}
			r.counted(tally{failures: 1})
		}()
		r.fill(0)
		r.on = func(_ context.Context, step string) error {
			if step == "exec" {
				panic(step)
			}
			return nil
		}
		_ = r.exec()
	})
}

func TestACancelledTransactionsConnectionIsDiscarded(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		conn := r.conn()
		ctx, cancel := context.WithCancel(r.Context())
		_, err := conn.BeginTx(ctx, nil)
		cancel()
		r.must(err)
		synctest.Wait()
		if r.alive.Load() != 0 {
			r.Error("a connection that cannot be validated was kept")
		}
	})
}

func TestRaw(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		raw := func(db *sql.DB) error {
			conn, err := db.Conn(r.Context())
			r.must(err)
			defer conn.Close()
			return breakersql.Raw(r.Context(), conn, func(ctx context.Context, c any) error { return c.(*stubConn).Ping(ctx) })
		}
		r.must(raw(r.db))
		r.cb.ForceOpen()
		r.refused(raw(r.db))
		r.counted(tally{successes: 1, rejected: 1})

		bare := sql.OpenDB(r.stub)
		defer bare.Close()
		if raw(bare) == nil {
			r.Error("Raw took a pool with no breaker")
		}
	})
}

func TestRawUncountedHoldsNothingAndStartsTheUnit(t *testing.T) {
	inBubble(t, settings{MaxConcurrent: 1, CallTimeout: time.Second}, func(r rig) {
		conn := r.conn()
		err := breakersql.RawUncounted(r.Context(), conn, func(ctx context.Context, c any) error {
			r.must(r.exec())
			time.Sleep(time.Minute)
			r.must(c.(*stubConn).Ping(ctx))
			r.must(ctx.Err())
			return diskFull
		})
		if !errors.Is(err, diskFull) {
			r.Errorf("got %v", err)
		}
		r.cb.ForceOpen()
		r.must(conn.PingContext(r.Context()))
		r.refused(breakersql.RawUncounted(r.Context(), r.conn(), func(context.Context, any) error { return nil }))
		r.counted(tally{successes: 2, ignored: 1, rejected: 1})
	})
}
