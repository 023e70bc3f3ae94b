package reading

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/circuitbreaker/circuitbreaker"
)

func TestEscape(t *testing.T) {
	for name, want := range map[string]string{
		"": "", `zoë/<script>"\xff`: `zoë/<script>"\xff`, "a\xffb": "a\ufffdffb", "\ufffd": "\ufffdef\ufffdbf\ufffdbd",
	} {
		if got := escape(name); got != want {
			t.Errorf("escape(%q) = %q, want %q", name, got, want)
		}
	}
}

func TestEscapedNamesAreValidAndDistinct(t *testing.T) {
	pieces := []string{"\xff", "\xef", "\xbf", "\xbd", "\ufffd", "f", "ff", "ef", "é", "\xc3"}
	random, origins := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for range 20_000 {
		name := ""
		for range random.IntN(5) {
			name += pieces[random.IntN(len(pieces))]
		}
		escaped := escape(name)
		if other, met := origins[escaped]; !utf8.ValidString(escaped) || met && other != name {
			t.Fatalf("%q became %q, which is invalid or stands for %q too", name, escaped, other)
		}
		origins[escaped] = name
	}
}

func TestReadSumsNamesakesAndCountsABreakerOnce(t *testing.T) {
	a, b := circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"}), circuitbreaker.MustNew(circuitbreaker.Settings{Name: "db"})
	for _, cb := range []*circuitbreaker.CircuitBreaker{a, b} {
		_, _ = cb.Execute(func() (any, error) { return nil, errors.New("down") })
	}
	b.Trip(time.Hour)
	got := Sources{slices.Values([]*circuitbreaker.CircuitBreaker{a, nil, b}), slices.Values([]*circuitbreaker.CircuitBreaker{a})}.Read()
	want := []Reading{{
		Name:    "db",
		InState: [3]uint64{circuitbreaker.StateClosed: 1, circuitbreaker.StateOpen: 1},
		Calls:   [3]uint64{circuitbreaker.Failure: 2},
		Trips:   1,
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}
