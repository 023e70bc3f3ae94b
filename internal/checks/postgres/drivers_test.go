package postgres

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"net/url"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/lib/pq"
)

// A client is one of the drivers.
type client func(url string) (driver.Connector, error)

func pgxClient(url string) (driver.Connector, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	return stdlib.GetConnector(*config), nil
}

func pqClient(url string) (driver.Connector, error) { return pq.NewConnector(url) }

// eachClient runs the subtests one after the other, so that they can share a server and kill it.
func eachClient(t *testing.T, test func(*testing.T, client)) {
	t.Run("pgx", func(t *testing.T) { test(t, pgxClient) })
	t.Run("pq", func(t *testing.T) { test(t, pqClient) })
}

func (c client) connector(t *testing.T, url string) driver.Connector {
	t.Helper()
	connector, err := c(url)
	must(t, err)
	return connector
}

func (c client) open(t *testing.T, url string) *sql.DB {
	t.Helper()
	return openDB(t, c.connector(t, url))
}

func openDB(t *testing.T, connector driver.Connector) *sql.DB {
	db := sql.OpenDB(connector)
	t.Cleanup(func() { db.Close() })
	return db
}

// as returns the server's URL for another user, whose password is its name.
func as(t *testing.T, user, serverURL string) string {
	u, err := url.Parse(serverURL)
	must(t, err)
	u.User = url.UserPassword(user, user)
	return u.String()
}

func exec(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		if _, err := db.ExecContext(t.Context(), statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
}

func number(t *testing.T, db *sql.DB, query string) (n int) {
	t.Helper()
	must(t, db.QueryRowContext(t.Context(), query).Scan(&n))
	return n
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
