package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/lib/pq"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
)

type settings = circuitbreaker.Settings

func (c client) guard(t *testing.T, url string, s settings) (*sql.DB, *circuitbreaker.CircuitBreaker) {
	cb := circuitbreaker.MustNew(s)
	return openDB(t, breakersql.Connector(c.connector(t, url), cb)), cb
}

// counted leaves out ignored calls, whose number depends on how soon each step of a statement follows the last.
func counted(t *testing.T, cb *circuitbreaker.CircuitBreaker, successes, failures uint64) {
	t.Helper()
	if got := cb.Snapshot().Totals; got.Successes != successes || got.Failures != failures {
		t.Errorf("counted %+v, want %d successes and %d failures", got, successes, failures)
	}
}

func selectOne(ctx context.Context, db *sql.DB) error {
	return db.QueryRowContext(ctx, "SELECT $1::int", 1).Scan(new(int))
}

// fill leaves n idle connections in the pool, each of which has just been reused.
func fill(t *testing.T, db *sql.DB, n int) {
	db.SetMaxIdleConns(n)
	for range 2 {
		conns := make([]*sql.Conn, n)
		for i := range conns {
			var err error
			conns[i], err = db.Conn(t.Context())
			must(t, err)
			must(t, conns[i].PingContext(t.Context()))
		}
		for _, conn := range conns {
			conn.Close()
		}
	}
}

func raise(code string) string {
	return fmt.Sprintf("DO $$ BEGIN RAISE EXCEPTION 'raised' USING ERRCODE = '%s'; END $$", code)
}

func TestBreaker(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	exec(t, client(pgxClient).open(t, server.URL),
		"CREATE TABLE ids (id int PRIMARY KEY)", "INSERT INTO ids VALUES (1)",
		"CREATE TABLE deferred (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)",
		"CREATE USER limited PASSWORD 'limited' CONNECTION LIMIT 0")

	eachClient(t, func(t *testing.T, c client) {
		t.Run("Answers", func(t *testing.T) {
			db, cb := c.guard(t, server.URL, settings{ConsecutiveFailures: 1})
			for _, query := range []string{
				"SELECT id FROM ids WHERE false", "INSERT INTO ids VALUES (1)", "SELEC", "SELECT 1/0", "SELECT * FROM missing",
				"SELECT 1\x00", raise("40001"), raise("40P01"),
			} {
				if err := db.QueryRow(query).Scan(new(int)); breakersql.Classify(err) != circuitbreaker.Success || err == nil {
					t.Errorf("%q: %v", query, err)
				}
			}
			counted(t, cb, 8, 0)

			tx, err := db.Begin()
			must(t, err)
			_, err = tx.Exec("INSERT INTO deferred VALUES (1), (1)")
			must(t, err)
			if tx.Commit() == nil {
				t.Error("the commit broke no constraint")
			}
			counted(t, cb, 10, 0)
		})

		t.Run("CallersMistakes", func(t *testing.T) {
			db, cb := c.guard(t, server.URL, settings{ConsecutiveFailures: 1})
			for _, args := range [][]any{{}, {1, 2}, {make(chan int)}} {
				if _, err := db.Exec("SELECT $1::int", args...); err == nil {
					t.Errorf("%v were accepted", args)
				}
			}
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(100*time.Millisecond, cancel)
			if _, err := db.ExecContext(ctx, "SELECT pg_sleep(60)"); err == nil {
				t.Error("the statement was not cancelled")
			}
			must(t, selectOne(t.Context(), db))
			if failures := cb.Snapshot().Totals.Failures; failures != 0 {
				t.Errorf("%d failures", failures)
			}
		})

		t.Run("Failures", func(t *testing.T) {
			for _, query := range []string{
				raise("53100"), raise("XX001"), "SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(1)",
				"SELECT repeat('x', 100000), pg_sleep(i / 3 * 60) FROM generate_series(1, 3) i", // times out between rows
			} {
				db, cb := c.guard(t, server.URL+"&statement_timeout=500", settings{})
				rows, err := db.Query(query)
				if err == nil {
					for rows.Next() {
					}
					err = rows.Err()
				}
				if breakersql.Classify(err) != circuitbreaker.Failure {
					t.Errorf("%q: %v", query, err)
				}
				counted(t, cb, 0, 1)
			}
		})

		t.Run("Logins", func(t *testing.T) {
			db, cb := c.guard(t, as(t, "stranger", server.URL), settings{})
			_ = db.Ping()
			counted(t, cb, 1, 0)
			db, cb = c.guard(t, as(t, "limited", server.URL), settings{})
			_ = db.Ping()
			counted(t, cb, 0, 1)
		})

		t.Run("RowsAndTransactionsOutliveCallTimeout", func(t *testing.T) {
			const timeout, count = 2 * time.Second, 100000
			db, cb := c.guard(t, server.URL, settings{CallTimeout: timeout})
			tx, err := db.BeginTx(t.Context(), nil)
			must(t, err)
			rows, err := tx.QueryContext(t.Context(), "SELECT generate_series(1, $1::int)", count)
			must(t, err)
			time.Sleep(timeout + 100*time.Millisecond)
			cb.ForceOpen()
			read := 0
			for rows.Next() {
				read++
			}
			if must(t, rows.Err()); read != count {
				t.Errorf("read %d rows", read)
			}
			must(t, tx.Commit())
			counted(t, cb, 2, 0)
		})

		t.Run("CallTimeoutEndsAStatement", func(t *testing.T) {
			db, cb := c.guard(t, server.URL, settings{CallTimeout: 200 * time.Millisecond})
			err := db.QueryRow("SELECT pg_sleep(600)").Scan(new(any))
			if breakersql.Classify(err) != circuitbreaker.Failure {
				t.Errorf("got %v", err)
			}
			fleettest.Eventually(t, "the failure", func() bool { return cb.Snapshot().Totals.Failures == 1 })
		})

		t.Run("ARefusalKeepsTheConnection", func(t *testing.T) {
			db, cb := c.guard(t, server.URL, settings{})
			before := number(t, db, "SELECT pg_backend_pid()")
			cb.ForceOpen()
			if err := selectOne(t.Context(), db); !errors.Is(err, circuitbreaker.ErrOpenState) {
				t.Errorf("got %v", err)
			}
			cb.Reset()
			if after := number(t, db, "SELECT pg_backend_pid()"); after != before {
				t.Errorf("the backend was %d and is %d", before, after)
			}
		})

		t.Run("OptionalInterfaces", func(t *testing.T) {
			describe := func(db *sql.DB) (text string) {
				tx, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
				must(t, err)
				defer tx.Rollback() //nolint:errcheck // it only reads
				stmt, err := tx.Prepare("SELECT current_setting('transaction_isolation')::varchar(20), cardinality($1::int[])::numeric(5, 2)")
				must(t, err)
				rows, err := stmt.Query([]int64{1, 2}) // which only the driver can convert
				must(t, err)
				types, err := rows.ColumnTypes()
				must(t, err)
				var isolation, length string
				rows.Next()
				must(t, rows.Scan(&isolation, &length))
				return fmt.Sprint(*types[0], *types[1], isolation, length, db.Driver() != nil)
			}
			db, _ := c.guard(t, server.URL, settings{})
			if got, want := describe(db), describe(c.open(t, server.URL)); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	})

	t.Run("pq/ResultSetsAndCopy", func(t *testing.T) {
		db, _ := client(pqClient).guard(t, server.URL, settings{})
		rows, err := db.Query("SELECT 1; SELECT 2")
		must(t, err)
		if !rows.Next() || rows.Next() || !rows.NextResultSet() || !rows.Next() {
			t.Errorf("the second result set is missing: %v", rows.Err())
		}
		must(t, rows.Close())
		tx, err := db.Begin()
		must(t, err)
		stmt, err := tx.Prepare("COPY ids FROM STDIN")
		must(t, err)
		_, err1 := stmt.Exec(2)
		_, err2 := stmt.Exec()
		must(t, errors.Join(err1, err2, stmt.Close(), tx.Commit()))
		if _, err := db.Exec("INSERT INTO ids VALUES (2)"); pq.As(err) == nil {
			t.Errorf("inserting the copied row again: %v", err)
		}
	})
}

func TestBreakerRidesOutOutages(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	recovers := func(t *testing.T, db *sql.DB, cb *circuitbreaker.CircuitBreaker) {
		fleettest.Eventually(t, "the recovery", func() bool { return selectOne(t.Context(), db) == nil })
		if state := cb.State(); state != circuitbreaker.StateClosed {
			t.Errorf("after a success the breaker is %v", state)
		}
	}
	refuses := func(t *testing.T, db *sql.DB) {
		fleettest.Eventually(t, "a refusal", func() bool { return errors.Is(selectOne(t.Context(), db), circuitbreaker.ErrOpenState) })
	}
	eachClient(t, func(t *testing.T, c client) {
		t.Run("Killed", func(t *testing.T) {
			db, cb := c.guard(t, server.URL, settings{MaxProbes: 1, OpenTimeout: 200 * time.Millisecond})
			fill(t, db, 3)
			server.Kill()
			refuses(t, db)
			server.Restart()
			recovers(t, db, cb)
		})

		t.Run("Frozen", func(t *testing.T) {
			db, cb := c.guard(t, server.URL, settings{MaxProbes: 1, OpenTimeout: time.Second})
			must(t, db.Ping())
			s := cb.Settings()
			s.CallTimeout = 100 * time.Millisecond
			must(t, cb.Configure(s))
			server.Freeze()
			var hung sync.WaitGroup // lib/pq returns only when the server does
			for range 8 {
				hung.Go(func() { _ = selectOne(t.Context(), db) })
			}
			fleettest.Eventually(t, "the trip", func() bool { return cb.State() != circuitbreaker.StateClosed })
			server.Thaw()
			hung.Wait()
			s.CallTimeout = 0
			must(t, cb.Configure(s))
			recovers(t, db, cb)
		})

		t.Run("RestartedWhileIdle", func(t *testing.T) {
			const stale = 20
			db, _ := c.guard(t, server.URL, settings{ConsecutiveFailures: 2})
			fill(t, db, stale)
			server.Restart()
			for range stale + 1 {
				if err := selectOne(t.Context(), db); errors.Is(err, circuitbreaker.ErrRejected) {
					t.Fatal("stale connections opened the breaker")
				}
			}
			must(t, selectOne(t.Context(), db))
		})
	})

	t.Run("pgx/OwnPool", func(t *testing.T) {
		ctx := t.Context()
		pool, err := pgxpool.New(ctx, server.URL)
		must(t, err)
		defer pool.Close()

		cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "orders-db", Classify: breakersql.Classify})
		run := func(query string) error {
			return cb.Run(ctx, func(ctx context.Context) error {
				return pool.QueryRow(ctx, query).Scan(new(int))
			})
		}

		for _, query := range []string{"SELECT 1", "SELECT 1 WHERE false", "SELEC"} {
			_ = run(query)
		}
		_ = run("SELECT 'not a number'")
		counted(t, cb, 3, 0)
		server.Kill()
		_, _ = run("SELECT 1"), run("SELECT 1")
		counted(t, cb, 3, 2)
	})
}
