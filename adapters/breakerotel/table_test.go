package breakerotel

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/readingtest"
)

func tableOf(t *testing.T, group *circuitbreaker.Group) *table {
	reader, err := breakermetrics.NewReader(group.All())
	if err != nil {
		t.Fatal(err)
	}
	return newTable(reader)
}

// countRows asks for the last shard first, as OpenTelemetry's global provider may.
func countRows(table *table) (n int) {
	for shard := shards - 1; shard >= 0; shard-- {
		n += len(table.rows(shard))
	}
	return n
}

func TestShardsInAnyOrderAreUpToDate(t *testing.T) {
	group := readingtest.Group(t, 0)
	table := tableOf(t, group)
	for i := range shardSize + 2 {
		group.Get(strconv.Itoa(i))
		if i >= shardSize && countRows(table) != i+1 {
			t.Errorf("some of %d names have no row", i+1)
		}
	}
}

func TestTooManyNamesAreKeptAndReportedOnce(t *testing.T) {
	var reports []string
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { reports = append(reports, err.Error()) }))
	group := readingtest.Group(t, 2*capacity)
	table := tableOf(t, group)
	for i := range capacity + 2 {
		group.Get(strconv.Itoa(i))
		if i < capacity-1 {
			continue
		}
		if rows := countRows(table); rows != i+1 || len(reports) != min(i+1-capacity, 1) {
			t.Fatalf("%d names have %d rows, and the reports %q", i+1, rows, reports)
		}
	}
	if !strings.Contains(reports[0], "more than 42624 breaker names") {
		t.Errorf("reported %q", reports[0])
	}
}

func TestDepartedNamesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		group := readingtest.Group(t, 1)
		table := tableOf(t, group)
		for i := range 600 {
			group.Get(strconv.Itoa(i))
			countRows(table)
			time.Sleep(time.Minute)
		}
		if n := len(table.departed) + len(table.departedEarlier); n < 60 || n > 2*61 || table.sizes[0] != 1 {
			t.Errorf("%d names are remembered and %d placed, with one gone each minute", n, table.sizes[0])
		}
	})
}
