package sqladapter

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/XSAM/otelsql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
)

func TestPostgreSQL(t *testing.T) {
	t.Parallel()
	withPgx, withPq := startPostgres(t)
	t.Run("pgx/WrappedBehavesAsPlain", func(t *testing.T) { wrappedBehavesAsPlain(t, withPgx) })
	t.Run("pq/WrappedBehavesAsPlain", func(t *testing.T) { wrappedBehavesAsPlain(t, withPq) })

	bank := withPgx.newDatabase(t)
	for name, test := range map[string]func(*testing.T, driver.Connector){
		"ANestedTransactionIsNotSplit":    aNestedTransactionIsNotSplit,
		"TheHolderOfARowGoesOn":           theHolderOfARowGoesOn,
		"AnAdvisoryLockIsReleased":        anAdvisoryLockIsReleased,
		"AnArrayIsScannedAsWithNoBreaker": anArrayIsScannedAsWithNoBreaker,
		"InsideOtelsql":                   insideOtelsql,
		"ABadCopyIsTheCallersFault":       aBadCopyIsTheCallersFault,
		"ListeningIsNotCounted":           listeningIsNotCounted,
		"ABusyConnectionIsNotLost":        aBusyConnectionIsNotLost,
	} {
		t.Run("pgx/"+name, func(t *testing.T) { test(t, bank) })
	}
	const readOnly = "SET default_transaction_read_only = on"
	t.Run("pgx/RefusedWritesAreIgnored", func(t *testing.T) { refusedWritesAreIgnored(t, bank, readOnly) })
	pqBank := withPq.newDatabase(t)
	t.Run("pq/RefusedWritesAreIgnored", func(t *testing.T) { refusedWritesAreIgnored(t, pqBank, readOnly) })
	t.Run("pq/ABusyConnectionIsNotLost", func(t *testing.T) { aBusyConnectionIsNotLost(t, pqBank) })
}

func TestMariaDB(t *testing.T) {
	t.Parallel()
	c := startMariaDB(t)
	t.Run("WrappedBehavesAsPlain", func(t *testing.T) { wrappedBehavesAsPlain(t, c) })

	bank := c.newDatabase(t)
	t.Run("RefusedWritesAreIgnored", func(t *testing.T) { refusedWritesAreIgnored(t, bank, "SET SESSION TRANSACTION READ ONLY") })
	t.Run("ABusyConnectionIsNotLost", func(t *testing.T) { aBusyConnectionIsNotLost(t, bank) })
	t.Run("Errors", func(t *testing.T) {
		for query, want := range map[string]tally{
			"SELEC":                              {successes: 1},
			"INSERT INTO accounts VALUES (0, 0)": {successes: 1},
			"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 4031":               {successes: 1}, // a missing trigger here
			"SET STATEMENT max_statement_time = 0.01 FOR SELECT SLEEP(60)": {failures: 1},
			"KILL QUERY CONNECTION_ID()":                                   {failures: 1},
			"KILL CONNECTION_ID()":                                         {failures: 1},
		} {
			t.Run(query, func(t *testing.T) {
				db, cb := guard(t, bank, settings{})
				if _, err := db.Exec(query); err == nil {
					t.Error("it worked")
				}
				counted(t, cb, want)
			})
		}
	})
}

// A tally leaves out ignored calls, whose number depends on how soon each step of a statement follows the last.
type tally struct{ successes, failures uint64 }

func counted(t *testing.T, cb *circuitbreaker.CircuitBreaker, want tally) {
	t.Helper()
	if c := cb.Snapshot().Totals; (tally{c.Successes, c.Failures}) != want {
		t.Errorf("counted %+v, want %+v", c, want)
	}
}

// GORM sends savepoints as ordinary statements, and drops the error of a rollback to one.
func aNestedTransactionIsNotSplit(t *testing.T, bank driver.Connector) {
	db, cb := guard(t, bank, settings{})
	orm, err := gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: db}), &gorm.Config{Logger: logger.Discard})
	check(t, err)
	var nestedErr error
	check(t, orm.Transaction(func(tx *gorm.DB) error {
		nestedErr = tx.Transaction(func(tx *gorm.DB) error {
			check(t, tx.Exec("UPDATE accounts SET coins = coins - 10 WHERE id = 0").Error)
			cb.Trip(time.Hour)
			return tx.Exec("UPDATE accounts SET coins = coins + 10 WHERE id = 1").Error
		})
		return nil
	}))
	coins := count(t, open(t, bank), "SELECT sum(coins) FROM accounts WHERE id < 2")
	if nestedErr != nil || coins != 200 {
		t.Errorf("the transfer returned %v, and left %d coins of 200", nestedErr, coins)
	}
}

func theHolderOfARowGoesOn(t *testing.T, bank driver.Connector) {
	const update = "UPDATE accounts SET coins = coins + 1 WHERE id = 2"
	db, cb := guard(t, bank, settings{})
	holder, err := db.Begin()
	check(t, err)
	var waiters sync.WaitGroup
	defer waiters.Wait()
	defer holder.Rollback() //nolint:errcheck // nothing to undo after a commit
	execute(t, holder, update)
	for range 12 {
		waiters.Go(func() {
			if _, err := db.Exec(update); err != nil {
				t.Error(err)
			}
		})
	}
	observer := open(t, bank)
	fleettest.Eventually(t, "the waiters", func() bool {
		return count(t, observer, "SELECT count(*) FROM pg_locks WHERE NOT granted") == 12
	})
	cb.Trip(time.Hour) // as their silence would after some seconds
	execute(t, holder, update)
	check(t, holder.Commit())
}

// This is how golang-migrate takes its lock.
func anAdvisoryLockIsReleased(t *testing.T, bank driver.Connector) {
	db, cb := guard(t, bank, settings{})
	conn, err := db.Conn(t.Context())
	check(t, err)
	defer conn.Close()
	execute(t, conn, "SELECT pg_advisory_lock(1)")
	cb.Trip(time.Hour)
	execute(t, conn, "SELECT pg_advisory_unlock(1)")
	if locks := count(t, open(t, bank), "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"); locks != 0 {
		t.Errorf("%d locks are held", locks)
	}
}

func anArrayIsScannedAsWithNoBreaker(t *testing.T, bank driver.Connector) {
	scan := func(db *sql.DB) string {
		var ids []int64
		err := db.QueryRow("SELECT ARRAY[1, 2]::bigint[]").Scan(&ids) // which works from Go 1.27
		return fmt.Sprint(ids, err)
	}
	db, _ := guard(t, bank, settings{})
	if got, want := scan(db), scan(open(t, bank)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func insideOtelsql(t *testing.T, bank driver.Connector) {
	const statements = 20
	cb := circuitbreaker.MustNew(settings{})
	db := otelsql.OpenDB(breakersql.Connector(bank, cb), otelsql.WithTracerProvider(sdktrace.NewTracerProvider()))
	defer db.Close()
	for range statements {
		execute(t, db, "SELECT 1")
	}
	check(t, copyIDs(t.Context(), db, [][]any{{100}}))
	counted(t, cb, tally{successes: statements + 1})
	// A busy machine may keep one step from the next for so long that a statement asks twice.
	if ignored := cb.Snapshot().Totals.Ignored; ignored >= statements/2 {
		t.Errorf("%d more calls were made", ignored)
	}
	cb.ForceOpen()
	if _, err := db.Exec("SELECT 1"); !errors.Is(err, circuitbreaker.ErrRejected) {
		t.Errorf("under a force: %v", err)
	}
}

func copyIDs(ctx context.Context, db *sql.DB, ids [][]any) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return breakersql.Raw(ctx, conn, func(ctx context.Context, driverConn any) error {
		_, err := driverConn.(*stdlib.Conn).Conn().CopyFrom(ctx, pgx.Identifier{"accounts"}, []string{"id"}, pgx.CopyFromRows(ids))
		return err
	})
}

func aBadCopyIsTheCallersFault(t *testing.T, bank driver.Connector) {
	db, cb := guard(t, bank, settings{})
	for range 6 {
		var sent *pgconn.PgError
		if err := copyIDs(t.Context(), db, [][]any{{math.MaxInt64}}); !errors.As(err, &sent) || sent.Code != "57014" {
			t.Errorf("got %v", err)
		}
	}
	counted(t, cb, tally{})
}

func awaitNews(ctx context.Context, conn *sql.Conn) (news *pgconn.Notification, err error) {
	err = breakersql.RawUncounted(ctx, conn, func(ctx context.Context, driverConn any) (err error) {
		news, err = driverConn.(*stdlib.Conn).Conn().WaitForNotification(ctx)
		return err
	})
	return news, err
}

func listeningIsNotCounted(t *testing.T, bank driver.Connector) {
	db, cb := guard(t, bank, settings{})
	conn, err := db.Conn(t.Context())
	check(t, err)
	defer conn.Close()
	execute(t, conn, "LISTEN news")
	for range 6 {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if _, err := awaitNews(ctx, conn); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	}
	counted(t, cb, tally{successes: 1})

	cb.ForceOpen()
	execute(t, open(t, bank), "NOTIFY news, 'hello'")
	if news, err := awaitNews(t.Context(), conn); err != nil || news.Payload != "hello" {
		t.Errorf("got %v, %v", news, err)
	}
}

func aBusyConnectionIsNotLost(t *testing.T, bank driver.Connector) {
	misuse := func(db *sql.DB) string {
		tx, err := db.Begin()
		check(t, err)
		rows, err := tx.Query("SELECT id FROM accounts")
		check(t, err)
		_, busy := tx.Exec("SELECT 1")
		if busy == nil {
			t.Error("the connection was not busy")
		}
		return fmt.Sprint(busy, rows.Close(), tx.Commit())
	}
	db, cb := guard(t, bank, settings{})
	if got, want := misuse(db), misuse(open(t, bank)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if failures := cb.Snapshot().Totals.Failures; failures != 0 {
		t.Errorf("%d failures", failures)
	}
}

func refusedWritesAreIgnored(t *testing.T, bank driver.Connector, makeReadOnly string) {
	db, cb := guard(t, bank, settings{})
	execute(t, db, makeReadOnly) // on the pool's only connection
	for range 200 {
		_, err := db.Exec("INSERT INTO accounts VALUES (1000, 0)")
		if err == nil || errors.Is(err, circuitbreaker.ErrRejected) {
			t.Fatalf("got %v", err)
		}
	}
	counted(t, cb, tally{successes: 1})
}
