package sqlstore

import (
	"context"
	"fmt"
	"reflect"
)

// pgxExec is the value of pgx.QueryExecModeExec.
const pgxExec = 4

// modeArgs returns what to put before a query's arguments: pgx's mode, or nothing for another driver.
//
// By default pgx prepares each statement under a name in the session, and a pooler in transaction mode then sends it to
// another session, where it fails. pgx takes a different mode as a query's first argument. This package imports no
// driver, so it finds that argument's type in a connection's settings.
func (s *Store) modeArgs(ctx context.Context) ([]any, error) {
	if found := s.execMode.Load(); found != nil {
		return *found, nil
	}
	conn, err := s.db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	var args []any
	err = conn.Raw(func(driverConn any) error {
		args = unprepared(driverConn)
		s.execMode.Store(&args)
		return nil
	})
	return args, err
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
