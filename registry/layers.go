package registry

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/circuitbreaker/circuitbreaker"
)

// layers are a registry's own copy of a Config.
type layers struct {
	defaults  Settings
	overrides map[string]override // by foldName
}

// apply returns s with the defaults, and then with the override for its name.
func (l layers) apply(s circuitbreaker.Settings) circuitbreaker.Settings {
	return l.overrides[foldName(s.Name)].Apply(l.defaults.Apply(s))
}

// unused returns the names of the overrides that are for none of the entries, sorted.
func (l layers) unused(entries []*entry) []string {
	left := maps.Clone(l.overrides)
	for _, e := range entries {
		delete(left, foldName(e.Name()))
	}
	var names []string
	for _, o := range left {
		names = append(names, o.name)
	}
	slices.Sort(names)
	return names
}

// validate names each fault in the given settings, and in those that a breaker would get if it were made later under
// one of the unused names or any other. A fault of the defaults is told once, and not for each breaker.
func (l layers) validate(settings []circuitbreaker.Settings, unused []string) error {
	var errs []error
	ofDefaults := map[string]bool{}
	for _, fault := range faults(l.defaults.Apply(circuitbreaker.Settings{})) {
		ofDefaults[fault.Error()] = true
		errs = append(errs, fmt.Errorf("registry: defaults: %w", fault))
	}
	check := func(s circuitbreaker.Settings) {
		for _, fault := range faults(s) {
			if !ofDefaults[fault.Error()] {
				errs = append(errs, fmt.Errorf("registry: %q: %w", s.Name, fault))
			}
		}
	}
	for _, s := range settings {
		check(s)
	}
	for _, name := range unused {
		check(l.apply(circuitbreaker.Settings{Name: name}))
	}
	return errors.Join(errs...)
}

// faults returns one error for each thing that is wrong with s.
func faults(s circuitbreaker.Settings) []error {
	_, err := circuitbreaker.New(s)
	if err == nil {
		return nil
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return joined.Unwrap()
	}
	return []error{err}
}
