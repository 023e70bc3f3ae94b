package fleet

import (
	"context"
	"time"
)

// The limits that a [Store] can rely on.
const (
	// MaxNameSize is the longest name that is shared, in bytes.
	MaxNameSize = 4096
	// MaxRecordSize is the largest record, in bytes, in this format and any later one.
	MaxRecordSize = 4096
	// MaxLoad is the most names in one call of Load.
	MaxLoad = 500
)

// BulletinName is the name under which a fleet lists the breakers that have had the latest commands. No breaker can be
// shared by it. A [Store] keeps it like any other, but List may leave it out.
const BulletinName = "circuitbreaker:latest-commands"

// A Store keeps a few bytes under each name, and need know nothing of what they mean. A name is any bytes, but
// never empty. The methods are called concurrently, and return soon after their context ends. Package storetest
// checks an implementation.
//
// A store may lose data, go back to older data, and carry out a write late, twice, or after reporting an error.
// The fleet mends all of these.
type Store interface {
	// Load returns an entry for each of one or more names, in order, and the time on the store's clock. That is the
	// one clock on which processes agree.
	Load(ctx context.Context, names []string) (entries []Entry, now time.Time, err error)

	// Swap stores w.New if name holds w.Old, as one atomic step, and reports whether name then holds w.New. So a
	// write that is repeated reports true again. True with an error means that only the hint has failed.
	Swap(ctx context.Context, name string, w Write) (swapped bool, err error)

	// List returns the names that hold data, in any order. A new process finds forces soonest if those that are kept
	// for ever come last. If it can read only some names, it returns those with the error.
	List(ctx context.Context) ([]string, error)

	// Watch calls changed with the name of each write that asked for a hint, until ctx ends or the hints break off,
	// and then returns why. It calls changed("") once it is listening, and whenever it knows that it has missed
	// some. Hints only make sharing prompt: they may be lost or spurious, and a store that has none just waits for
	// ctx.
	Watch(ctx context.Context, changed func(name string)) error
}

// An Entry is what a [Store] holds under one name.
type Entry struct {
	// Data is empty if there is none. A store cuts it to MaxRecordSize+1 bytes, here and when Swap compares it, so
	// that stray data of any size is cheap to recognise and to replace.
	Data []byte
	// Err is set if this name could not be read although others may have been.
	Err error
}

// A Write is one compare-and-swap.
type Write struct {
	Old  []byte        // as loaded; empty if there must be none
	New  []byte        // never empty
	TTL  time.Duration // how long to keep New; 0 is for ever
	Hint bool          // tell those who Watch
}
