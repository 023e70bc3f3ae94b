package guard

import "errors"

// Final marks err as the upstream's own answer, such as "not found". For [Wrap], [WrapResult] and [Go] the call is
// then a success, and no fallback replaces the error. It does for one error what Classify does for a breaker, and
// works where there is no breaker too. The error keeps err's message and matches it. Final(nil) is nil.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return finalError{err}
}

type finalError struct{ error }

// errFinal matches every finalError. It spares a failing call the allocation of errors.As.
var errFinal = errors.New("final")

func (e finalError) Unwrap() error        { return e.error }
func (e finalError) Is(target error) bool { return target == errFinal }

// blame returns the error that a breaker should judge.
func blame(err error) error {
	if err == nil || errors.Is(err, errFinal) {
		return nil
	}
	return err
}
