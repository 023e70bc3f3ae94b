// Package fleetsim compares processes that share a breaker with the same processes unshared, in simulated faults. It
// runs the real code in the virtual time of testing/synctest, which is why it is a test:
//
//	go test ./bench/fleetsim -v -seeds 10
package fleetsim
