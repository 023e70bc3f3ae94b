package health

import (
	"testing"
	"time"
)

func TestRelaxedTargetComesBackDown(t *testing.T) {
	const target, deadline = 100 * time.Millisecond, time.Second
	l := newLimit(0, 1)
	l.timedOut = true
	rounds := func(n int, took time.Duration) float64 {
		for range n {
			var r round
			for range roundCalls {
				r.add(Call{Ended: took})
			}
			l.adjust(&r, target, deadline)
		}
		return l.relaxed
	}
	if slow, quick := rounds(10, 5*target), rounds(10, target/10); slow < 5 || quick != 1 {
		t.Errorf("the target was relaxed %v times while calls were slow, and %v times after", slow, quick)
	}
}
