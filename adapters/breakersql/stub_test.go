package breakersql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A stub is a driver with every optional interface that takes a context. It asks on for the result of each step:
// "dial", "reset", "ping", "exec", "query", "prepare", "stmt", "next", "begin", "commit" or "rollback".
type stub struct {
	on           func(ctx context.Context, step string) error
	dials, alive atomic.Int32
}

func (s *stub) step(ctx context.Context, step string) error {
	if s.on == nil {
		return nil
	}
	return s.on(ctx, step)
}

// fail makes one kind of step return err, and the others succeed.
func (s *stub) fail(failing string, err error) {
	s.on = func(_ context.Context, step string) error {
		if step == failing {
			return err
		}
		return nil
	}
}

// hang makes one kind of step wait for its context, and then return err or else the context's error.
func (s *stub) hang(hanging string, err error) {
	s.on = func(ctx context.Context, step string) error {
		if step == hanging {
			if <-ctx.Done(); err != nil {
				return err
			}
		}
		return ctx.Err()
	}
}

func (s *stub) Driver() driver.Driver { return nil }

func (s *stub) Connect(ctx context.Context) (driver.Conn, error) {
	s.dials.Add(1)
	if err := s.step(ctx, "dial"); err != nil {
		return nil, err
	}
	s.alive.Add(1)
	return &stubConn{stub: s}, nil
}

type stubConn struct {
	driver.Conn
	*stub
}

func (c *stubConn) Close() error                           { c.alive.Add(-1); return nil }
func (c *stubConn) ResetSession(ctx context.Context) error { return c.step(ctx, "reset") }
func (c *stubConn) Ping(ctx context.Context) error         { return c.step(ctx, "ping") }

func (c *stubConn) ExecContext(ctx context.Context, _ string, _ []driver.NamedValue) (driver.Result, error) {
	return driver.ResultNoRows, c.step(ctx, "exec")
}

func (c *stubConn) QueryContext(ctx context.Context, _ string, _ []driver.NamedValue) (driver.Rows, error) {
	return &stubRows{stub: c.stub, ctx: ctx}, c.step(ctx, "query")
}

func (c *stubConn) PrepareContext(ctx context.Context, _ string) (driver.Stmt, error) {
	return &stubStmt{stub: c.stub}, c.step(ctx, "prepare")
}

func (c *stubConn) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	return stubTx{c.stub, ctx}, c.step(ctx, "begin")
}

type stubStmt struct {
	driver.Stmt
	*stub
}

func (*stubStmt) Close() error  { return nil }
func (*stubStmt) NumInput() int { return -1 }

func (s *stubStmt) ExecContext(ctx context.Context, _ []driver.NamedValue) (driver.Result, error) {
	return driver.ResultNoRows, s.step(ctx, "stmt")
}

func (s *stubStmt) QueryContext(ctx context.Context, _ []driver.NamedValue) (driver.Rows, error) {
	return &stubRows{stub: s.stub, ctx: ctx}, s.step(ctx, "stmt")
}

// stubRows are one row, which holds 1.
type stubRows struct {
	*stub
	ctx  context.Context
	read bool
}

func (*stubRows) Columns() []string { return []string{"n"} }
func (*stubRows) Close() error      { return nil }

func (r *stubRows) Next(dest []driver.Value) error {
	if r.read {
		return io.EOF
	}
	dest[0], r.read = int64(1), true
	return r.step(r.ctx, "next")
}

type stubTx struct {
	*stub
	ctx context.Context
}

func (t stubTx) Commit() error   { return t.step(t.ctx, "commit") }
func (t stubTx) Rollback() error { return t.step(t.ctx, "rollback") }

// A sent error is one from a PostgreSQL server.
type sent string

func (s sent) Error() string    { return "SQLSTATE " + string(s) }
func (s sent) SQLState() string { return string(s) }

const (
	uniqueViolation = sent("23505")
	diskFull        = sent("53100")
)

// A rig is a guarded pool over a stub.
type rig struct {
	*testing.T
	*stub
	cb *circuitbreaker.CircuitBreaker
	db *sql.DB
}

func newRig(t *testing.T, settings circuitbreaker.Settings) rig {
	r := rig{T: t, stub: &stub{}, cb: circuitbreaker.MustNew(settings)}
	r.db = sql.OpenDB(breakersql.Connector(r.stub, r.cb))
	t.Cleanup(func() { r.db.Close() })
	return r
}

func (r rig) exec() error {
	_, err := r.db.ExecContext(r.Context(), "")
	return err
}

func (r rig) query() error { return r.db.QueryRowContext(r.Context(), "").Scan(new(int)) }

func (r rig) transact() error {
	tx, err := r.db.BeginTx(r.Context(), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // nothing to undo after a commit
	if _, err := tx.ExecContext(r.Context(), ""); err != nil {
		return err
	}
	return tx.Commit()
}

// fill leaves n idle connections in the pool, each of which has run a statement.
func (r rig) fill(n int) {
	r.db.SetMaxIdleConns(n)
	for range n {
		conn, err := r.db.Conn(r.Context())
		r.must(err)
		defer conn.Close()
		r.must(conn.PingContext(r.Context()))
	}
}

// conn takes a connection for the rest of the test.
func (r rig) conn() *sql.Conn {
	r.Helper()
	conn, err := r.db.Conn(r.Context())
	r.must(err)
	r.Cleanup(func() { conn.Close() })
	return conn
}

func (r rig) refused(err error) {
	r.Helper()
	if !errors.Is(err, circuitbreaker.ErrRejected) {
		r.Errorf("got %v, want a refusal", err)
	}
}

func (r rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

type tally struct{ successes, failures, ignored, rejected uint64 }

func (r rig) counted(want tally) {
	r.Helper()
	c := r.cb.Snapshot().Totals
	if got := (tally{c.Successes, c.Failures, c.Ignored, c.Rejected}); got != want {
		r.Errorf("counted %+v, want %+v", got, want)
	}
}

func (r rig) is(want circuitbreaker.State) {
	r.Helper()
	if got := r.cb.State(); got != want {
		r.Errorf("the breaker is %v, want %v", got, want)
	}
}
