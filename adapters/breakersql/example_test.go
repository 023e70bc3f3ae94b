package breakersql_test

import (
	"database/sql"
	"errors"
	"fmt"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

func ExampleConnector() {
	connector := &stub{} // in place of stdlib.GetConnector, pq.NewConnector or mysql.NewConnector

	cb := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "orders-db"})
	db := sql.OpenDB(breakersql.Connector(connector, cb))
	defer db.Close()

	for _, fromServer := range []error{uniqueViolation, diskFull} {
		connector.fail("exec", fromServer)
		var err error
		for range 10 {
			_, err = db.Exec("INSERT INTO orders (id) VALUES (1)")
		}
		fmt.Println(fromServer, "ten times; refused:", errors.Is(err, circuitbreaker.ErrRejected))
	}
	// Output:
	// SQLSTATE 23505 ten times; refused: false
	// SQLSTATE 53100 ten times; refused: true
}
