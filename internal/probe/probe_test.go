package probe

import (
	"testing"
	"time"
)

// Between the deciding vote and the swap of states, other calls still reach the trial.
func TestDecidedTrialIsClosed(t *testing.T) {
	var p Set
	first, second := p.Lease(2, time.Hour), p.Lease(2, time.Hour)
	if !p.Against(first, 1) {
		t.Fatal("the vote did not decide")
	}
	if p.Lease(2, time.Hour) != nil {
		t.Error("another probe was admitted")
	}
	if p.For(second, 1) {
		t.Error("the trial was decided twice")
	}
}
