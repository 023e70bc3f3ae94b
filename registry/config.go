package registry

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A Config holds the settings that come from outside the program. Decode into it with encoding/json,
// go.yaml.in/yaml or github.com/caarlos0/env, alone or as a field of a larger struct, and give it to
// [Registry.Configure].
type Config struct {
	// Defaults apply to every breaker and group, and replace what was set in code.
	Defaults Settings `json:"defaults,omitzero" yaml:"defaults,omitempty" envPrefix:"BREAKER_"`
	// Overrides replace the defaults, field by field.
	Overrides Overrides `json:"overrides,omitempty" yaml:"overrides,omitempty" env:"BREAKER_OVERRIDES"`
}

// Overrides are settings by the name of a breaker or a group. Letter case, surrounding spaces and a trailing slash
// do not matter in a name.
//
// Decoding adds to them field by field, so that the environment can change one setting of a file's override.
type Overrides map[string]Settings

// UnmarshalText reads the overrides from an environment variable, which holds them as JSON.
func (o *Overrides) UnmarshalText(text []byte) error { return o.UnmarshalJSON(text) }

// UnmarshalJSON always refuses an unknown key, because a decoder does not tell its Unmarshalers whether it is strict.
func (o *Overrides) UnmarshalJSON(data []byte) error {
	var byName map[string]json.RawMessage
	if err := json.Unmarshal(data, &byName); err != nil {
		return fmt.Errorf(`overrides must be a JSON object, such as {"db": {"callTimeout": "2s"}}: %w`, err)
	}
	decoded := Overrides{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		var s Settings
		decoder := json.NewDecoder(bytes.NewReader(byName[name]))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&s); err != nil {
			return fmt.Errorf("override %q: %w", name, err)
		}
		decoded[name] = s
	}
	return o.add(decoded)
}

// UnmarshalYAML decodes o as the map that it is. Without it, version 4 of go.yaml.in/yaml would insist on text.
func (o *Overrides) UnmarshalYAML(decode func(any) error) error {
	var decoded map[string]Settings
	if err := decode(&decoded); err != nil {
		return err
	}
	return o.add(decoded)
}

// add lays later over o, in a new map. A name that o has keeps its spelling.
func (o *Overrides) add(later Overrides) error {
	added, err := later.byFoldedName()
	if err != nil {
		return err
	}
	merged := Overrides{}
	for name, s := range *o {
		merged[name] = added[foldName(name)].over(s)
		delete(added, foldName(name))
	}
	for _, a := range added {
		merged[a.name] = a.Settings
	}
	*o = merged
	return nil
}

type override struct {
	name string // as it was written
	Settings
}

// byFoldedName returns a copy of o. The error names the overrides that are for the same name.
func (o Overrides) byFoldedName() (map[string]override, error) {
	folded := map[string]override{}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if twin, ok := folded[foldName(name)]; ok {
			errs = append(errs, fmt.Errorf("registry: the overrides %q and %q are for the same name: keep one", twin.name, name))
		}
		folded[foldName(name)] = override{name, o[name].clone()}
	}
	return folded, errors.Join(errs...)
}

func foldName(name string) string {
	return strings.ToLower(strings.TrimRight(strings.TrimSpace(name), "/"))
}
