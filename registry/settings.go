package registry

import (
	"reflect"

	"github.com/circuitbreaker/circuitbreaker"
)

// Settings are the fields of [circuitbreaker.Settings] that can be written as text. A nil field leaves the setting
// as it is. A field that points to zero or false puts the setting back to the library's default.
type Settings struct {
	ConsecutiveFailures *int      `json:"consecutiveFailures,omitempty" yaml:"consecutiveFailures,omitempty" env:"CONSECUTIVE_FAILURES"`
	FailureRate         *float64  `json:"failureRate,omitempty" yaml:"failureRate,omitempty" env:"FAILURE_RATE"`
	MinCalls            *int      `json:"minCalls,omitempty" yaml:"minCalls,omitempty" env:"MIN_CALLS"`
	Window              *Duration `json:"window,omitempty" yaml:"window,omitempty" env:"WINDOW"`
	WindowCalls         *int      `json:"windowCalls,omitempty" yaml:"windowCalls,omitempty" env:"WINDOW_CALLS"`

	OpenTimeout    *Duration `json:"openTimeout,omitempty" yaml:"openTimeout,omitempty" env:"OPEN_TIMEOUT"`
	MaxOpenTimeout *Duration `json:"maxOpenTimeout,omitempty" yaml:"maxOpenTimeout,omitempty" env:"MAX_OPEN_TIMEOUT"`

	MaxProbes      *int      `json:"maxProbes,omitempty" yaml:"maxProbes,omitempty" env:"MAX_PROBES"`
	ProbeSuccesses *int      `json:"probeSuccesses,omitempty" yaml:"probeSuccesses,omitempty" env:"PROBE_SUCCESSES"`
	ProbeFailures  *int      `json:"probeFailures,omitempty" yaml:"probeFailures,omitempty" env:"PROBE_FAILURES"`
	ProbeLease     *Duration `json:"probeLease,omitempty" yaml:"probeLease,omitempty" env:"PROBE_LEASE"`
	RampUp         *Duration `json:"rampUp,omitempty" yaml:"rampUp,omitempty" env:"RAMP_UP"`

	SlowCall      *Duration `json:"slowCall,omitempty" yaml:"slowCall,omitempty" env:"SLOW_CALL"`
	CallTimeout   *Duration `json:"callTimeout,omitempty" yaml:"callTimeout,omitempty" env:"CALL_TIMEOUT"`
	MaxConcurrent *int      `json:"maxConcurrent,omitempty" yaml:"maxConcurrent,omitempty" env:"MAX_CONCURRENT"`
	DryRun        *bool     `json:"dryRun,omitempty" yaml:"dryRun,omitempty" env:"DRY_RUN"`
}

// Apply returns base with each field that s sets. It validates nothing: [circuitbreaker.New] does.
func (s Settings) Apply(base circuitbreaker.Settings) circuitbreaker.Settings {
	s.copyTo(&base, func(field, value reflect.Value) { field.Set(value.Convert(field.Type())) })
	return base
}

// over returns base with a copy of each field that s sets.
func (s Settings) over(base Settings) Settings {
	s.copyTo(&base, func(field, value reflect.Value) {
		field.Set(reflect.New(value.Type()))
		field.Elem().Set(value)
	})
	return base
}

// copyTo calls set with each value that s has, and the field of the same name in the struct that target points to.
func (s Settings) copyTo(target any, set func(field, value reflect.Value)) {
	from, to := reflect.ValueOf(s), reflect.ValueOf(target).Elem()
	for i := range from.NumField() {
		if pointer := from.Field(i); !pointer.IsNil() {
			set(to.FieldByName(from.Type().Field(i).Name), pointer.Elem())
		}
	}
}

// clone returns a copy that shares no pointer with s, since decoders write through the pointers that they find.
func (s Settings) clone() Settings { return s.over(Settings{}) }
