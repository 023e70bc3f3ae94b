package breakersql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
)

// A session is a Tx or a Conn.
type session interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

// units start a unit of each kind, and return how to end it.
var units = map[string]func(rig) (session, func() error){
	"commit": func(r rig) (session, func() error) {
		tx, err := r.db.BeginTx(r.Context(), nil)
		r.must(err)
		return tx, tx.Commit
	},
	"rollback": func(r rig) (session, func() error) {
		tx, err := r.db.BeginTx(r.Context(), nil)
		r.must(err)
		return tx, tx.Rollback
	},
	"conn": func(r rig) (session, func() error) {
		conn := r.conn()
		return conn, conn.Close
	},
}

func TestAnAdmittedUnitRunsToItsEnd(t *testing.T) {
	takeTheSlot := func(r rig) {
		permit, err := r.cb.Allow(r.Context())
		r.must(err)
		r.Cleanup(permit.Cancel)
	}
	for obstacle, raise := range map[string]func(rig){
		"forced":        func(r rig) { r.cb.ForceOpen() },
		"open":          func(r rig) { r.cb.Trip(time.Hour) },
		"MaxConcurrent": takeTheSlot,
		"half-open":     func(r rig) { r.cb.Trip(time.Second); time.Sleep(time.Second); takeTheSlot(r) },
	} {
		for kind, begin := range units {
			t.Run(obstacle+"/"+kind, func(t *testing.T) {
				inBubble(t, settings{MaxConcurrent: 1, MaxProbes: 1}, func(r rig) {
					r.fill(1)
					s, end := begin(r)
					_, err := s.ExecContext(r.Context(), "")
					r.must(err)
					raise(r)
					r.on = skipDirect
					_, err = s.ExecContext(r.Context(), "")
					r.must(err)
					r.must(s.QueryRowContext(r.Context(), "").Scan(new(int)))
					stmt, err := s.PrepareContext(r.Context(), "")
					r.must(err)
					_, err = stmt.ExecContext(r.Context())
					r.must(err)
					r.must(end())
					r.refused(r.exec()) // on the same connection

					want := tally{successes: 5, rejected: 1}
					if kind == "commit" {
						want.successes++
					}
					r.counted(want)
				})
			})
		}
	}
}

func TestAUnitThatHasOnlyBegunIsNotRefused(t *testing.T) {
	for kind, begin := range units {
		t.Run(kind, func(t *testing.T) {
			inBubble(t, settings{}, func(r rig) {
				r.fill(1)
				s, end := begin(r)
				time.Sleep(time.Hour)
				r.cb.ForceOpen()
				_, err := s.ExecContext(r.Context(), "")
				r.must(errors.Join(err, end()))
			})
		})
	}
}

func TestAConnectionThatThePoolDialledForNobodyAdmitsNobody(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		r.db.SetMaxOpenConns(1)
		held := r.conn()
		r.on = func(context.Context, string) error { time.Sleep(time.Minute); return nil }
		time.AfterFunc(time.Second, func() { _ = held.Raw(func(any) error { return driver.ErrBadConn }) })
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if err := r.db.PingContext(ctx); !errors.Is(err, context.DeadlineExceeded) {
			r.Errorf("the caller who gave up got %v", err)
		}
		time.Sleep(time.Hour)
		if idle := r.db.Stats().Idle; idle != 1 {
			r.Fatalf("%d connections are idle", idle)
		}
		r.cb.ForceOpen()
		r.refused(r.exec())
	})
}

func TestAUnitsFirstStatementVotes(t *testing.T) {
	for kind, begin := range units {
		for _, pause := range []time.Duration{0, time.Second} {
			for verdict, err := range map[circuitbreaker.State]error{circuitbreaker.StateClosed: nil, circuitbreaker.StateOpen: diskFull} {
				t.Run(fmt.Sprint(kind, "/", pause, "/", verdict), func(t *testing.T) {
					for idle := range 2 {
						inBubble(t, settings{MaxProbes: 1}, func(r rig) {
							r.fill(idle)
							r.cb.Trip(time.Second)
							time.Sleep(time.Second)
							s, end := begin(r)
							defer end() //nolint:errcheck // the vote has been cast
							time.Sleep(pause)
							r.is(circuitbreaker.StateHalfOpen)
							ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
							defer cancel()
							r.fail("exec", err)
							_, _ = s.ExecContext(ctx, "")
							r.is(verdict)
						})
					}
				})
			}
		}
	}
}

func TestOneProbeIsEnough(t *testing.T) {
	for name, use := range map[string]func(rig) error{"exec": rig.exec, "query": rig.query, "transaction": rig.transact} {
		for idle := range 2 {
			t.Run(fmt.Sprint(name, "/idle=", idle), func(t *testing.T) {
				inBubble(t, settings{MaxProbes: 1}, func(r rig) {
					r.fill(idle)
					r.on = skipDirect
					r.cb.Trip(time.Second)
					time.Sleep(time.Second)
					r.must(use(r))
					r.is(circuitbreaker.StateClosed)
				})
			})
		}
	}
}

func TestStatementsInAUnitOpenTheBreaker(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		conn := r.conn()
		r.fail("ping", diskFull)
		for range 20 {
			if err := conn.PingContext(r.Context()); !errors.Is(err, diskFull) {
				r.Fatalf("got %v", err)
			}
		}
		r.is(circuitbreaker.StateOpen)
		r.counted(tally{failures: 20})
	})
}

func TestTheCallersPriorityStartsAUnit(t *testing.T) {
	for idle := range 2 {
		inBubble(t, settings{}, func(r rig) {
			r.fill(idle)
			r.cb.ForceOpen()
			essential := circuitbreaker.WithPriority(r.Context(), circuitbreaker.PriorityEssential)
			conn, err := r.db.Conn(essential)
			r.must(err)
			r.must(errors.Join(conn.PingContext(context.Background()), conn.Close()))
			tx, err := r.db.BeginTx(essential, nil)
			r.must(err)
			_, err = tx.Exec("")
			r.must(errors.Join(err, tx.Commit()))
			r.must(r.db.PingContext(essential))
			r.refused(r.exec())
		})
	}
}

func TestAnEndedContextIsTheDriversToAnswer(t *testing.T) {
	inBubble(t, settings{}, func(r rig) {
		conn := r.conn()
		r.must(conn.PingContext(r.Context()))
		ctx, cancel := context.WithTimeout(r.Context(), 0)
		defer cancel()
		r.fail("ping", driver.ErrBadConn)
		if err := conn.PingContext(ctx); !errors.Is(err, driver.ErrBadConn) || r.alive.Load() != 0 {
			r.Errorf("got %v, and %d connections are left", err, r.alive.Load())
		}
		r.counted(tally{successes: 1, ignored: 1})
	})
}

func TestAUnitThatCallTimeoutCutsIsUndoneWhole(t *testing.T) {
	for kind, begin := range units {
		t.Run(kind, func(t *testing.T) {
			inBubble(t, settings{CallTimeout: time.Second}, func(r rig) {
				s, end := begin(r)
				r.hang("exec", nil)
				if _, err := s.ExecContext(r.Context(), "unlock"); !errors.Is(err, context.DeadlineExceeded) {
					r.Errorf("got %v", err)
				}
				var steps []string
				r.on = func(_ context.Context, step string) error { steps = append(steps, step); return nil }
				if err := end(); kind == "commit" && err == nil {
					r.Error("the commit seemed to work")
				}
				if slices.Contains(steps, "commit") || r.alive.Load() != 0 {
					r.Errorf("the driver saw %v, and %d connections are left", steps, r.alive.Load())
				}
			})
		})
	}
}

func TestCallTimeoutNeverInterruptsTheEndOfATransaction(t *testing.T) {
	for kind, failures := range map[string]uint64{"commit": 1, "rollback": 0} {
		inBubble(t, settings{CallTimeout: time.Second}, func(r rig) {
			_, end := units[kind](r)
			r.on = func(ctx context.Context, _ string) error { time.Sleep(time.Minute); return ctx.Err() }
			r.must(end())
			r.counted(tally{failures: failures, ignored: 1 - failures})
		})
	}
}

// A driver gives up a connection when a context ends, and then calls it bad.
func TestAConnectionThatTheCallerCancelledIsNotLost(t *testing.T) {
	for name, cancelled := range map[string]func(rig, *sql.Tx, context.CancelFunc){
		"statement": func(r rig, tx *sql.Tx, _ context.CancelFunc) {
			ctx, cancel := context.WithCancel(r.Context())
			time.AfterFunc(time.Second, cancel)
			r.hang("exec", nil)
			_, _ = tx.ExecContext(ctx, "")
		},
		"rows": func(r rig, tx *sql.Tx, _ context.CancelFunc) {
			ctx, cancel := context.WithCancel(r.Context())
			_, err := tx.QueryContext(ctx, "")
			cancel()
			r.must(err)
			synctest.Wait()
		},
		"transaction": func(r rig, tx *sql.Tx, cancel context.CancelFunc) {
			r.on = func(context.Context, string) error { cancel(); return driver.ErrBadConn }
			_, _ = tx.Exec("")
			synctest.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, settings{ConsecutiveFailures: 1}, func(r rig) {
				ctx, cancel := context.WithCancel(r.Context())
				defer cancel()
				tx, err := r.db.BeginTx(ctx, nil)
				r.must(err)
				cancelled(r, tx, cancel)
				r.fail("commit", driver.ErrBadConn)
				if tx.Commit() == nil {
					r.Error("it committed")
				}
				r.is(circuitbreaker.StateClosed)
			})
		})
	}
}
