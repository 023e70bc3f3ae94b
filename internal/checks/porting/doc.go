// Package porting holds one small service twice, on sony/gobreaker and on this library, and tests that the two
// breakers agree.
package porting
