// Package rolling tests a rolling deploy: programs built from the first release share a folder and a Redis with
// today's code. It takes that release's source from git.
package rolling
