package main

import (
	"context"
	"strings"
	"time"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

type storeFlags struct {
	Store        string        `short:"s" env:"BREAKERCTL_STORE" placeholder:"URL|FOLDER" help:"Where the breakers are kept."`
	Prefix       string        `env:"BREAKERCTL_PREFIX" placeholder:"TEXT" help:"What the keys in Redis start with, if not \"${prefix}\"."`
	Table        string        `env:"BREAKERCTL_TABLE" placeholder:"NAME" help:"The table in PostgreSQL, if not \"${table}\"."`
	StoreTimeout time.Duration `default:"10s" help:"How long to wait for the store."`
}

// A store lasts as long as the process, whose end closes its connections.
type store struct {
	admin   *fleet.Admin
	records fleet.Store
	timeout time.Duration
}

// open makes a folder or a table that is missing only if create is set.
func (f storeFlags) open(ctx context.Context, create bool) (*store, error) {
	where := strings.TrimSpace(f.Store)
	scheme, _, isURL := strings.Cut(strings.ToLower(where), "://")
	isPostgres := isURL && (scheme == "postgres" || scheme == "postgresql")
	isRedis := isURL && !isPostgres

	ctx, cancel := context.WithTimeout(ctx, f.StoreTimeout)
	defer cancel()
	var records fleet.Store
	var err error
	switch {
	case where == "":
		return nil, usagef("no store: give --store or set BREAKERCTL_STORE, to %s", storeForms)
	case f.StoreTimeout <= 0:
		return nil, usagef("--store-timeout is %v: it must be positive", f.StoreTimeout)
	case f.Prefix != "" && !isRedis:
		return nil, usagef("a prefix is for Redis, and the store is not Redis")
	case f.Table != "" && !isPostgres:
		return nil, usagef("a table is for PostgreSQL, and the store is not PostgreSQL")
	case isRedis:
		records, err = openRedis(where, f.Prefix)
	case isPostgres:
		records, err = openPostgres(ctx, where, f.Table, create)
	default:
		records, err = openFolder(where, create)
	}
	if err != nil {
		return nil, err
	}
	return &store{admin: fleet.NewAdmin(records), records: records, timeout: f.StoreTimeout}, nil
}

const storeForms = "a folder, redis://host:port or postgres://user@host/database"

// An operation is a method of [fleet.Admin] on one breaker.
type operation func(*fleet.Admin, context.Context, string) (fleet.Status, error)

func (s *store) do(ctx context.Context, op operation, name string) (fleet.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return op(s.admin, ctx, name)
}
