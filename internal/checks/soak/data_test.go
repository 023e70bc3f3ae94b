package soak

import (
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerredis"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

// dataDeadline ends a call to a frozen server.
const dataDeadline = time.Second

func sqlPath(t *testing.T, cb *circuitbreaker.CircuitBreaker, url string) *path {
	config, err := pgx.ParseConfig(url)
	check(t, err)
	db := sql.OpenDB(breakersql.Connector(stdlib.GetConnector(*config), cb))
	db.SetMaxOpenConns(4)
	t.Cleanup(func() { check(t, db.Close()) })
	uses := []func(context.Context) error{
		func(ctx context.Context) error { return db.QueryRowContext(ctx, "SELECT $1::int", 1).Scan(new(int)) },
		func(ctx context.Context) error {
			_, err := db.ExecContext(ctx, "SELECT 1/0")
			return unlessAnswer(err, breakersql.Classify(err) == circuitbreaker.Success)
		},
		func(ctx context.Context) error {
			_, err := db.QueryContext(ctx, "SELECT generate_series(1, 100)") // the rows are left to the end of their context
			return err
		},
		func(ctx context.Context) error {
			tx, err := db.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			for _, statement := range []string{"SELECT 1", "SAVEPOINT s", "SELECT 2", "ROLLBACK TO SAVEPOINT s"} {
				_, err := tx.ExecContext(ctx, statement)
				if errors.Is(err, circuitbreaker.ErrRejected) {
					t.Errorf("%s was refused in a transaction: %v", statement, err)
				}
				if err != nil {
					return errors.Join(err, tx.Rollback())
				}
			}
			return tx.Commit()
		},
	}
	return &path{cb: cb, call: anyOf(uses), severalCalls: true, poolDials: true}
}

func redisPath(t *testing.T, cb *circuitbreaker.CircuitBreaker, addr string) *path {
	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	client.AddHook(breakerredis.Hook(cb))
	t.Cleanup(func() { check(t, client.Close()) })
	key := func() string { return strconv.Itoa(rand.IntN(1000)) }
	uses := []func(context.Context) error{
		func(ctx context.Context) error {
			err := client.Get(ctx, "missing").Err()
			return unlessAnswer(err, errors.Is(err, redis.Nil))
		},
		func(ctx context.Context) error {
			_, err := client.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.Incr(ctx, key())
				p.Del(ctx, key())
				return nil
			})
			return err
		},
		func(ctx context.Context) error {
			watched := key()
			err := client.Watch(ctx, func(tx *redis.Tx) error {
				err := incrementWatched(ctx, tx, watched)
				if errors.Is(err, circuitbreaker.ErrRejected) {
					t.Errorf("a command was refused after its WATCH: %v", err)
				}
				return err
			}, watched)
			return unlessAnswer(err, errors.Is(err, redis.TxFailedErr))
		},
		func(ctx context.Context) error {
			err := client.XRead(ctx, &redis.XReadArgs{Streams: []string{"news", "$"}, Block: 10 * time.Millisecond}).Err()
			return unlessAnswer(err, errors.Is(err, redis.Nil))
		},
	}
	return &path{cb: cb, call: anyOf(uses)}
}

func incrementWatched(ctx context.Context, tx *redis.Tx, key string) error {
	n, err := tx.Get(ctx, key).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	_, err = tx.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Set(ctx, key, n+1, time.Minute).Err() })
	return err
}

func anyOf(uses []func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, dataDeadline)
		defer cancel()
		return uses[rand.IntN(len(uses))](ctx)
	}
}

func unlessAnswer(err error, isAnswer bool) error {
	if isAnswer {
		return nil
	}
	return err
}
