// Package worlds judges breakers in generated worlds. A seed draws one world: its traffic, its upstream and an
// incident. The world is played in virtual time, and its family decides what counts as a loss.
//
// Everything is in test files, because testing/synctest needs a test. ../README.md gives the method and the commands.
package worlds
