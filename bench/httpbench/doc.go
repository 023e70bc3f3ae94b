// Package httpbench times breakerhttp: the transport and the middleware beside failsafehttp, and the status handler.
package httpbench
