package main

import (
	"context"
	"database/sql"
	"errors"
	"net/http"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// The paid orders are also the worker's queue.
const schema = `CREATE TABLE IF NOT EXISTS orders (
	id       text PRIMARY KEY,
	item     text NOT NULL,
	cents    bigint NOT NULL,
	status   text NOT NULL DEFAULT 'unpaid',
	receipt  text,
	next_try timestamptz NOT NULL DEFAULT now()
)`

// addresses say where the dependencies are.
type addresses struct {
	postgres, redis, prices, warehouse string
	providers                          []string
}

type service struct {
	to       addresses
	breakers breakers

	db             *sql.DB
	cache          *redis.Client
	prices         *grpc.ClientConn
	warehouse      *http.Client
	awaitWarehouse func(context.Context) error
}

func newService(ctx context.Context, to addresses, b breakers) (*service, error) {
	config, err := pgx.ParseConfig(to.postgres)
	if err != nil {
		return nil, err
	}
	s := &service{to: to, breakers: b, warehouse: new(http.Client)}
	if s.prices, err = grpc.NewClient(to.prices, b.prices(), grpc.WithTransportCredentials(insecure.NewCredentials())); err != nil {
		return nil, err
	}
	s.db = sql.OpenDB(b.database(stdlib.GetConnector(*config)))
	s.db.SetMaxOpenConns(20)
	s.cache = redis.NewClient(&redis.Options{Addr: to.redis, ContextTimeoutEnabled: true})
	s.cache.AddHook(b.cache())
	s.warehouse.Transport, s.awaitWarehouse = b.warehouse()

	if _, err := s.db.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

func (s *service) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /orders/{id}", s.handleOrder)
	mux.Handle("/debug/breakers", s.breakers.statusPage())
	return mux
}

func (s *service) close() error {
	s.warehouse.CloseIdleConnections()
	return errors.Join(s.db.Close(), s.cache.Close(), s.prices.Close())
}
