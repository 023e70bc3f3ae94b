// Package httpretry tests the manual's recipe for hashicorp/go-retryablehttp over a breakerhttp.Transport.
package httpretry
