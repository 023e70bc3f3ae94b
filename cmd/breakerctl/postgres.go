package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
)

func openPostgres(raw, table string, create bool) (fleet.Store, error) {
	config, err := postgresConfig(raw)
	if err != nil {
		return nil, fmt.Errorf("the store: %w", err)
	}
	if config.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec // a pooler in transaction mode loses prepared statements
	}
	db := stdlib.OpenDB(*config)
	table = cmp.Or(strings.TrimSpace(table), sqlstore.DefaultTable)
	records := sqlstore.New(db, sqlstore.Options{Table: table})
	if _, err := records.List(doneContext()); !errors.Is(err, context.Canceled) {
		return nil, fmt.Errorf("--table is %q: write table or schema.table, each of up to 63 letters, digits and underscores", conceal(table))
	}
	if create {
		return records, nil
	}
	// The store would make a table that is missing. It would then be the operator's, and out of the service's reach.
	return &lazyStore{open: func(ctx context.Context) (fleet.Store, error) {
		var exists bool
		if err := db.QueryRowContext(ctx, "SELECT to_regclass($1) IS NOT NULL", table).Scan(&exists); err != nil {
			return nil, fmt.Errorf("looking for the table in PostgreSQL: %w", err)
		}
		if !exists {
			return nil, fmt.Errorf("the table %s does not exist (check the database and --table, or make it with --create)", table)
		}
		return records, nil
	}}, nil
}

func postgresConfig(raw string) (*pgx.ConnConfig, error) {
	u, err := parseStoreURL(raw)
	if err != nil {
		return nil, err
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
