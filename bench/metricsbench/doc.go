// Package metricsbench times the collection of many breakers, and a call made meanwhile.
package metricsbench
