// Package guardbench times the decorator, the fallbacks and futures.
package guardbench
