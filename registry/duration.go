package registry

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// A Duration is a [time.Duration] that is written with its unit, such as "250ms", "1m30s", "5 min" or "1.5d". A
// bare number other than 0 is an error, because 2000 could mean milliseconds as well as nanoseconds.
type Duration time.Duration

// String returns d as [time.Duration.String] does.
func (d Duration) String() string { return time.Duration(d).String() }

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what [time.ParseDuration] reads, and also days of 24 hours, weeks, units in words, capitals, and
// spaces around the units.
func (d *Duration) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	number, err := strconv.ParseFloat(typed, 64)
	if err == nil && number != 0 {
		return fmt.Errorf("%s is a bare number: a duration needs a unit, as in 2s or 250ms", typed)
	}
	if err == nil {
		*d = 0
		return nil
	}
	unsigned, negative := strings.CutPrefix(strings.TrimPrefix(typed, "+"), "-")
	sum, err := sumTerms(strings.ToLower(unsigned))
	if err != nil {
		return fmt.Errorf("%q is not a duration (%w): write one such as 2s, 5min, 1h30m or 2d", typed, err)
	}
	if negative {
		sum = -sum
	}
	*d = Duration(sum)
	return nil
}

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// firstTerm matches a number and its unit at the start of a text.
var firstTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(\pL*)\s*`)

// sumTerms adds up one or more terms, such as those of "1h 30m".
func sumTerms(text string) (time.Duration, error) {
	var sum time.Duration
	for {
		term := firstTerm.FindStringSubmatch(text)
		switch {
		case term == nil:
			return 0, errors.New("each part must be a number and a unit")
		case term[2] == "":
			return 0, errors.New("a number has no unit")
		case units[term[2]] == 0:
			return 0, errors.New("it has an unknown unit")
		}
		number, _ := strconv.ParseFloat(term[1], 64) // one that is too large is +Inf
		nanoseconds := math.Round(number * float64(units[term[2]]))
		if nanoseconds >= math.MaxInt64 || time.Duration(nanoseconds) > math.MaxInt64-sum {
			return 0, errors.New("it is too long")
		}
		sum += time.Duration(nanoseconds)
		text = text[len(term[0]):]
		if text == "" {
			return sum, nil
		}
	}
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
		// This is the one type of error to which encoding/json adds the key, before Go 1.27.
		return &json.UnmarshalTypeError{Value: fmt.Sprintf("value (%v)", err), Type: reflect.TypeFor[Duration]()}
	}
	return nil
}
