package sqladapter

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/mariadbtest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
)

type settings = circuitbreaker.Settings

// A client is a driver and the server that it reaches.
type client struct {
	dialect
	// connect returns a connector to a database, or with "" to the one that the server began with.
	connect func(database string) (driver.Connector, error)
	// racesCancel is set for a driver that sends a statement whose context has ended, and then tries to cancel it.
	racesCancel bool
}

type dialect struct {
	add          string // takes an amount and an account
	lock, unlock string // formats, which take a number
	leftovers    string // counts the sessions' open transactions and advisory locks
}

var (
	postgres = dialect{
		add:  "UPDATE accounts SET coins = coins + $1 WHERE id = $2",
		lock: "SELECT pg_try_advisory_lock(%d)", unlock: "SELECT pg_advisory_unlock(%d)",
		leftovers: `SELECT (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory') +
			(SELECT count(*) FROM pg_stat_activity WHERE state LIKE 'idle in transaction%')`,
	}
	mariaDB = dialect{
		add:  "UPDATE accounts SET coins = coins + ? WHERE id = ?",
		lock: "SELECT GET_LOCK(CONCAT(DATABASE(), %d), 0)", unlock: "SELECT RELEASE_LOCK(CONCAT(DATABASE(), %d))",
		leftovers: fmt.Sprintf(`SELECT (SELECT count(IS_USED_LOCK(CONCAT(DATABASE(), seq))) FROM seq_0_to_%d) +
			(SELECT count(*) FROM information_schema.innodb_trx)`, unitsInProgram),
	}
)

// startPostgres returns two clients of one server.
func startPostgres(t *testing.T) (withPgx, withPq client) {
	server := pgtest.Start(t)
	url := func(database string) string {
		if database == "" {
			return server.URL
		}
		return strings.Replace(server.URL, "/postgres?", "/"+database+"?", 1)
	}
	withPgx = client{dialect: postgres, connect: func(database string) (driver.Connector, error) {
		config, err := pgx.ParseConfig(url(database))
		if err != nil {
			return nil, err
		}
		return stdlib.GetConnector(*config), nil
	}}
	withPq = client{dialect: postgres, racesCancel: true, connect: func(database string) (driver.Connector, error) {
		return pq.NewConnector(url(database))
	}}
	return withPgx, withPq
}

func startMariaDB(t *testing.T) client {
	socket := mariadbtest.Start(t)
	return client{dialect: mariaDB, connect: func(database string) (driver.Connector, error) {
		config := mysql.NewConfig()
		config.User, config.Net, config.Addr, config.DBName = "root", "unix", socket, database
		config.Logger = &mysql.NopLogger{}
		return mysql.NewConnector(config)
	}}
}

// newDatabase makes a database in which the accounts from 0 up have 100 coins each.
func (c client) newDatabase(t *testing.T) driver.Connector {
	first, err := c.connect("")
	check(t, err)
	name := fmt.Sprint("bank", rand.Uint32(), "_")
	execute(t, open(t, first), "CREATE DATABASE "+name)
	connector, err := c.connect(name)
	check(t, err)
	db := open(t, connector)
	execute(t, db, "CREATE TABLE accounts (id int PRIMARY KEY, coins int)")
	for id := range 2 * lanes {
		execute(t, db, fmt.Sprintf("INSERT INTO accounts VALUES (%d, 100)", id))
	}
	return connector
}

func open(t *testing.T, connector driver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	t.Cleanup(func() { db.Close() })
	return db
}

func guard(t *testing.T, connector driver.Connector, s settings) (*sql.DB, *circuitbreaker.CircuitBreaker) {
	cb := circuitbreaker.MustNew(s)
	return open(t, breakersql.Connector(connector, cb)), cb
}

func execute(t *testing.T, on executor, query string) {
	t.Helper()
	_, err := on.ExecContext(t.Context(), query)
	check(t, err)
}

func count(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	check(t, db.QueryRowContext(t.Context(), query).Scan(&n))
	return n
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
