// Package recipes tests the code of docs/calls.md through outages.
package recipes
