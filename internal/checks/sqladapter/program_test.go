package sqladapter

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// An executor is a pool, a Conn or a Tx.
type executor interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	PrepareContext(context.Context, string) (*sql.Stmt, error)
}

// A session is what one unit of work holds of one pool.
type session struct {
	ctx    context.Context
	cancel context.CancelFunc
	db     *sql.DB
	conn   *sql.Conn
	tx     *sql.Tx
	rows   *sql.Rows
}

func (s *session) executor() executor {
	switch {
	case s.tx != nil:
		return s.tx
	case s.conn != nil:
		return s.conn
	}
	return s.db
}

func (s *session) close() {
	if s.rows != nil {
		s.rows.Close()
	}
	if s.tx != nil {
		_ = s.tx.Rollback()
	}
	if s.conn != nil {
		s.conn.Close()
	}
	s.cancel()
}

// An action is one line of a program.
type action struct {
	name string
	run  func(*session) (any, error)
	// mayBeRefused is set until the unit has asked something of the server.
	mayBeRefused bool
}

// A writer draws one unit of work. Units that run side by side have different accounts and locks, so none waits.
type writer struct {
	*rand.Rand
	client
	account, lockID int
	actions         []action
	started         bool
}

func (w *writer) do(name string, run func(*session) (any, error)) {
	w.actions = append(w.actions, action{name, run, !w.started})
	w.started = true
}

func (w *writer) unit() []action {
	switch w.IntN(6) {
	case 0:
		w.statement()
	case 1:
		w.openRows()
		w.cancelRows()
	case 2, 3:
		w.transaction(true)
	default:
		w.onConn()
	}
	return w.actions
}

func (w *writer) onConn() {
	w.do("Conn", func(s *session) (_ any, err error) {
		s.conn, err = s.db.Conn(s.ctx)
		return nil, err
	})
	w.started = false
	w.query(fmt.Sprintf(w.lock, w.lockID))
	for range w.IntN(3) {
		switch w.IntN(4) {
		case 0:
			w.transaction(false)
		case 1:
			w.exec("BEGIN")
			w.transfer(0)
			w.exec([]string{"COMMIT", "ROLLBACK"}[w.IntN(2)])
		case 2:
			w.withEndedContext()
		default:
			w.statement()
		}
	}
	w.query(fmt.Sprintf(w.unlock, w.lockID))
}

func (w *writer) transaction(mayCancel bool) {
	w.do("Begin", func(s *session) (_ any, err error) {
		if s.conn != nil {
			s.tx, err = s.conn.BeginTx(s.ctx, nil)
		} else {
			s.tx, err = s.db.BeginTx(s.ctx, nil)
		}
		return nil, err
	})
	w.transfer(0)
	end := func(name string, f func(*session) error) {
		w.do(name, func(s *session) (any, error) {
			if s.tx == nil { // the Conn had been lost
				return nil, nil
			}
			defer func() { s.tx = nil }()
			return nil, f(s)
		})
	}
	switch n := w.IntN(8); {
	case n == 0 && mayCancel:
		end("cancel the Tx", func(s *session) error {
			s.cancel()
			return until(func() bool {
				_, err := s.tx.Exec("SELECT 1")
				return errors.Is(err, sql.ErrTxDone)
			})
		})
	case n < 3:
		end("Rollback", func(s *session) error { return s.tx.Rollback() })
	default:
		end("Commit", func(s *session) error { return s.tx.Commit() })
	}
}

// transfer moves coins in two statements, and may do more between them, as a nested transaction does.
func (w *writer) transfer(depth int) {
	coins := 1 + w.IntN(10)
	w.exec(w.add, -coins, w.account)
	if w.IntN(2) == 0 {
		w.statement()
	}
	if depth < 2 && w.IntN(2) == 0 {
		savepoint := fmt.Sprint("SAVEPOINT s", depth)
		w.exec(savepoint)
		w.transfer(depth + 1)
		w.exec([]string{"RELEASE ", "ROLLBACK TO "}[w.IntN(2)] + savepoint)
	}
	w.exec(w.add, coins, w.account+1)
}

func (w *writer) statement() {
	switch w.IntN(7) {
	case 0:
		w.exec(fmt.Sprintf("INSERT INTO accounts VALUES (%d, 0)", w.account)) // which is there already
	case 1:
		w.exec(w.add, 1) // an argument short
	case 2:
		w.exec(w.add, 1, w.account)
	case 3:
		w.prepared()
	case 4:
		w.openRows()
		w.readRows()
	default:
		w.query(w.ownAccounts())
	}
}

func (w *writer) ownAccounts() string {
	return fmt.Sprintf("SELECT coins FROM accounts WHERE id IN (%d, %d) ORDER BY id", w.account, w.account+1)
}

// context returns the unit's context, or one that is the statement's own.
func (w *writer) context() func(*session) (context.Context, context.CancelFunc) {
	if w.IntN(2) == 0 {
		return func(s *session) (context.Context, context.CancelFunc) { return s.ctx, func() {} }
	}
	return func(s *session) (context.Context, context.CancelFunc) { return context.WithTimeout(s.ctx, time.Minute) }
}

func (w *writer) exec(query string, args ...any) {
	newContext := w.context()
	w.do(fmt.Sprint(query, args), func(s *session) (any, error) {
		ctx, cancel := newContext(s)
		defer cancel()
		return affected(s.executor().ExecContext(ctx, query, args...))
	})
}

func (w *writer) prepared() {
	w.do("a prepared statement", func(s *session) (any, error) {
		stmt, err := s.executor().PrepareContext(s.ctx, w.add)
		if err != nil {
			return nil, err
		}
		defer stmt.Close()
		return affected(stmt.ExecContext(s.ctx, 1, w.account))
	})
}

func (w *writer) withEndedContext() {
	if w.racesCancel {
		return
	}
	w.do("a statement whose context has ended", func(s *session) (any, error) {
		ctx, cancel := context.WithCancel(s.ctx)
		cancel()
		return affected(s.executor().ExecContext(ctx, fmt.Sprintf(w.unlock, w.lockID)))
	})
}

func (w *writer) query(query string) {
	newContext := w.context()
	w.do(query, func(s *session) (any, error) {
		ctx, cancel := newContext(s)
		defer cancel()
		rows, err := s.executor().QueryContext(ctx, query)
		if err != nil {
			return nil, err
		}
		return read(rows)
	})
}

func (w *writer) openRows() {
	w.do("open rows", func(s *session) (_ any, err error) {
		s.rows, err = s.executor().QueryContext(s.ctx, w.ownAccounts())
		return nil, err
	})
}

func (w *writer) readRows() {
	w.do("read the rows", func(s *session) (any, error) {
		if s.rows == nil {
			return nil, nil
		}
		return read(s.rows)
	})
}

func (w *writer) cancelRows() {
	w.do("cancel the rows", func(s *session) (any, error) {
		s.cancel()
		err := until(func() bool { return s.rows.Err() != nil })
		return nil, errors.Join(err, s.rows.Err())
	})
}

func affected(result sql.Result, err error) (any, error) {
	if err != nil {
		return nil, err
	}
	return result.RowsAffected()
}

func read(rows *sql.Rows) (values []any, err error) {
	defer rows.Close()
	for rows.Next() {
		var value any
		if err := rows.Scan(&value); err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, rows.Err()
}

// until waits for something that database/sql does in a goroutine of its own.
func until(done func() bool) error {
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("gave up waiting")
		}
	}
	return nil
}
