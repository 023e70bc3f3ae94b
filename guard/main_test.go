package guard_test

import (
	"errors"
	"testing"

	"go.uber.org/goleak"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type settings = circuitbreaker.Settings

var (
	errDown     = errors.New("down")
	errNotFound = errors.New("not found")
	errInvalid  = errors.New("invalid")
)

func classify(err error) circuitbreaker.Outcome {
	return map[error]circuitbreaker.Outcome{errNotFound: circuitbreaker.Success, errInvalid: circuitbreaker.Ignored}[err]
}

func wantTotals(t *testing.T, cb *circuitbreaker.CircuitBreaker, want circuitbreaker.Counts) {
	t.Helper()
	if got := cb.Snapshot().Totals; got != want {
		t.Errorf("totals are %+v, want %+v", got, want)
	}
}

func wantState(t *testing.T, cb *circuitbreaker.CircuitBreaker, want circuitbreaker.State) {
	t.Helper()
	if got := cb.State(); got != want {
		t.Errorf("the breaker is %v, want %v", got, want)
	}
}
