package postgres

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/abandon"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
	"github.com/circuitbreaker/circuitbreaker/fleet/storetest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
)

func newTable() sqlstore.Options { return sqlstore.Options{Table: fmt.Sprint("t", rand.Uint64())} }

func conform(t *testing.T, db *sql.DB) {
	storetest.Run(t, storetest.Config{NoHints: true, New: func(*testing.T) fleet.Store { return sqlstore.New(db, newTable()) }})
}

func put(t *testing.T, store fleet.Store, name string, ttl time.Duration) {
	t.Helper()
	if swapped, err := store.Swap(t.Context(), name, fleet.Write{New: []byte("data"), TTL: ttl}); !swapped || err != nil {
		t.Fatalf("Swap of %.40q = %v, %v", name, swapped, err)
	}
}

func lists(t *testing.T, store fleet.Store, want ...string) {
	t.Helper()
	got, err := store.List(t.Context())
	if slices.Sort(got); err != nil || !slices.Equal(got, want) {
		t.Fatalf("List = %.40q, %v; want %.40q", got, err, want)
	}
}

func TestStore(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	eachClient(t, func(t *testing.T, c client) {
		db := c.open(t, server.URL)

		t.Run("Conforms", func(t *testing.T) { conform(t, db) })

		t.Run("ConformsWhenSerializable", func(t *testing.T) {
			conform(t, c.open(t, server.URL+"&default_transaction_isolation=serializable"))
		})

		t.Run("NameThatCannotBeCompressed", func(t *testing.T) {
			name := make([]byte, fleet.MaxNameSize)
			_, _ = rand.NewChaCha8([32]byte{}).Read(name)
			store := sqlstore.New(db, newTable())
			put(t, store, string(name), 0)
			lists(t, store, string(name))
		})

		t.Run("ManyCreateTheTableAtOnce", func(t *testing.T) {
			const processes = 12
			db.SetMaxIdleConns(processes)
			for range 5 {
				table := newTable()
				var wg sync.WaitGroup
				for i := range processes {
					wg.Go(func() {
						swapped, err := sqlstore.New(db, table).Swap(t.Context(), strconv.Itoa(i), fleet.Write{New: []byte("data")})
						if !swapped || err != nil {
							t.Errorf("Swap = %v, %v", swapped, err)
						}
					})
				}
				wg.Wait()
			}
		})

		t.Run("DroppedTableComesBack", func(t *testing.T) {
			table := newTable()
			store := sqlstore.New(db, table)
			put(t, store, "a", 0)
			exec(t, db, "DROP TABLE "+table.Table)
			put(t, store, "b", 0)
			lists(t, store, "b")
		})

		t.Run("WritesDeleteExpiredRows", func(t *testing.T) {
			table := newTable()
			store := sqlstore.New(db, table)
			for i := range 150 {
				put(t, store, strconv.Itoa(i), time.Hour)
			}
			exec(t, db, "UPDATE "+table.Table+" SET expires_at = now()")
			put(t, store, "0", 0)
			put(t, store, "new", time.Hour)
			if rows := number(t, db, "SELECT count(*) FROM "+table.Table); rows != 2 {
				t.Errorf("%d rows are left, want 2", rows)
			}
			lists(t, store, "0", "new")
		})

		t.Run("TableNames", func(t *testing.T) {
			schema := newTable().Table
			exec(t, db, "CREATE SCHEMA "+schema)
			put(t, sqlstore.New(db, sqlstore.Options{Table: " " + strings.ToUpper(schema) + ".Order "}), "a", 0)
			lists(t, sqlstore.New(db, sqlstore.Options{Table: schema + ".order"}), "a")
			for _, table := range []string{"a b", `a"b`, "a;b", "a.b.c", ".a", "a\nb", strings.Repeat("n", 64)} {
				_, err := sqlstore.New(db, sqlstore.Options{Table: table}).List(t.Context())
				if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("Table is %q", table)) {
					t.Errorf("Table %q: %v", table, err)
				}
			}
		})

		t.Run("UserWhoMayNotCreateIt", func(t *testing.T) {
			user := newTable().Table
			exec(t, db, "DROP TABLE IF EXISTS "+sqlstore.DefaultTable, "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
				fmt.Sprintf("CREATE USER %s PASSWORD '%[1]s'", user))
			store := sqlstore.New(c.open(t, as(t, user, server.URL)), sqlstore.Options{})
			if _, err := store.List(t.Context()); err == nil || !strings.Contains(err.Error(), "permission denied") {
				t.Errorf("with no table: %v", err)
			}
			exec(t, db, documentedTable(t), "GRANT SELECT ON "+sqlstore.DefaultTable+" TO "+user)
			lists(t, store)
			_, _, err := store.Load(t.Context(), []string{"a"})
			must(t, err)
			exec(t, db, "GRANT INSERT, UPDATE, DELETE ON "+sqlstore.DefaultTable+" TO "+user)
			put(t, store, "a", 0)
			lists(t, store, "a")
		})
	})

	// The store leaves alone a mode that the user has chosen.
	t.Run("pgx/ConformsWithTheSimpleProtocol", func(t *testing.T) {
		conform(t, client(pgxClient).open(t, server.URL+"&default_query_exec_mode=simple_protocol"))
	})
}

// documentedTable returns the statement that the package's comment tells an administrator to run.
func documentedTable(t *testing.T) string {
	source, err := os.ReadFile("../../../fleet/sqlstore/sqlstore.go")
	must(t, err)
	return strings.ReplaceAll(regexp.MustCompile(`(?s)CREATE TABLE.*?//\t\)`).FindString(string(source)), "//", "")
}

func TestStoreOutlivesItsServer(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	eachClient(t, func(t *testing.T, c client) {
		db := c.open(t, server.URL)
		store := sqlstore.New(db, newTable())
		share := func() *circuitbreaker.CircuitBreaker {
			f := fleet.New(store, fleet.Options{PollInterval: 50 * time.Millisecond, OnError: func(error) {}})
			t.Cleanup(func() { f.Close() })
			cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
			must(t, f.Share(t.Context(), cb))
			return cb
		}
		a, b := share(), share()
		put(t, store, "kept", 0)

		server.Kill()
		if _, err := store.List(t.Context()); err == nil {
			t.Error("List worked with no server")
		}
		a.ForceOpen()
		server.Restart()
		fleettest.Eventually(t, "the force to spread", func() bool { return b.State() == circuitbreaker.StateOpen })
		lists(t, store, "kept", "payments")

		server.Freeze()
		for range abandon.MaxCalls + 5 {
			if _, err := store.List(within(t, 5*time.Millisecond)); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("List on a frozen server: %v", err)
			}
		}
		if inUse := db.Stats().InUse; inUse > abandon.MaxCalls {
			t.Errorf("a frozen server ties up %d connections", inUse)
		}
		b.Reset()
		server.Thaw()
		fleettest.Eventually(t, "the reset to spread", func() bool { return a.State() == circuitbreaker.StateClosed })
		conform(t, db)
	})
}

// First writes that never expire meet in the index of expiries, as well as in the primary key.
func TestFirstWritesRaceWithoutError(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	eachClient(t, func(t *testing.T, c client) {
		db := c.open(t, server.URL)
		db.SetMaxIdleConns(4)
		store := sqlstore.New(db, newTable())
		for i := range 500 {
			var won atomic.Int32
			var writers sync.WaitGroup
			for w := range byte(4) {
				writers.Go(func() {
					if swapped, err := store.Swap(t.Context(), fmt.Sprint(i), fleet.Write{New: []byte{w}}); err != nil {
						t.Error(err)
					} else if swapped {
						won.Add(1)
					}
				})
			}
			if writers.Wait(); won.Load() != 1 {
				t.Fatalf("%d writers won", won.Load())
			}
		}
	})
}
