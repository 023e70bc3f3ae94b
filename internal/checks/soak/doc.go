// Package soak runs every feature at once, for as long as it is told to. It is too long for CI:
//
//	go test -race ./internal/checks/soak -v -timeout 15m -soak 10m
package soak
