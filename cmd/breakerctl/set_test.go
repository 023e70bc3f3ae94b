package main

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestABreakerObeys(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		cb := s.share("db")

		got := decode[object](s, 0, "trip", "db", "1h")
		if left := got["left_ms"].(float64); got["state"] != "open" || got["manual"] != true || left < 3.5e6 || left > 3.7e6 {
			t.Errorf("trip printed %v", got)
		}
		awaitRefusal(t, cb)
		if left := time.Until(cb.Snapshot().RetryAt); left < 55*time.Minute {
			t.Errorf("the breaker is open for %v", left)
		}

		s.expect(0, "forced-closed", "force-closed", "db")
		awaitRecovery(t, cb)
		if !cb.Snapshot().Forced {
			t.Error("the breaker is not forced")
		}
		s.expect(5, "must be reset first", "trip", "db", "1h")

		s.expect(0, "forced-open", "force-open", "db")
		awaitRefusal(t, cb)
		if snap := cb.Snapshot(); !snap.Forced || snap.Generation.Reason != circuitbreaker.ReasonRemote {
			t.Errorf("the breaker is %+v", snap)
		}

		s.expect(0, " closed", "reset", "db")
		awaitRecovery(t, cb)
		if cb.Snapshot().Forced {
			t.Error("the breaker is still forced")
		}
	})
}

func TestUnknownName(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		for _, args := range [][]string{
			{"show", "db"}, {"watch", "db"}, {"trip", "db", "1m"}, {"force-open", "db"}, {"force-closed", "db"},
			{"reset", "db"}, {"check", "db", "--tcp=DECOY"}, {"check", "db", "--tcp=DECOY", "--interval=1s"},
		} {
			s.expect(3, "db: the store has no breaker of that name (see list, or set it with --create)", args...)
		}
		if got := decode[[]object](s, 0, "list"); len(got) != 0 {
			t.Errorf("the store has %v", got)
		}

		s.run(0, "force-open", " db ", "--create")
		awaitRefusal(t, s.share("db"))
		s.expect(3, "did you mean db?", "show", "DB")
	})
}

// create stores closed breakers.
func (s site) create(names ...string) {
	s.t.Helper()
	for _, name := range names {
		_, err := fleet.NewAdmin(s.store).Create(s.t.Context(), name)
		must(s.t, err)
	}
}

// sets runs a command, and wants it to print these breakers and no others.
func (s site) sets(code int, want string, args ...string) {
	s.t.Helper()
	var got []string
	for _, o := range decode[[]object](s, code, args...) {
		got = append(got, fmt.Sprint(o["name"], ":", o["state"]))
	}
	if strings.Join(got, " ") != want {
		s.t.Errorf("%q printed %q, want %s", args, got, want)
	}
}

func TestNoTwinIsCreated(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	stored := []string{"Cache", "https://api.example", "pay/a", "pay/b", "pay/c", "pay/d", "hosts/eu.example"}
	s.create(stored...)
	for typed, want := range map[string]string{
		"pay":                  `did you mean pay/a or pay/b or pay/c or one of 1 more or the pattern 'pay/*'? If it is a new breaker, write it as '"pay"'`,
		"pay/":                 "the pattern 'pay/*'",
		"PAY":                  "pay/a",
		"Pay/new":              "pay/a",
		"cache":                "did you mean Cache?",
		"eu.example":           "did you mean hosts/eu.example?",
		"https://api.example/": "did you mean https://api.example?",
	} {
		s.expect(3, want, "force-open", typed, "--create")
	}
	s.expect(3, "did you mean Cache?", "check", "cache", "--create", "--tcp=DECOY")
	if got := decode[[]object](s, 0, "list"); len(got) != len(stored) {
		t.Errorf("the store has %v", got)
	}
	for _, typed := range []string{"pay/new", "payroll", "https://other.example", "Cache/replica", `"pay"`, "pay"} {
		s.expect(0, "forced-open", "force-open", typed, "--create")
	}
}

func TestSeveralNames(t *testing.T) {
	onEveryStore(t, func(_ *testing.T, s site) {
		s.create("db", "pay/eu", "pay/https://[::1]/?a", "pay/us", "payroll", "pay/*")
		s.expect(3, "typo: the store has no", "force-open", "db", "typo")
		s.expect(3, "a pattern matches only", "force-open", "db", "Pay/*", "--create")
		s.expect(0, " closed", "show", "db")

		s.sets(0, `"pay/*":open pay/eu:open pay/https://[::1]/?a:open pay/us:open`, "force-open", "pay/*")
		s.sets(0, "db:closed pay/eu:closed", "reset", "*/eu", "db", "pay/eu")
		s.sets(0, "pay/https://[::1]/?a:closed", "force-closed", "p*[::1]*?a")
		s.sets(0, `new:closed "pay/*":closed`, "reset", `"pay/*"`, "new", "--create")

		s.sets(5, "db:open payroll:open", "trip", "db", "pay/us", "payroll", "1h")
		s.expect(5, "1 of 2 breakers were not set", "trip", "db", "pay/us", "2h")
		s.expect(0, "forced-open", "show", "pay/us")
	})
}

func TestPatternsAgreeWithRegexp(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	text := func(alphabet string) (s string) {
		for range random.IntN(5) {
			s += string(alphabet[random.IntN(len(alphabet))])
		}
		return s
	}
	for range 5000 {
		pattern, stored := text("a/*")+"*"+text("a/*"), text("a/")+text("a/")
		want := regexp.MustCompile("^" + strings.ReplaceAll(pattern, "*", ".*") + "$").MatchString(stored)
		if got := (name{text: pattern}).matches(stored); got != want {
			t.Fatalf("%q matches %q: %v", pattern, stored, got)
		}
	}
}

func TestNote(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	s.run(0, "force-open", "db", "--create", "--note", " failover, back at 10:00 ")
	s.expect(0, "db  # failover, back at 10:00\n", "list")
	s.expect(0, "note          failover, back at 10:00\n", "show", "db")
	s.expect(0, `"note":"failover, back at 10:00"`, "show", "db", "--json")
	if got := decode[object](s, 0, "reset", "db"); got["note"] != nil {
		t.Errorf("reset printed %v", got)
	}
	s.run(0, "trip", "db", "1h", "--note", "two\nlines\x1b[2J")
	s.expect(0, `db  # "two\nlines\x1b[2J"`, "list")

	got := decode[object](s, 0, "trip", "db", "1m", "--note", "a shorter trip")
	if got["left_ms"].(float64) < 50*60e3 {
		t.Errorf("the period was shortened: %v", got)
	}
	s.expect(0, "db  # a shorter trip\n", "list")
}
