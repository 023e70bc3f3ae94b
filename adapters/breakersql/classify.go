package breakersql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"

	"github.com/circuitbreaker/circuitbreaker"
)

// Classify says how an error of a PostgreSQL or MySQL driver counts. [Connector] applies it by itself. Use it as
// Settings.Classify for calls that do not go through database/sql, such as those of pgx's own pool.
//
//   - Failure: a lost connection, a failed dial, a timeout, or an error by which the server says that it is unwell.
//     Those are the SQLSTATE classes 08, 53, 57, 58, F0 and XX, and MySQL's numbers of like meaning.
//   - Success: nil, [sql.ErrNoRows], and any other error from the server, such as a broken constraint, bad syntax or
//     a serialization failure.
//   - Ignored: a write that a read-only server refuses, and any error that arose in this process, such as an argument
//     that cannot be encoded or a COPY that the client gave up.
//
// An error that says how it counts, as a refusal does, is taken at its word.
func Classify(err error) circuitbreaker.Outcome {
	if outcome, says := circuitbreaker.OutcomeOf(err); says {
		return outcome
	}
	return kindOf(err).outcome()
}

// A kind is what an error says about the server. They are in order of gravity.
type kind int

const (
	unknown kind = iota
	noSign       // of health or of illness
	answer
	connectionLost
	unwell
)

func (k kind) outcome() circuitbreaker.Outcome {
	return [...]circuitbreaker.Outcome{
		unknown: circuitbreaker.Ignored, noSign: circuitbreaker.Ignored, answer: circuitbreaker.Success,
		connectionLost: circuitbreaker.Failure, unwell: circuitbreaker.Failure,
	}[k]
}

// kindOf returns the kind of the outermost error in err's chain that has one. Of joined errors the gravest decides.
func kindOf(err error) (k kind) {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
		return unwell // its methods would panic, and a breaker takes it for a failure
	}
	if k = ownKind(err); k != unknown {
		return k
	}
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk down the chain
	case interface{ Unwrap() error }:
		k = kindOf(wrapper.Unwrap())
	case interface{ Unwrap() []error }:
		for _, branch := range wrapper.Unwrap() {
			k = max(k, kindOf(branch))
		}
	}
	if k == unknown && err != nil && hasLostText(err.Error()) && !errors.Is(err, context.Canceled) {
		return connectionLost
	}
	return k
}

// ownKind looks at err alone, and not at what it wraps.
//
//nolint:errorlint // kindOf walks the chain
func ownKind(err error) kind {
	switch err {
	case nil:
		return unknown
	case sql.ErrNoRows:
		return answer
	case driver.ErrBadConn, io.EOF, io.ErrUnexpectedEOF:
		return connectionLost
	}
	if sent, ok := err.(interface{ SQLState() string }); ok {
		return postgresKind(sent.SQLState(), err)
	}
	if number := field(err, "Number"); number.CanUint() && field(err, "SQLState").IsValid() {
		return mysqlKind(number.Uint())
	}
	if network, ok := err.(net.Error); ok { // which a context's DeadlineExceeded is too
		if network.Timeout() {
			return unwell
		}
		return connectionLost
	}
	return unknown
}

// field reads what a driver's error has no method for, as this package imports no driver. It may return the zero Value.
func field(err error, name string) reflect.Value {
	if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct {
		if f, ok := v.Type().FieldByName(name); ok && len(f.Index) == 1 { // an embedded pointer might be nil
			return v.Field(f.Index[0])
		}
	}
	return reflect.Value{}
}

// postgresKind goes by errcodes.txt of PostgreSQL 15. It never reads a message, since the server translates those.
func postgresKind(code string, err error) kind {
	switch {
	case code == "25006":
		return noSign // a write to a server that is read-only
	case code == "57014" && field(err, "Routine").String() == "CopyGetData":
		return noSign // the client gave up a COPY
	case code == "08P01" && field(err, "Severity").String() == "ERROR":
		return answer // a malformed request, such as one with a NUL in it; PgBouncer's troubles have this code, as FATAL
	case code == "57P01", code == "57P02", code == "57P05":
		return connectionLost // the server has shut down, crashed, or ended an idle session
	}
	switch code[:min(len(code), 2)] {
	case "08": // connection exception
		return connectionLost
	case "53", // insufficient resources
		"57", // operator intervention, and statement_timeout
		"58", // system error
		"F0", // configuration file error
		"XX": // internal error
		return unwell
	}
	return answer
}

// mysqlKind goes by the error's number, because most of MySQL's errors share the SQLSTATE HY000. By the lists of
// MySQL 9.6 and MariaDB 10.11, each number here means the same in both, or is unused in one. 4031, for one, does not.
func mysqlKind(number uint64) kind {
	switch number {
	case 1036, 1290, 1792, 1836: // a write, where the table, the server or the transaction is read-only
		return noSign
	case 1053, // the server is shutting down
		1042, 1043, // it cannot resolve this host, or the handshake failed
		1152, 1154, 1156, 1157, 1158, // an aborted connection, or a fault in reading from it
		1159, 1160, 1161, 1184, // a timeout on it, or a fault in writing
		1927,                   // it was killed
		2002, 2003, 2006, 2013: // the client library in a proxy cannot reach the server, or has lost it
		return connectionLost
	case 1021, 1114, // the disk or a table is full
		1030, 1180, // an error of the storage engine, or during COMMIT
		1037, 1041, 1135, // out of memory or threads
		1040, 1129, 1203, 1226, // too many connections, or this host or user is over a limit
		1047,             // a Galera node is not ready
		1317, 1969, 3024: // the statement was interrupted or ran out of time
		return unwell
	}
	return answer
}

// lostTexts begin the messages of errors that only their drivers' own packages can recognise otherwise.
var lostTexts = []string{
	"invalid connection",     // go-sql-driver/mysql's ErrInvalidConn
	"malformed packet",       // its ErrMalformPkt
	"commands out of sync",   // its ErrPktSync
	"conn closed",            // pgx's ErrConnClosed
	"failed to connect to `", // pgx's ConnectError
}

func hasLostText(message string) bool {
	return slices.ContainsFunc(lostTexts, func(text string) bool { return strings.HasPrefix(message, text) })
}
