package main

import (
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
)

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day,
	"w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// durationTerm matches a number and its unit at the start of a text.
var durationTerm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(\pL*)\s*`)

// parseDuration is [time.ParseDuration] for what people type: days and weeks, units in words, spaces and capitals.
func parseDuration(typed string) (time.Duration, error) {
	wrong := func(why string) (time.Duration, error) {
		return 0, fmt.Errorf("%q %s: write a duration like 30s, 5m, 1h30m or 2d", typed, why)
	}
	rest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), "+")
	if rest == "0" {
		return 0, nil
	}
	if strings.HasPrefix(rest, "-") {
		return wrong("is negative")
	}
	var total float64
	for more := true; more; more = rest != "" {
		term := durationTerm.FindStringSubmatch(rest)
		switch {
		case term == nil:
			return wrong("is not a number and a unit")
		case term[2] == "":
			return wrong("has a missing unit")
		case units[term[2]] == 0:
			return wrong("has an unknown unit")
		}
		number, _ := strconv.ParseFloat(term[1], 64) // one that is too large is +Inf
		total, rest = total+number*float64(units[term[2]]), rest[len(term[0]):]
	}
	if total >= math.MaxInt64 {
		return wrong("is too long")
	}
	return time.Duration(math.Round(total)), nil
}

func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	token, err := ctx.Scan.PopValue("duration")
	if err != nil {
		return err
	}
	d, err := parseDuration(fmt.Sprint(token.Value))
	target.SetInt(int64(d))
	return err
}
