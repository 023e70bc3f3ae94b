package fleet

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const golden = "testdata/records.jsonl"

func goldenLines(t testing.TB) [][]byte {
	t.Helper()
	data, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.Fields(data)
}

// retired removes the fields that only the first release read.
var retired = strings.NewReplacer(`"bare":true,`, "", `,"turns":1`, "")

// TestGoldenRecords pins the format: what any release has stored must open whole.
func TestGoldenRecords(t *testing.T) {
	at := func(seconds int) time.Time { return time.Date(2026, 3, 1, 12, 0, seconds, 0, time.UTC) }
	by := func(seconds int) stamp { return stamp{Version: at(seconds).UnixMicro(), By: "web-1:412:K3JQ7ZP2"} }
	began := outage{Began: at(0), Periods: 5, Refused: 1200}
	command := func(d decision, seconds int) record {
		return record{
			Format: 1, Decision: d, stamp: by(seconds), Commanded: by(seconds).Version, Since: at(seconds), Manual: true, Updated: at(seconds),
		}
	}
	want := []record{
		{Format: 1, Decision: undecided, Streak: streak{Failures: 2, Last: at(0)}, Updated: at(0)},
		{
			Format: 1, Decision: tripped, stamp: by(10), Since: at(10), Until: at(12), PeriodMS: 2000, Repeat: true, Outage: began,
			Lease:   lease{Holder: "web-2:97:XW4M2B6D", Since: at(12), Until: at(22), Probing: true},
			Updated: at(12),
		},
		{Format: 1, Decision: recovered, stamp: by(13), Since: at(13), PeriodMS: 2000, Outage: began, Updated: at(13)},
		command(forcedOpen, 20), command(forcedClosed, 30), command(reset, 40),
	}
	lines := goldenLines(t)
	if len(lines) != len(want) {
		t.Fatalf("%s has %d records, want %d", golden, len(lines), len(want))
	}
	for i, line := range lines {
		want[i].Writer = "web-2:97:XW4M2B6D"
		got, err := decode(line)
		if diff := cmp.Diff(want[i], got, cmp.AllowUnexported(record{})); err != nil || diff != "" {
			t.Errorf("line %d: %v (-want +got):\n%s", i+1, err, diff)
		}
		if data, _ := json.Marshal(want[i]); string(data) != retired.Replace(string(line)) {
			t.Errorf("line %d is now written as\n%s", i+1, data)
		}
	}
}

func TestDecode(t *testing.T) {
	for data, want := range map[string]error{
		`{"format":1,"decision":"reset","added_later":[1]}`:                                 nil,
		`{"format":2,"decision":7}`:                                                         ErrNewerFormat,
		`{"decision":"reset"}`:                                                              ErrDamaged,
		`{"format":1,"decision":"reset"}x`:                                                  ErrDamaged,
		`{"format":1,"decision":"trip","period_ms":-1}`:                                     ErrDamaged,
		`{"format":1,"decision":"trip","version":9200000000000000000}`:                      ErrDamaged,
		`{"format":1,"decision":"none","streak":{"failures":-1}}`:                           ErrDamaged,
		`{"format":1,"decision":"none"}` + string(bytes.Repeat([]byte(" "), MaxRecordSize)): ErrDamaged,
	} {
		if _, err := decode([]byte(data)); !errors.Is(err, want) {
			t.Errorf("decode(%.70s) = %v, want %v", data, err, want)
		}
	}
}

// FuzzDecode checks that whatever is accepted is safe to act on, and to write back.
func FuzzDecode(f *testing.F) {
	for _, line := range goldenLines(f) {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := decode(data)
		if err != nil {
			if r != blank || errors.Is(err, ErrDamaged) == errors.Is(err, ErrNewerFormat) {
				t.Fatalf("decode = %+v, %v", r, err)
			}
			return
		}
		now := time.Now()
		if ttl := r.ttl(now, time.Hour); r.left(now) < 0 || ttl < 0 || (ttl == 0) != r.forced() {
			t.Fatalf("%+v is kept for %v", r, ttl)
		}
		for d := range positions {
			next := r.merge(r.command(d, "me", now, time.Second), now)
			written, err := json.Marshal(next)
			if err != nil || len(written) > MaxRecordSize || next.Version < r.Version {
				t.Fatalf("after %s, %+v is written as %s, %v", d, r, written, err)
			}
		}
	})
}
