// Package coretest holds the tests of the root package that are not about one state or the context itself: calls,
// settings, groups, subscribers, and agreement with a model of the manual.
package coretest
