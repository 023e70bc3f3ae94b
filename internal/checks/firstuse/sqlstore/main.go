// Sqlstore prints the state of a breaker shared through the PostgreSQL at the URL that it is given.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/sqlstore"
)

func main() {
	db, err := sql.Open("pgx", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	f := fleet.New(sqlstore.New(db, sqlstore.Options{}), fleet.Options{})
	defer f.Close()
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "payments"})
	if err := f.Share(context.Background(), cb); err != nil {
		log.Fatal(err)
	}
	fmt.Println("payments is", cb.State())
}
