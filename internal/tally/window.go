package tally

// Results is a number of successes and failures.
type Results struct{ Successes, Failures uint64 }

// A Window finds the recent part of a tally's results. It counts nothing itself: it remembers what the counters read
// at earlier moments and subtracts, so a success costs it no write.
//
// It is given the counters' totals. Due may be called at any time; the caller serialises the rest.
type Window interface {
	// Due reports whether Advance must be called before the next result is counted.
	Due() bool
	// Advance moves the window to the present. total leaves out the result about to be counted.
	Advance(total Results)
	// Failed notes a failure, which total includes, and returns what the window now holds.
	Failed(total Results) Results
}
