package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
)

func openPostgres(ctx context.Context, raw, table string, create bool) (fleet.Store, error) {
	config, err := postgresConfig(raw)
	if err != nil {
		return nil, usagef("the store: %w", err)
	}
	db, table := stdlib.OpenDB(*config), cmp.Or(table, sqlstore.DefaultTable)
	// The store would make a table that is missing. It would then be the operator's, and out of the service's reach.
	if !create {
		var exists bool
		if err := db.QueryRowContext(ctx, "SELECT to_regclass($1) IS NOT NULL", table).Scan(&exists); err != nil {
			return nil, fmt.Errorf("looking for the table in PostgreSQL: %w", err)
		}
		if !exists {
			return nil, fmt.Errorf("the table %s does not exist (check the database and --table, or make it with --create)", conceal(table))
		}
	}
	return sqlstore.New(db, sqlstore.Options{Table: table}), nil
}

// strayPassword matches a password that is not an option of its own. It would become part of the name of the user or
// the database, which errors quote.
var strayPassword = regexp.MustCompile(`(?i)(^[^?]*|[?&][^&=]*=[^&]*)password=`)

func postgresConfig(raw string) (*pgx.ConnConfig, error) {
	u, err := parseURL(raw)
	if err != nil {
		return nil, err
	}
	if strayPassword.MatchString(raw) {
		return nil, errors.New("the password is out of place: write postgres://user:password@host/database")
	}
	// pgx would take it for this host, but it is usually a variable that was not set.
	if cmp.Or(u.Hostname(), u.Query().Get("host"), u.Query().Get("service"), os.Getenv("PGHOST"), os.Getenv("PGSERVICE")) == "" {
		return nil, errors.New("the URL has no host: write it like postgres://localhost/app or postgres:///app?host=/run/postgresql")
	}
	return parseDiscreetly(u, func(url string) (*pgx.ConnConfig, error) {
		config, err := pgx.ParseConfig(url)
		if quoting, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			quoting.ConnString = conceal(url)
		}
		return config, err
	})
}
