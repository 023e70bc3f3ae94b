// Package sqlstore keeps a fleet's records in one table of a PostgreSQL database, through database/sql. It is tested
// with the drivers pgx and lib/pq.
//
// The store makes its table when it finds it missing. Where the service's user may not create tables, make it
// beforehand, and grant that user SELECT, INSERT, UPDATE and DELETE on it. SELECT is enough to list and read records.
//
//	CREATE TABLE circuitbreaker_records (
//		name_sha256 bytea PRIMARY KEY, -- a name can be too long for an index
//		name        bytea NOT NULL,
//		data        bytea NOT NULL,
//		expires_at  timestamptz NOT NULL,
//		UNIQUE (expires_at, name_sha256) -- the index by which expired rows are found
//	)
//
// The database's clock is the fleet's. An expired row is never read, and each write deletes up to 100 of them. The
// store sends no notifications, so a change reaches other processes at their next poll: see [fleet.Options]. Each
// statement is a transaction of its own and leaves nothing in the session, so the store works behind a pooler in
// transaction mode, such as pgbouncer. With lib/pq that needs binary_parameters=yes in the connection string.
//
// Connect to the primary, as a replica cannot write. Give the store a [sql.DB] that no breaker guards: a shared
// breaker that is forced open would refuse the very query that could tell it of a reset.
package sqlstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/abandon"
)

// DefaultTable is the default of [Options.Table].
const DefaultTable = "circuitbreaker_records"

// The SQLSTATE codes that the store mends.
const (
	undefinedTable       = "42P01"
	uniqueViolation      = "23505" // of the index of expiries, by two first writes that do not expire
	serializationFailure = "40001" // where the default isolation level is above READ COMMITTED
)

// Options configure a [Store]. The zero value is good.
type Options struct {
	// Table is "table" or "schema.table", as SQL reads it without quotes: each part is up to 63 ASCII letters, digits
	// and underscores, and case does not matter. With any other value every use of the store fails, and says why.
	// Fleets with different tables share nothing. Default: "circuitbreaker_records".
	Table string
}

// A Store is a [fleet.Store] in PostgreSQL.
type Store struct {
	db         *sql.DB
	statements statements
	invalid    error // what is wrong with the options
	limit      abandon.Limit
	execMode   atomic.Pointer[[]any] // see modeArgs
}

var _ fleet.Store = (*Store)(nil)

// New returns a store that uses db, which stays the caller's to close, after the fleet. It does no I/O. It panics if
// db is nil.
func New(db *sql.DB, o Options) *Store {
	if db == nil {
		panic("sqlstore: the database is nil")
	}
	s := &Store{db: db, limit: abandon.NewLimit("the database")}
	s.statements, s.invalid = statementsFor(cmp.Or(strings.TrimSpace(o.Table), DefaultTable))
	return s
}

// Load implements [fleet.Store].
func (s *Store) Load(ctx context.Context, names []string) ([]fleet.Entry, time.Time, error) {
	hashes := make([]string, len(names))
	for i, name := range names {
		hashes[i] = hash(name)
	}
	var now time.Time
	scan := func(rows *sql.Rows) (e fleet.Entry, err error) {
		err = rows.Scan(&e.Data, &now)
		return e, err
	}
	entries, err := query(ctx, s, scan, s.statements.load, strings.Join(hashes, ","))
	if err != nil {
		return nil, time.Time{}, err // a query that was abandoned may still be setting now
	}
	return entries, now, nil
}

// Swap implements [fleet.Store].
func (s *Store) Swap(ctx context.Context, name string, w fleet.Write) (bool, error) {
	statement := s.statements.update
	if len(w.Old) == 0 {
		statement = s.statements.insert
	}
	ttl := sql.NullInt64{Int64: w.TTL.Microseconds(), Valid: w.TTL != 0}
	old := append([]byte{}, w.Old...) // a nil slice would be NULL
	written, err := query(ctx, s, scanName, statement, hash(name), []byte(name), old, w.New, ttl)
	return len(written) > 0, err
}

// List implements [fleet.Store]. The names are in order of expiry.
func (s *Store) List(ctx context.Context) ([]string, error) {
	return query(ctx, s, scanName, s.statements.list, []byte(fleet.BulletinName))
}

// Watch implements [fleet.Store]. It only waits, as database/sql has no way to listen.
func (s *Store) Watch(ctx context.Context, _ func(name string)) error {
	<-ctx.Done()
	return ctx.Err()
}

func hash(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

func scanName(rows *sql.Rows) (name string, err error) {
	err = rows.Scan(&name)
	return name, err
}

// query runs a statement and scans its rows. It returns when ctx ends, which not every driver does: lib/pq asks the
// server to cancel, and then waits for its answer.
func query[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), statement string, args ...any) ([]T, error) {
	if s.invalid != nil {
		return nil, s.invalid
	}
	values, err := abandon.Wait(ctx, s.limit, func() (values []T, err error) {
		err = s.withTable(ctx, func() error {
			values, err = readRows(ctx, s, scan, statement, args)
			return err
		})
		return values, err
	})
	if err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	return values, nil
}

// withTable calls run, and calls it again if it had to make the table or lost a race with another writer.
func (s *Store) withTable(ctx context.Context, run func() error) error {
	var createErr error
	err := run()
	if sqlState(err) == undefinedTable {
		// Of several processes that create the table at once, all but one may get an error, and the table too.
		_, createErr = s.db.ExecContext(ctx, s.statements.create)
		err = run()
	}
	if sqlState(err) == uniqueViolation {
		err = run()
	}
	for sqlState(err) == serializationFailure {
		err = run()
	}
	if sqlState(err) == undefinedTable && createErr != nil {
		return fmt.Errorf("%w, and creating it failed: %w", err, createErr)
	}
	return err
}

func readRows[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), statement string, args []any) ([]T, error) {
	mode, err := s.modeArgs(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := s.db.QueryContext(ctx, statement, slices.Concat(mode, args)...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var values []T
	for rows.Next() {
		value, err := scan(rows)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

// sqlState returns the code of an error that the server sent, and otherwise "".
func sqlState(err error) string {
	var sent interface{ SQLState() string }
	if errors.As(err, &sent) {
		return sent.SQLState()
	}
	return ""
}
