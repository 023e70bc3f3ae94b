package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

func TestDurationsAsTyped(t *testing.T) {
	t.Parallel()
	for typed, want := range map[string]time.Duration{
		"5min": 5 * time.Minute, "1d": day, " 2 Hours ": 2 * time.Hour, "1h 30m": 90 * time.Minute, "1.5D": 36 * time.Hour,
		"1w": 7 * day, ".5s": time.Second / 2, "+1m": time.Minute, "0": 0,
	} {
		if got, err := parseDuration(typed); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", typed, got, err, want)
		}
	}
	for typed, want := range map[string]string{
		"": "not a number", "30": "missing unit", "1h30": "missing unit", "1,5h": "missing unit", "1mo": "unknown unit",
		"soon": "not a number", "-1h": "negative", "20000w": "too long",
	} {
		if _, err := parseDuration(typed); !strings.Contains(fmt.Sprint(err), want) || !strings.Contains(fmt.Sprint(err), "like 30s") {
			t.Errorf("%q: %v; want %q and an example", typed, err, want)
		}
	}

	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		want := time.Duration(random.Int64N(1 << random.IntN(50)))
		if got, err := parseDuration(want.String()); got != want || err != nil {
			t.Fatalf("%v is read as %v, %v", want, got, err)
		}
	}

	s := folderSite(t)
	s.expect(0, "24h0m0s", "trip", "db", "1d", "--create", "--store-timeout=5min")
}
