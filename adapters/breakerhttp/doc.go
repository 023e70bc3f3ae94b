// Package breakerhttp puts circuit breakers into net/http.
//
// [Transport] guards a client, with one breaker for each upstream. [Middleware] guards a handler.
// [ProxyErrorHandler] makes a reverse proxy answer a refusal with 503. [StatusHandler] shows breakers as JSON and
// as a page.
package breakerhttp
