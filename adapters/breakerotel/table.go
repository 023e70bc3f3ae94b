package breakerotel

import (
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"

	"github.com/circuitbreaker/circuitbreaker/adapters/breakermetrics"
)

// The SDK's cardinality limit applies to each instrument of each scope. By default it keeps 1,999 points and merges
// the rest, and a name has up to three points in one instrument. So the names are divided into shards, and each shard
// is a scope.
const (
	shardSize = 1999 / 3
	shards    = 64
	capacity  = shards * shardSize
)

// departureMemory is how long the shard of a name that has gone is remembered, at least, unless more than capacity
// names go in that time. It must exceed the time between a reader's collections.
const departureMemory = time.Hour

// A table holds the latest readings, by shard. A name keeps its shard for as long as it is in use.
//
// A name that goes and comes back counts from zero, and gets another shard, which makes it a new series. That matters
// when a provider has several readers: one with delta temporality may not have collected in between, and would
// subtract the old total from the new one.
type table struct {
	reader              *breakermetrics.Reader
	findFirst, warnFull sync.Once
	first               int // the shard that a collection asks for first

	mu     sync.Mutex
	latest [shards][]row // replaced by refresh, never modified
	names  map[string]*placement
	sizes  [shards]int
	round  uint64 // how many times refresh has run

	// For each name that has gone, the shard to try first if it comes back. To forget old names, departed becomes
	// departedEarlier from time to time.
	departed, departedEarlier map[string]int
	departedSince             time.Time
}

type placement struct {
	shard      int
	round      uint64 // the last refresh that found the name
	attributes *attributes
}

type row struct {
	*breakermetrics.Reading
	*attributes
}

func newTable(reader *breakermetrics.Reader) *table {
	return &table{reader: reader, names: map[string]*placement{}}
}

// rows returns the rows of a shard. Each collection asks for all shards in the same order, so the breakers are read
// once, for the shard that comes first.
func (t *table) rows(shard int) []row {
	t.findFirst.Do(func() { t.first = shard })
	if shard == t.first {
		names := t.refresh()
		if names > capacity {
			t.warnFull.Do(warnFull)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.latest[shard]
}

// warnFull goes to the error handler, as an error from a callback would stop the export of all the application's metrics.
func warnFull() {
	otel.Handle(fmt.Errorf("breakerotel: more than %d breaker names: the SDK merges the rest unless its cardinality limit is raised", capacity))
}

// refresh reads the breakers, and returns how many names there are.
func (t *table) refresh() int {
	t.mu.Lock() // before the Read, so that older readings never replace newer ones
	defer t.mu.Unlock()
	readings := t.reader.Read()

	t.round++
	placements := make([]*placement, len(readings))
	for i := range readings {
		if p := t.names[readings[i].Name]; p != nil {
			p.round = t.round
			placements[i] = p
		}
	}
	t.removeDeparted()

	for shard, size := range t.sizes {
		t.latest[shard] = make([]row, 0, size)
	}
	for i, p := range placements {
		if p == nil {
			p = t.place(readings[i].Name)
		}
		t.latest[p.shard] = append(t.latest[p.shard], row{&readings[i], p.attributes})
	}
	return len(readings)
}

func (t *table) removeDeparted() {
	if time.Since(t.departedSince) > departureMemory || len(t.departed) > capacity {
		t.departedEarlier = t.departed
		t.departed = map[string]int{}
		t.departedSince = time.Now()
	}
	for name, p := range t.names {
		if p.round != t.round {
			delete(t.names, name)
			t.sizes[p.shard]--
			t.departed[name] = (p.shard + 1) % shards
		}
	}
}

// place puts a name in the first shard that has room. If none has, it overfills the last one that it tries.
func (t *table) place(name string) *placement {
	shard, ok := t.departed[name]
	if !ok {
		shard = t.departedEarlier[name]
	}
	for tried := 1; tried < shards && t.sizes[shard] >= shardSize; tried++ {
		shard = (shard + 1) % shards
	}
	t.sizes[shard]++
	t.names[name] = &placement{shard, t.round, newAttributes(name)}
	return t.names[name]
}
