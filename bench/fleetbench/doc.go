// Package fleetbench measures shared breakers on a real Redis and PostgreSQL, and in a folder.
// docs/fleet-protocol.md has the results, and the command that gives them.
//
// A member of a fleet is a Fleet with a client of its own. All are in this process, so that one clock times them.
package fleetbench
