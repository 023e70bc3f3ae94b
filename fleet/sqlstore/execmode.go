package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"reflect"
	"sync/atomic"
)

// pgxExec is the value of pgx.QueryExecModeExec.
const pgxExec = 4

// execMode keeps pgx from preparing the store's statements. By default it gives each a name in the session, and a pooler
// in transaction mode then sends it to another session, where it fails. pgx takes a different mode as a query's first
// argument. This package imports no driver, so it finds that argument's type in a connection's settings.
type execMode struct {
	found atomic.Pointer[[]any]
}

// args returns what to put before a query's arguments: pgx's mode, or nothing for another driver.
func (m *execMode) args(ctx context.Context, db *sql.DB) ([]any, error) {
	if found := m.found.Load(); found != nil {
		return *found, nil
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	err = conn.Raw(func(driverConn any) error {
		args := unprepared(driverConn)
		m.found.Store(&args)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return *m.found.Load(), nil
}

// unprepared reads driverConn.Conn().Config().DefaultQueryExecMode. It returns pgx.QueryExecModeExec if that is pgx's
// default, and so leaves alone a mode that the user has chosen.
func unprepared(driverConn any) []any {
	value := reflect.ValueOf(driverConn)
	if value.Kind() != reflect.Pointer || value.Type().Elem().PkgPath() != "github.com/jackc/pgx/v5/stdlib" {
		return nil
	}
	conn := value.MethodByName("Conn").Call(nil)[0]
	config := conn.MethodByName("Config").Call(nil)[0]
	mode := config.Elem().FieldByName("DefaultQueryExecMode")
	if fmt.Sprint(mode) != "cache statement" {
		return nil
	}
	return []any{reflect.ValueOf(pgxExec).Convert(mode.Type()).Interface()}
}
