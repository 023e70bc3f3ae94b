package storetest_test

import (
	"testing"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/storetest"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/memstore"
)

func newStore(*testing.T) fleet.Store { return new(memstore.Store) }

func TestStore(t *testing.T) {
	storetest.Run(t, storetest.Config{New: newStore})
}
