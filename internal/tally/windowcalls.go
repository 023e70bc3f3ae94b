package tally

type callWindow struct {
	size     uint64
	origin   uint64   // results counted before the window began
	failures []uint64 // a ring of the positions of the failures in the window; it grows to size at most
	oldest   int
	held     int
}

// LastCalls returns an empty window over the last n results, for counters that now read total.
func LastCalls(n int, total Results) Window {
	return &callWindow{size: uint64(n), origin: total.Successes + total.Failures}
}

func (*callWindow) Due() bool { return false }

func (*callWindow) Advance(Results) {}

func (w *callWindow) Failed(total Results) Results {
	position := total.Successes + total.Failures - w.origin
	for w.held > 0 && position-w.failures[w.oldest] >= w.size {
		w.oldest = (w.oldest + 1) % len(w.failures)
		w.held--
	}
	if w.held == len(w.failures) {
		w.grow()
	}
	w.failures[(w.oldest+w.held)%len(w.failures)] = position
	w.held++
	return Results{min(position, w.size) - uint64(w.held), uint64(w.held)}
}

func (w *callWindow) grow() {
	larger := make([]uint64, min(uint64(2*w.held+8), w.size))
	n := copy(larger, w.failures[w.oldest:])
	copy(larger[n:], w.failures[:w.oldest])
	w.failures, w.oldest = larger, 0
}
