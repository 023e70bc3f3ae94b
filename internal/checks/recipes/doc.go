// Package recipes tests the code of docs/workers.md through outages.
package recipes
