// Package soak runs every feature at once, for as long as it is told to, which must be a minute or more. Meanwhile it
// kills and freezes real servers, overloads an upstream and reloads settings. It is too long for CI:
//
//	go test -race ./internal/checks/soak -v -timeout 15m -soak 10m
package soak
