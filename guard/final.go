package guard

import "github.com/circuitbreaker/circuitbreaker"

// Final marks err as the upstream's own answer, such as "not found". The call is then a success for any breaker that
// it passes through, and no fallback replaces the error. It does for one error what Classify does for a breaker, and
// works where there is no breaker too. The error keeps err's message and matches it. Final(nil) is nil.
func Final(err error) error { return circuitbreaker.Mark(err, circuitbreaker.Success) }
