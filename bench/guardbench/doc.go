// Package guardbench times packages guard and registry.
package guardbench
