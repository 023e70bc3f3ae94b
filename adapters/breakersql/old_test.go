package breakersql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

// An oldDriver takes no contexts. It notes what it is asked.
type oldDriver struct {
	direct bool // its connections have Exec and Query
	notes  []string
}

func (d *oldDriver) note(what ...any)    { d.notes = append(d.notes, fmt.Sprintln(what...)) }
func (*oldDriver) Driver() driver.Driver { return nil }
func (d *oldDriver) Close() error        { d.note("close the connector"); return nil }

func (d *oldDriver) Connect(context.Context) (driver.Conn, error) {
	if d.direct {
		return oldDirectConn{oldConn{d}}, nil
	}
	return oldConn{d}, nil
}

type oldConn struct{ d *oldDriver }

func (oldConn) Close() error                { return nil }
func (c oldConn) Begin() (driver.Tx, error) { c.d.note("begin"); return stubTx{stub: &stub{}}, nil }

func (c oldConn) Prepare(query string) (driver.Stmt, error) {
	c.d.note("prepare", query)
	return oldStmt(c), nil
}

type oldDirectConn struct{ oldConn }

func (c oldDirectConn) Exec(_ string, args []driver.Value) (driver.Result, error) {
	return oldStmt(c.oldConn).Exec(args)
}

func (c oldDirectConn) Query(_ string, args []driver.Value) (driver.Rows, error) {
	return oldStmt(c.oldConn).Query(args)
}

type oldStmt struct{ d *oldDriver }

func (oldStmt) Close() error                                { return nil }
func (oldStmt) NumInput() int                               { return 1 }
func (s oldStmt) ColumnConverter(int) driver.ValueConverter { return s }
func (oldStmt) ConvertValue(v any) (driver.Value, error)    { return fmt.Sprint("converted ", v), nil }

func (s oldStmt) Exec(args []driver.Value) (driver.Result, error) {
	s.d.note("exec", args)
	return driver.ResultNoRows, nil
}

func (s oldStmt) Query(args []driver.Value) (driver.Rows, error) {
	s.d.note("query", args)
	return struct{ driver.Rows }{&stubRows{stub: &stub{}}}, nil
}

func TestAnOldDriverIsUsedAsWithoutTheBreaker(t *testing.T) {
	use := func(d *oldDriver, c driver.Connector) []string {
		db := sql.OpenDB(c)
		failed := func(_ any, err error) { d.note("error:", err) }
		failed(nil, db.Ping())
		failed(db.Exec("a", 1))
		failed(db.Exec("b", struct{}{})) // only the statement can convert it
		failed(db.Exec("c", sql.Named("n", 1)))
		failed(db.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: true}))
		tx, err := db.Begin()
		if err != nil {
			t.Fatal(err)
		}
		rows, err := tx.Query("d", 2)
		if err != nil {
			t.Fatal(err)
		}
		types, err := rows.ColumnTypes()
		d.note(*types[0], err, rows.Next(), rows.NextResultSet(), rows.Err(), tx.Commit())
		failed(nil, db.Close())
		return d.notes
	}
	for _, direct := range []bool{false, true} {
		bare, guarded := &oldDriver{direct: direct}, &oldDriver{direct: direct}
		cb := circuitbreaker.MustNew(circuitbreaker.Settings{})
		if diff := cmp.Diff(use(bare, bare), use(guarded, breakersql.Connector(guarded, cb))); diff != "" {
			t.Errorf("direct=%v (-bare +guarded):\n%s", direct, diff)
		}
	}
}
