// Package outagesim scores the decisions of several breakers and limiters on simulated traffic. It runs the real
// libraries in the virtual time of testing/synctest, which is why it is a test.
//
// The rows come in three families: "working" (an upstream that works for most callers), "outage" and "overload".
//
//	go test ./bench/outagesim -run 'TestReport|TestPlot' -v -timeout 0 -seeds 10 -plot ../../docs/images
//	go test ./bench/outagesim -run TestReport -v -seeds 1 -contenders ours -family overload -rows 'sheds|stall'
//	go test ./bench/outagesim -run TestReport -v -seeds 3 -contenders ours -rate-scale 0.3 -time-scale 2
//	go test ./bench/outagesim -run TestTrace -v -trace '^2 s outage, 200/s' -interval 250ms
//	go test ./bench/outagesim -run TestOverHTTP -v -http
package outagesim
