package breakersql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

// compare times use on a bare stub and on a guarded one. The difference is what the breaker adds.
func compare(b *testing.B, use func(context.Context, *sql.DB) error) {
	run := func(name string, connector driver.Connector) {
		b.Run(name, func(b *testing.B) {
			db := sql.OpenDB(connector)
			defer db.Close()
			b.ReportAllocs()
			for b.Loop() {
				if err := use(context.Background(), db); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("bare", &stub{})
	run("guarded", breakersql.Connector(&stub{}, circuitbreaker.MustNew(circuitbreaker.Settings{})))
}

func BenchmarkExec(b *testing.B) {
	compare(b, func(ctx context.Context, db *sql.DB) error {
		_, err := db.ExecContext(ctx, "")
		return err
	})
}

func BenchmarkQueryRow(b *testing.B) {
	var n int
	compare(b, func(ctx context.Context, db *sql.DB) error { return db.QueryRowContext(ctx, "").Scan(&n) })
}
