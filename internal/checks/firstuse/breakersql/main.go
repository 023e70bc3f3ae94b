// Breakersql looks for a missing row a hundred times in the PostgreSQL at the URL that it is given, and prints the state.
package main

import (
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

func main() {
	config, err := pgx.ParseConfig(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "database"})
	db := sql.OpenDB(breakersql.Connector(stdlib.GetConnector(*config), cb))
	for range 100 {
		if err := db.QueryRow("SELECT 1 WHERE false").Scan(new(int)); !errors.Is(err, sql.ErrNoRows) {
			log.Fatal("not a miss: ", err)
		}
	}
	fmt.Println("database is", cb.State(), "after", cb.Counts().Successes, "misses")
}
