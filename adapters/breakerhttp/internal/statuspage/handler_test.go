package statuspage_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

type report struct {
	Total, Matched int
	Breakers       []struct {
		Name, State string
		Outages     []struct{ Began, Ended time.Time }
		Generations []struct {
			Number uint64
			State  string
		}
	}
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}

func status(t *testing.T, group *circuitbreaker.Group, query string) report {
	t.Helper()
	return decode[report](t, record(breakerhttp.StatusHandler(group.All()), "/?"+query).Body.String())
}

func (r report) names() (names []string) {
	for _, b := range r.Breakers {
		names = append(names, b.Name)
	}
	return names
}

func TestStatusJSON(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cb := circuitbreaker.MustNew(settings{Name: "db", ConsecutiveFailures: 1, OpenTimeout: 5 * time.Second})
		must(cb.Allow(t.Context()))
		time.Sleep(time.Second)
		for range 3 {
			_ = cb.Run(t.Context(), func(context.Context) error { return errSecret })
		}
		time.Sleep(time.Second)
		w := record(breakerhttp.StatusHandler(slices.Values([]*circuitbreaker.CircuitBreaker{nil, cb})), "/")
		const want = `{
			"time": "2000-01-01T00:00:02Z", "total": 1, "matched": 1, "states": {"open": 1, "half-open": 0, "closed": 0},
			"concerns": {"outage": 1, "failing": 0, "refusing": 0, "forced": 0, "dry-run": 0, "recovered": 0},
			"breakers": [{
				"name": "db", "state": "open", "forced": false, "dryRun": false, "retryAt": "2000-01-01T00:00:06Z",
				"trips": 1, "inFlight": 1, "concern": "outage", "recentFailureRate": 1,
				"recent": {"successes": 0, "failures": 1, "rejected": 2}, "usual": {"rate": 0, "latency": 0},
				"outages": [{"began": "2000-01-01T00:00:01Z", "refused": 2, "probes": 0, "trips": 1,
					"rule": "consecutive-failures", "evidence": "1 of the last 1 calls failed; ConsecutiveFailures is 1",
					"latest": {"rule": "consecutive-failures", "evidence": "1 of the last 1 calls failed; ConsecutiveFailures is 1"}}],
				"totals": {"requests": 2, "successes": 0, "failures": 1, "ignored": 0, "rejected": 2},
				"generations": [
					{"number": 1, "state": "closed", "reason": "new", "start": "2000-01-01T00:00:00Z", "end": "2000-01-01T00:00:01Z",
					 "counts": {"requests": 2, "successes": 0, "failures": 1, "ignored": 0, "rejected": 0, "consecutiveFailures": 1}},
					{"number": 2, "state": "open", "reason": "tripped", "start": "2000-01-01T00:00:01Z",
					 "counts": {"requests": 0, "successes": 0, "failures": 0, "ignored": 0, "rejected": 2}}
				]
			}]
		}`
		if diff := cmp.Diff(decode[any](t, want), decode[any](t, w.Body.String())); diff != "" {
			t.Error(diff)
		}
	})
}

func TestStatusOrderFilterAndPaging(t *testing.T) {
	group := newGroup(settings{})
	group.Get("b")
	group.Get("Apple")
	group.Get("maple").Trip(time.Nanosecond)
	awaitHalfOpen(group.Get("maple"))
	group.Get("z").ForceOpen()
	group.Get("y").Trip(time.Hour)
	for query, want := range map[string]struct {
		matched int
		names   []string
	}{
		"":                 {5, []string{"y", "z", "maple", "Apple", "b"}},
		"sort=+Concern":    {5, []string{"maple", "y", "z", "Apple", "b"}},
		"q=+AP+":           {2, []string{"maple", "Apple"}},
		"only=+Open":       {2, []string{"y", "z"}},
		"only=forced":      {1, []string{"z"}},
		"only=outage&q=m":  {1, []string{"maple"}},
		"q=none":           {0, nil},
		"offset=1&limit=2": {5, []string{"z", "maple"}},
		"offset=9":         {5, nil},
		"limit=0":          {5, nil},
	} {
		if r := status(t, group, query); r.Total != 5 || r.Matched != want.matched || !slices.Equal(r.names(), want.names) {
			t.Errorf("%q: got %d of %d, %q; want %+v", query, r.Matched, r.Total, r.names(), want)
		}
	}
}

func TestFilterFindsANameAsTypedOrAsShown(t *testing.T) {
	for name, filters := range map[string][]string{
		"東京\u3000本店": {"東京\u3000本店", "東京 本店", `"東京\u3000本店"`, "京\u3000本"},
		"a b":        {"a\u3000b", "A\u00a0B", "\u3000a b\n"},
		"a\tb":       {"a\tb", "a b", `a\tb`},
		"db\u200d1":  {"db\u200d1"},
		`"x\y"`:      {`"x\y"`},
		"οδός":       {"ΟΔΌΣ"},
	} {
		group := newGroup(settings{})
		group.Get(name)
		group.Get("other")
		for _, filter := range filters {
			if r := status(t, group, "q="+url.QueryEscape(filter)); r.Matched != 1 || r.names()[0] == "other" {
				t.Errorf("%q finds %q, want %q", filter, r.names(), name)
			}
		}
	}
}

func TestOutagesOutliveTheirGenerations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		search := status(t, afternoon(t), "q=search").Breakers[0]
		want := []struct{ Began, Ended time.Time }{{at("14:07:01"), at("14:09:01")}, {at("14:14:01"), at("14:14:40")}}
		if diff := cmp.Diff(want, search.Outages); diff != "" || search.Generations[0].Number <= 2 { // the first trip began number 2
			t.Errorf("with generations from %d: %s", search.Generations[0].Number, diff)
		}
	})
}

func TestStatusRequests(t *testing.T) {
	h := breakerhttp.StatusHandler(newGroup(settings{}).All())
	for _, c := range []struct {
		method, target, accept string
		code                   int
		kind, says             string
	}{
		{"GET", "/", "*/*", 200, "application/json", `"breakers":[`},
		{"GET", "/any/path/", "text/html,*/*;q=0.8", 200, "text/html", "<!doctype html>"},
		{"GET", "/?format=JSON", "text/html", 200, "application/json", `"total":0`},
		{"HEAD", "/?format=html", "", 200, "text/html", ""},
		{"GET", "/?format=<b>", "text/html", 400, "text/plain", `format is "<b>"`},
		{"GET", "/?limit=-1", "", 400, "text/plain", `limit is "-1"`},
		{"GET", "/?offset=many", "", 400, "text/plain", `offset is "many"`},
		{"GET", "/?sort=size", "", 400, "text/plain", `sort is "size"`},
		{"GET", "/?only=red", "", 400, "text/plain", `only is "red"`},
		{"POST", "/", "", 405, "text/plain", "Method Not Allowed"},
	} {
		w, req := httptest.NewRecorder(), httptest.NewRequest(c.method, c.target, nil)
		req.Header.Set("Accept", c.accept)
		h.ServeHTTP(w, req)
		if w.Code != c.code || !strings.HasPrefix(w.Header().Get("Content-Type"), c.kind) || !strings.Contains(w.Body.String(), c.says) ||
			w.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%+v: got %d %v %.100q", c, w.Code, w.Header(), w.Body)
		}
	}
}

func TestDifferentNamesStayDifferent(t *testing.T) {
	pieces := []string{"\xff", "\xfe", "\ufffd", `\xff`, `\`, `"`, "é", "\n", `\n`, "a"}
	group, random := newGroup(settings{}), rand.New(rand.NewPCG(3, 4))
	for range 5000 {
		name := ""
		for range random.IntN(5) {
			name += pieces[random.IntN(len(pieces))]
		}
		group.Get(name)
	}
	r := status(t, group, "")
	if distinct := len(slices.Compact(r.names())); distinct != r.Total {
		t.Errorf("%d breakers have %d names", r.Total, distinct)
	}
}

func TestStatusIsConsistentWhileBreakersMove(t *testing.T) {
	group := newGroup(settings{})
	cb := group.Get("busy")
	ctx, cancel := context.WithCancel(t.Context())
	var mover sync.WaitGroup
	defer mover.Wait()
	defer cancel()
	mover.Go(func() {
		for ctx.Err() == nil {
			cb.ForceOpen()
			cb.Reset()
		}
	})
	for range 200 {
		b := status(t, group, "").Breakers[0]
		for i, g := range b.Generations {
			if g.Number != b.Generations[0].Number+uint64(i) || i == len(b.Generations)-1 && g.State != b.State {
				t.Fatalf("got %+v", b)
			}
		}
	}
}
