package sqlstore_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
)

func Example() {
	ctx := context.Background()

	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // import _ "github.com/jackc/pgx/v5/stdlib"
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	f := fleet.New(sqlstore.New(db, sqlstore.Options{}), fleet.Options{})
	defer f.Close()

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
	if err := f.Share(ctx, cb); err != nil {
		log.Fatal(err) // misuse, such as a breaker with no name; never a fault of the database
	}
}
