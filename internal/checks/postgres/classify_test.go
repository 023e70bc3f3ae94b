package postgres

import (
	"fmt"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

// Classify knows these errors by their fields and texts, which a new release of a driver could change.
func TestClassifyKnowsTheDriversErrors(t *testing.T) {
	sent := func(number uint16, state string) error {
		return &mysql.MySQLError{Number: number, SQLState: [5]byte([]byte(state))}
	}
	for want, errs := range map[circuitbreaker.Outcome][]error{
		circuitbreaker.Success: {
			sent(1062, "23000"), sent(1064, "42000"), sent(1213, "40001"), sent(1205, "HY000"), sent(1045, "28000"),
			sent(1153, "08S01"), // a packet that is too large
		},
		circuitbreaker.Failure: {
			mysql.ErrInvalidConn, mysql.ErrMalformPkt, mysql.ErrPktSync, &mysql.MySQLError{Number: 1040},
			sent(1053, "08S01"), sent(1114, "HY000"), sent(3024, "HY000"), sent(1043, "08S01"),
			pgconn.ErrConnClosed, &pgconn.PgError{Code: "08P01", Severity: "FATAL"},
		},
		circuitbreaker.Ignored: {mysql.ErrPktTooLarge, mysql.ErrBusyBuffer, sent(1290, "HY000"), sent(1836, "HY000"), sent(1036, "HY000")},
	} {
		for _, err := range errs {
			if got := breakersql.Classify(fmt.Errorf("wrapped: %w", err)); got != want {
				t.Errorf("Classify(%v) = %v, want %v", err, got, want)
			}
		}
	}
}
