// Package outagesim scores the decisions of several breakers in simulated outages. It runs the real libraries in
// the virtual time of testing/synctest, which is why it is a test:
//
//	go test ./bench/outagesim -run TestReport -v -seeds 100 -plot ../../docs/images/outage.png
package outagesim
