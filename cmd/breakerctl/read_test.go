package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/fleet"
)

func TestListAndShow(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		s.share("cache")
		db := s.share("db")
		must(t, db.Configure(circuitbreaker.Settings{Name: "db", ConsecutiveFailures: 1, OpenTimeout: time.Hour}))
		_ = db.Run(t.Context(), func(context.Context) error { return errors.New("down") })
		eventually(t, "the trip is shown", func() bool { return decode[object](s, 0, "show", "db")["state"] == "open" })

		want := regexp.MustCompile(`^STATE +LEFT +FAILURES +SINCE +NAME\nclosed +- +0 +- +cache\nopen +(1h0m0s|5\dm\d+s) +\d +\S+Z +db\n$`)
		if out, _ := s.run(0, "list"); !want.MatchString(out) {
			t.Errorf("list printed:\n%s", out)
		}
		s.expect(0, `[{"name":"cache","state":"closed","forced":false,"manual":false,"left_ms":0,"failures":0},{"name":"db"`, "list", "--json")
		s.expect(0, "retry at", "show", "db")
		got := decode[object](s, 0, "show", "db")
		if got["manual"] != false || got["by"] == nil || got["since"] == nil || got["retry_at"] == nil {
			t.Errorf("show printed %v", got)
		}
	})
}

func TestDamagedRecord(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		s.run(0, "reset", "sound", "--create")
		_, err := s.store.Swap(t.Context(), "broken", fleet.Write{New: []byte("\x1b[2J")})
		must(t, err)

		got := decode[[]object](s, 4, "list")
		if len(got) != 2 || got[0]["state"] != "unreadable" || got[0]["error"] == nil || got[1]["state"] != "closed" {
			t.Errorf("list printed %v", got)
		}
		s.expect(4, "damaged", "show", "broken")
		s.run(0, "reset", "broken")
		s.run(0, "list")
	})
}

func TestRecordThatCannotBeOpened(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	s.run(0, "force-open", "hidden", "--create")
	records, _ := filepath.Glob(filepath.Join(s.where, "*.record"))
	must(t, errors.Join(os.Remove(records[0]), os.Mkdir(records[0], 0o700))) // which not even root can read
	s.expect(4, filepath.Base(records[0]), "list", "--json")

	s.run(0, "reset", "sound", "--create")
	if got := decode[[]object](s, 4, "list"); len(got) != 1 || got[0]["name"] != "sound" {
		t.Errorf("list printed %v", got)
	}
	s.expect(4, "cannot be read", "force-open", "*")
	watch := s.start("watch")
	watch.await("cannot be read")
	watch.await(" closed", "sound")
}

func TestOddNames(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		names := []string{
			"a", " a", "a\xff", "a\xfe", "a\ufffd", `a\xff`, `"a\xff"`, "a\nb", "\x1b[2J", "\u009b2J", "\u202ea", "\x00", "../é", "-x",
			"a*",
		}
		admin := fleet.NewAdmin(s.store)
		for _, n := range names {
			_, err := admin.Create(t.Context(), n)
			must(t, err)
		}
		slices.Sort(names)

		text, _ := s.run(0, "list")
		acts := func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }
		if !utf8.ValidString(text) || strings.ContainsFunc(text, acts) || strings.Count(text, "\n") != len(names)+1 {
			t.Errorf("list printed %q", text)
		}
		listed := decode[[]object](s, 0, "list")
		for i, n := range names {
			s.run(0, "force-open", "--", listed[i]["name"].(string))
			if status, err := admin.Get(t.Context(), n); err != nil || !status.Forced {
				t.Errorf("%q, listed as %s, was not the one forced: %v", n, listed[i]["name"], err)
			}
		}
		requireUnix(t)
		s.expect(0, `"a\xfe"`, "show", "a\xfe")
		s.expect(3, `"\x1b[3J"`, "show", "\x1b[3J")
		s.expect(2, `\x1b[3J`, "list", "\x1b[3J")
	})
}

func TestWatch(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s site) {
		db := s.share("db")
		all, one := s.start("watch"), s.start("watch", "db", "--json")
		all.await("TIME", "STATE")
		all.await(" closed", "db")
		one.await(`{"time":"`, `"name":"db","state":"closed"`)

		s.share("later")
		all.await(" closed", "later")
		db.ForceOpen()
		all.await("forced-open", "db")
		if others := one.await(`"name":"db","state":"open","forced":true`); len(others) > 0 {
			t.Errorf("a watch of db printed %q", others)
		}
		all.interrupt(0)
		one.interrupt(0)
	})
}

// BenchmarkList times the whole program, from its start to its last line.
func BenchmarkList(b *testing.B) {
	for _, kind := range []string{"folder", "redis"} {
		for _, size := range []int{1000, 10000} {
			b.Run(fmt.Sprintf("%s/%d", kind, size), func(b *testing.B) {
				s := sites[kind](b)
				_, err := fleet.NewAdmin(s.store).Create(b.Context(), "0")
				must(b, err)
				s.run(0, "trip", "0", "1h")
				model, _, err := s.store.Load(b.Context(), []string{"0"})
				must(b, err)
				for i := 1; i < size; i++ {
					_, err := s.store.Swap(b.Context(), fmt.Sprintf("hosts/%d.example.com", i), fleet.Write{New: model[0].Data, TTL: time.Hour})
					must(b, err)
				}
				for _, format := range []struct{ name, flag string }{{"table", "--json=false"}, {"json", "--json"}} {
					b.Run(format.name, func(b *testing.B) {
						s.t = b
						for b.Loop() {
							if out, _ := s.run(0, "list", format.flag); strings.Count(out, "open") != size {
								b.Fatalf("%d are listed", strings.Count(out, "open"))
							}
						}
						b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*size), "ns/breaker")
					})
				}
			})
		}
	}
}
