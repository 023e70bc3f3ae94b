package sqlstore

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/circuitbreaker/circuitbreaker/fleet"
)

// statements are the store's SQL for one table.
type statements struct {
	create, load, list, insert, update string
}

const (
	createSQL = `CREATE TABLE IF NOT EXISTS {table} (
		name_sha256 bytea PRIMARY KEY,
		name        bytea NOT NULL,
		data        bytea NOT NULL,
		expires_at  timestamptz NOT NULL,
		UNIQUE (expires_at, name_sha256)
	)`

	// heldSQL is what the row r holds, as the fleet sees it: cut short, and empty if it has expired or is missing.
	heldSQL = `CASE WHEN r.expires_at > now() THEN substring(r.data FOR {cut}) ELSE '' END`

	// $1 is the names' hashes, in hex and separated by commas, as drivers differ in how they pass an array.
	loadSQL = `SELECT ` + heldSQL + `, now()
		FROM unnest(string_to_array($1, ',')) WITH ORDINALITY AS wanted (hash, place)
		LEFT JOIN {table} r ON r.name_sha256 = decode(wanted.hash, 'hex')
		ORDER BY wanted.place`

	// $1 is the name to leave out.
	listSQL = `SELECT name FROM {table} WHERE expires_at > now() AND name <> $1 ORDER BY expires_at`

	// A write takes the name's hash in hex, the name, the old data, the new data, and microseconds to live or NULL. It
	// returns a row if the name then holds the new data.
	insertSQL = sweepSQL + `INSERT INTO {table} AS r (name_sha256, name, data, expires_at)
		VALUES (decode($1, 'hex'), $2, $4, ` + expirySQL + `)
		ON CONFLICT (name_sha256) DO UPDATE SET data = $4, expires_at = excluded.expires_at
		WHERE ` + heldSQL + ` IN ($3, $4)
		RETURNING name`
	updateSQL = sweepSQL + `UPDATE {table} r SET data = $4, expires_at = ` + expirySQL + `
		WHERE name_sha256 = decode($1, 'hex') AND name = $2 AND ` + heldSQL + ` IN ($3, $4)
		RETURNING name`

	expirySQL = `coalesce(now() + $5::bigint * interval '1 microsecond', 'infinity')`

	// A write adds one row at most, so deleting a few with each keeps up. The sweep skips rows that others have locked,
	// so writers cannot deadlock, and the written row, which one statement must not change twice.
	sweepSQL = `WITH swept AS (
		DELETE FROM {table} WHERE name_sha256 = ANY (ARRAY (
			SELECT name_sha256 FROM {table} WHERE expires_at <= now() AND name_sha256 <> decode($1, 'hex')
			ORDER BY expires_at LIMIT 100 FOR UPDATE SKIP LOCKED
		))
	) `
)

// PostgreSQL would silently cut a longer identifier, and so give two fleets one table.
var tableName = regexp.MustCompile(`^(\w{1,63}\.)?\w{1,63}$`)

func statementsFor(table string) (statements, error) {
	if !tableName.MatchString(table) {
		return statements{}, fmt.Errorf(
			`sqlstore: Table is %q; want "table" or "schema.table", each part of up to 63 letters, digits and underscores`, table)
	}
	// The quotes let a table be named like a keyword.
	quoted := `"` + strings.Replace(strings.ToLower(table), ".", `"."`, 1) + `"`
	fill := strings.NewReplacer("{table}", quoted, "{cut}", strconv.Itoa(fleet.MaxRecordSize+1)).Replace
	return statements{
		create: fill(createSQL), load: fill(loadSQL), list: fill(listSQL), insert: fill(insertSQL), update: fill(updateSQL),
	}, nil
}
