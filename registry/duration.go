package registry

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Duration is a [time.Duration] that is written with its unit, such as "2s", "250ms" or "1m30s". A bare number
// other than 0 is an error, because 2000 could mean milliseconds as well as nanoseconds.
type Duration time.Duration

// String returns d as [time.Duration.String] does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

var spacedUnit = regexp.MustCompile(`\s*(\pL+)\s*`)

// UnmarshalText reads what [time.ParseDuration] reads, in any letter case and with spaces around the units.
func (d *Duration) UnmarshalText(text []byte) error {
	s := strings.TrimSpace(string(text))
	if parsed, err := time.ParseDuration(spacedUnit.ReplaceAllString(strings.ToLower(s), "$1")); err == nil {
		*d = Duration(parsed)
		return nil
	}
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		return fmt.Errorf("%s is a bare number: a duration needs a unit, as in 2s or 250ms", s)
	}
	return fmt.Errorf("%q is not a duration: write one such as 2s, 250ms or 1m30s, in ns, us, ms, s, m or h", s)
}

// UnmarshalJSON is [Duration.UnmarshalText] for a JSON string or number.
func (d *Duration) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	if err := d.UnmarshalText([]byte(text)); err != nil {
		// This is the one type of error to which encoding/json adds the key.
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("value (%v)", err), Type: reflect.TypeFor[Duration]()}
	}
	return nil
}
