// Package outagesim scores breakers and limiters on hand-written rows, mostly of kinds that package worlds does not draw.
// It runs the real libraries in the virtual time of testing/synctest, which is why it is a test.
//
// The rows come in three families: "working" (an upstream that works for most callers), "outage" and "overload".
// ../README.md gives the method and the commands.
package outagesim
