package main

import (
	"context"
	"errors"
	"fmt"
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

// open returns the store, or a mistake in the flags. It does not connect. A folder or a table that is missing is made, at the
// first use, only if create is set.
func (f storeFlags) open(create bool) (*store, error) {
	records, err := f.find(create)
	if err != nil {
		return nil, usage(err)
	}
	return &store{admin: fleet.NewAdmin(records), records: records, timeout: f.StoreTimeout}, nil
}

func (f storeFlags) find(create bool) (fleet.Store, error) {
	where := strings.TrimSpace(f.Store)
	scheme, _, isURL := strings.Cut(strings.ToLower(where), "://")
	isPostgres := isURL && (scheme == "postgres" || scheme == "postgresql")
	isRedis := isURL && !isPostgres
	switch {
	case where == "":
		return nil, fmt.Errorf("no store: give --store or set BREAKERCTL_STORE, to %s", storeForms)
	case f.StoreTimeout <= 0:
		return nil, fmt.Errorf("--store-timeout is %v: it must be positive", f.StoreTimeout)
	case f.Prefix != "" && !isRedis:
		return nil, errors.New("a prefix is for Redis, and the store is not Redis")
	case f.Table != "" && !isPostgres:
		return nil, errors.New("a table is for PostgreSQL, and the store is not PostgreSQL")
	case isRedis:
		return openRedis(where, f.Prefix)
	case isPostgres:
		return openPostgres(where, f.Table, create)
	}
	return openFolder(where, create)
}

const storeForms = "a folder, redis://host:port or postgres://user@host/database"

// An operation is a method of [fleet.Admin] on one breaker.
type operation func(*fleet.Admin, context.Context, string) (fleet.Status, error)

func (s *store) do(ctx context.Context, op operation, name string) (fleet.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return op(s.admin, ctx, name)
}

// doneContext returns a context that has ended. A function that is given it only checks its other arguments.
func doneContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
