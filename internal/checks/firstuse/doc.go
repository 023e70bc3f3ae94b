// Package firstuse holds a new user's first program for each nested module, and for the root module's packages that
// need setting up. The script .ci/install-check copies each to an empty folder, gets its module as the README says,
// and runs it.
package firstuse
