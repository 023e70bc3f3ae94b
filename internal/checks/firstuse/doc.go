// Package firstuse holds a new user's first program for each nested module. The script .ci/install-check copies
// each to an empty folder, gets its module as the README says, and runs it.
package firstuse
