// Package corebench times the root package beside sony/gobreaker, failsafe-go and eapache/go-resiliency.
package corebench
