package postgres

import (
	"database/sql"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/fleettest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/pgtest"
)

func connect(t *testing.T, store fleet.Store, poll time.Duration) *fleet.Fleet {
	f := fleet.New(store, fleet.Options{PollInterval: poll, OnError: func(error) {}})
	t.Cleanup(func() { f.Close() })
	return f
}

// shareGroup returns once the group has taken up what is stored, which on a busy machine ShareGroup may not wait for.
func shareGroup(t *testing.T, f *fleet.Fleet) *circuitbreaker.Group {
	g, err := circuitbreaker.NewGroup(circuitbreaker.Settings{}, 0)
	must(t, err)
	must(t, f.ShareGroup(t.Context(), g))
	fleettest.Eventually(t, "the store", func() bool { return f.Sync(t.Context()) == nil })
	return g
}

func forceOpen(t *testing.T, store fleet.Store, name string) {
	t.Helper()
	admin := fleet.NewAdmin(store)
	_, err := admin.Create(t.Context(), name)
	must(t, err)
	_, err = admin.ForceOpen(t.Context(), name)
	must(t, err)
}

// releasedTable is layout 1, with a force as the release that brought it stored one.
const releasedTable = `
	CREATE TABLE %[1]s (
		name_sha256 bytea PRIMARY KEY, name bytea NOT NULL, data bytea NOT NULL, expires_at timestamptz NOT NULL,
		UNIQUE (expires_at, name_sha256)
	);
	INSERT INTO %[1]s VALUES (sha256('pay'), 'pay', '{"format":1,"decision":"force-open","version":1772366420000000,` +
	`"by":"web-1:412:K3JQ7ZP2","commanded":1772366420000000,"since":"2026-03-01T12:00:20Z","manual":true,"note":"why",` +
	`"bare":true,"updated":"2026-03-01T12:00:20Z","writer":"web-1:412:K3JQ7ZP2"}', 'infinity')`

func TestFleet(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	db := client(pgxClient).open(t, server.URL)

	t.Run("ReleasedTableServesAUserWhoMayNotAlterIt", func(t *testing.T) {
		table := newTable()
		exec(t, db, fmt.Sprintf(releasedTable, table.Table),
			fmt.Sprintf("CREATE USER %s PASSWORD '%[1]s'; GRANT SELECT, INSERT, UPDATE, DELETE ON %[1]s TO %[1]s", table.Table))
		store := sqlstore.New(client(pgxClient).open(t, as(t, table.Table, server.URL)), table)
		all, err := fleet.NewAdmin(store).List(t.Context())
		if err != nil || len(all) != 1 || all[0].Name != "pay" || !all[0].Forced || all[0].Note != "why" {
			t.Fatalf("List = %+v, %v", all, err)
		}
		a, b := shareGroup(t, connect(t, store, 20*time.Millisecond)), shareGroup(t, connect(t, store, 20*time.Millisecond))
		if !a.Get("pay").Snapshot().Forced {
			t.Error("the first call would pass")
		}
		a.Get("pay").Reset()
		fleettest.Eventually(t, "the reset to spread", func() bool { return !b.Get("pay").Snapshot().Forced })
	})

	t.Run("NewProcessFindsAForceAmongManyRows", func(t *testing.T) {
		table := newTable()
		store := sqlstore.New(db, table)
		forceOpen(t, store, "pay")
		exec(t, db, "INSERT INTO "+table.Table+` SELECT sha256(n::text::bytea), n::text::bytea,
			'{"format":1,"decision":"none"}', now() + interval '1 day' FROM generate_series(1, 21000) n`)
		if !shareGroup(t, connect(t, store, time.Hour)).Get("pay").Snapshot().Forced {
			t.Error("the first call would pass")
		}
	})

	t.Run("LockedRowHoldsUpNoOtherCommand", func(t *testing.T) {
		table := newTable()
		store := sqlstore.New(db, table)
		for i := range 4 {
			forceOpen(t, store, strconv.Itoa(i))
		}
		g := shareGroup(t, connect(t, store, time.Hour)) // so no command is tried twice
		tx, err := db.BeginTx(t.Context(), &sql.TxOptions{})
		must(t, err)
		defer tx.Rollback() //nolint:errcheck // it only holds the locks
		_, err = tx.Exec("SELECT FROM " + table.Table + " WHERE length(name) = 1 FOR UPDATE")
		must(t, err)
		for i := range 4 {
			g.Get(strconv.Itoa(i)).Reset()
		}
		g.Get("pay").ForceOpen()
		fleettest.Eventually(t, "the force", func() bool {
			status, _ := fleet.NewAdmin(store).Get(t.Context(), "pay")
			return status.Forced
		})
	})

	pooled := server.StartPooler()
	for name, db := range map[string]*sql.DB{
		"pgx": client(pgxClient).open(t, pooled),
		"pq":  client(pqClient).open(t, pooled+"&binary_parameters=yes"),
	} {
		t.Run("BehindPgbouncer/"+name, func(t *testing.T) {
			conform(t, db)
			table := newTable()
			forceOpen(t, sqlstore.New(db, table), "job")
			db.SetMaxIdleConns(0) // each run of a job has new connections
			for range 4 {
				f, job := connect(t, sqlstore.New(db, table), time.Hour), circuitbreaker.MustNew(circuitbreaker.Settings{Name: "job"})
				must(t, f.Share(t.Context(), job))
				must(t, f.Sync(t.Context()))
				if !job.Snapshot().Forced {
					t.Fatal("the job would run")
				}
			}
		})
	}
}
