package registry

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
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
type Overrides map[string]Settings

// UnmarshalText reads the overrides from an environment variable, which holds them as JSON.
func (o *Overrides) UnmarshalText(text []byte) error { return o.UnmarshalJSON(text) }

// UnmarshalJSON adds to o field by field, so that the environment can change one setting of a file's override. An
// unknown key is always an error, because a decoder does not tell its Unmarshalers whether it is strict.
func (o *Overrides) UnmarshalJSON(data []byte) error {
	var byName map[string]json.RawMessage
	if err := json.Unmarshal(data, &byName); err != nil {
		return fmt.Errorf(`overrides must be a JSON object, such as {"db": {"callTimeout": "2s"}}: %w`, err)
	}
	merged := Overrides{}
	maps.Copy(merged, *o)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		s := merged[name].clone()
		decoder := json.NewDecoder(bytes.NewReader(byName[name]))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&s); err != nil {
			return fmt.Errorf("override %q: %w", name, err)
		}
		merged[name] = s
	}
	*o = merged
	return nil
}

// UnmarshalYAML decodes o as the map that it is. Without it, version 4 of go.yaml.in/yaml would insist on text.
func (o *Overrides) UnmarshalYAML(decode func(any) error) error {
	return decode((*map[string]Settings)(o))
}
