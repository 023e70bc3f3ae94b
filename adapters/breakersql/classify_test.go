package breakersql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakersql"
)

// The real drivers' errors are tried in internal/checks/postgres.
func TestClassify(t *testing.T) {
	odd := errors.New("cannot encode")
	for want, errs := range map[circuitbreaker.Outcome][]error{
		circuitbreaker.Success: {
			sql.ErrNoRows, uniqueViolation, sent("42601"), sent("40001"), sent("40P01"), sent("55P03"), sent("28P01"), sent(""),
			circuitbreaker.Mark(io.EOF, circuitbreaker.Success),
		},
		circuitbreaker.Failure: {
			driver.ErrBadConn, io.EOF, io.ErrUnexpectedEOF, context.DeadlineExceeded, net.ErrClosed,
			&net.OpError{Op: "dial", Err: odd}, &net.DNSError{}, (*net.OpError)(nil), errors.Join(uniqueViolation, io.EOF),
			sent("08006"), sent("08P01"), diskFull, sent("57014"), sent("57P01"), sent("57P03"), sent("58030"), sent("XX000"),
		},
		circuitbreaker.Ignored: {odd, sent("25006"), context.Canceled, sql.ErrTxDone, &circuitbreaker.RejectedError{}},
	} {
		for _, err := range errs {
			for _, err := range []error{err, fmt.Errorf("wrapped: %w", err)} {
				if got := breakersql.Classify(err); got != want {
					t.Errorf("Classify(%v) = %v, want %v", err, got, want)
				}
			}
		}
	}
	if got := breakersql.Classify(nil); got != circuitbreaker.Success {
		t.Errorf("Classify(nil) = %v", got)
	}
}
