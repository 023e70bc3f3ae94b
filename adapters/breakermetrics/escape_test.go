package breakermetrics

import (
	"math/rand/v2"
	"testing"
	"unicode/utf8"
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
