// Package coretest tests the root package as its users see it: calls, settings, groups, subscribers, outages, the
// default rule, and agreement with a model of the manual.
package coretest
