// Package porting checks the porting guide. It holds one small service twice, on sony/gobreaker and on this library,
// and tests that the guide's settings make a breaker decide as gobreaker and failsafe-go do.
package porting
