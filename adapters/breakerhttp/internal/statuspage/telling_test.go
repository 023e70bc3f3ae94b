package statuspage_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/internal/testkit/readingtest"
)

type group = circuitbreaker.Group

// pace makes calls of 10 ms, fifty a second, whose results are the letters of pattern: S for a success, and F for a failure.
func pace(cb *circuitbreaker.CircuitBreaker, times int, pattern string) {
	for _, letter := range strings.Repeat(pattern, times) {
		next := time.Now().Add(20 * time.Millisecond)
		_ = cb.Run(context.Background(), func(context.Context) error {
			time.Sleep(10 * time.Millisecond)
			return map[rune]error{'F': errSecret}[letter]
		})
		time.Sleep(time.Until(next))
	}
}

// openStory shows a breaker named "db" at the end of a story in virtual time.
func (b *browser) openStory(t *testing.T, s settings, story func(*circuitbreaker.CircuitBreaker)) {
	t.Helper()
	b.open(t, serveMoment(t, func(*testing.T) *group {
		g := newGroup(s)
		story(g.Get("db"))
		return g
	}))
}

// wantMatch is for a page that does not change. The texts are joined by "|", and each white space counts as one space.
func (b *browser) wantMatch(t *testing.T, selector, pattern string) {
	t.Helper()
	got := b.eval(t, "[...document.querySelectorAll(`"+selector+"`)].map(e => e.textContent).join('|').replace(/\\s+/g, ' ')")
	if !regexp.MustCompile(pattern).MatchString(got) {
		t.Errorf("%s is %q, want a match for %s", selector, got, pattern)
	}
}

const impact = "td.impact > :not(:empty)"

func testDeadUpstream(t *testing.T, b *browser) {
	dieFor := func(calls int) func(*circuitbreaker.CircuitBreaker) {
		return func(cb *circuitbreaker.CircuitBreaker) {
			pace(cb, 700, "S")
			pace(cb, calls, "F")
		}
	}
	s := settings{ConsecutiveFailures: 5, OpenTimeout: time.Minute}
	b.openStory(t, s, dieFor(25))
	b.awaitText(t, impact, "No call gets through|20 refused / 5 failed")
	b.openStory(t, s, dieFor(1500))
	b.awaitText(t, impact, "No call gets through|100% refused")
	b.eval(t, `document.querySelector(".history button").click()`)
	b.wantMatch(t, ".usual", `^Usually (49|50) calls succeed a second, and one takes 10 ms\.$`)

	b.openStory(t, s, func(cb *circuitbreaker.CircuitBreaker) {
		dieFor(5)(cb)
		cb.ForceOpen()
		time.Sleep(5 * time.Minute)
	})
	b.awaitText(t, ".why, "+impact, "Too many failures in a row / Latest: forced open|No call gets through")

	b.openStory(t, settings{ConsecutiveFailures: 5, OpenTimeout: 4 * time.Second}, func(cb *circuitbreaker.CircuitBreaker) {
		pace(cb, 5, "F")
		pace(cb, 38*50-5, "S")
		cb.Trip(time.Minute)
	})
	b.awaitText(t, ".since, .why, .evidence", "Since 00:00:38|Tripped manually|")
}

func testPresentCause(t *testing.T, b *browser) {
	dieFor := func(calls int) func(*testing.T) *group {
		return func(t *testing.T) *group {
			g := readingtest.Special(t)
			configure(g.Get("limited"), settings{OpenTimeout: time.Minute})
			pace(g.Get("limited"), calls, "F")
			return g
		}
	}
	b.open(t, serveMoment(t, dieFor(150)))
	b.awaitText(t, nth(1)+".why", "Calls were queueing / Latest: calls stopped succeeding")
	b.wantMatch(t, nth(1)+".evidence", `^At 00:00:1\d: \d+ calls are waiting .* callers allow 1 s\. Latest: \d+ of the last \d+ calls failed`)
	b.open(t, serveMoment(t, dieFor(5*60*50)))
	b.awaitText(t, nth(1)+":is(.remarks, .why)", "|Calls were queueing / Latest: a probe failed")
}

func testDryRun(t *testing.T, b *browser) {
	b.open(t, serveMoment(t, func(t *testing.T) *group {
		g := readingtest.Special(t)
		configure(g.Get("limited"), settings{DryRun: true})
		configure(g.Get("dry-run"), settings{DryRun: true, OpenTimeout: time.Minute})
		pace(g.Get("dry-run"), 56, "F")
		g.Get("real").Trip(time.Hour)
		configure(g.Get("forced"), settings{DryRun: true})
		g.Get("forced").ForceOpen()
		pace(g.Get("forced"), 1, "S")
		return g
	}))
	b.awaitText(t, "title, .name", "1 outage, 1 forced, 2 would refuse · Circuit breakers|real|forced|dry-run|limited")
	b.awaitText(t, nth(2)+impact, "No call gets through|1 of 1 refused")
	b.awaitText(t, nth(3)+impact, "No call would get through|89% would have been refused / 11% failed")
	b.wantMatch(t, nth(4)+":is(.remarks, .since, .next)", `^dry run, would be limited\|Would have begun .*\|Would be limited to \d+ calls`)

	b.eval(t, `document.querySelectorAll(".dry-run .history button").forEach(e => e.click())`)
	b.wantMatch(t, nth(3)+".totals", ` 50 would have been refused`)
	b.await(t, `[...document.querySelectorAll("tbody.dry-run")].map(e =>
		/refused|limited/i.test(e.textContent.replace(e.querySelector(".name").textContent, "").replace(/would (have been|have|be) \w+/gi, "")))`, "false,false")
}

// crowd makes 100 calls that do not end before the last has begun, and then succeed.
func crowd(cb *circuitbreaker.CircuitBreaker) {
	for range 100 {
		if permit, err := cb.Allow(context.Background()); err == nil {
			defer permit.Done(nil)
		}
	}
}

func testRefusingWhileClosed(t *testing.T, b *browser) {
	b.openStory(t, settings{MaxConcurrent: 20}, crowd)
	b.awaitText(t, "title, .refusing "+impact, "1 refusing · Circuit breakers|80% refused")
	b.openStory(t, settings{MaxConcurrent: 80}, crowd)
	b.awaitText(t, "title, "+impact, "Circuit breakers|20% refused")
	b.openStory(t, settings{MaxConcurrent: 20, DryRun: true}, crowd)
	b.awaitText(t, "title, "+impact, "1 would refuse · Circuit breakers|80% would have been refused")

	b.openStory(t, settings{RampUp: time.Minute}, func(cb *circuitbreaker.CircuitBreaker) {
		cb.Trip(time.Second)
		pace(cb, 13*50, "S")
	})
	b.wantMatch(t, ".refusing "+impact, `^[78]\d% refused$`)

	b.open(t, serveMoment(t, func(t *testing.T) *group {
		g := readingtest.Special(t)
		for range 10 {
			crowd(g.Get("limited"))
		}
		return g
	}))
	b.wantMatch(t, nth(1)+":is(.remarks, .shares, .next)", `^limited\|\d+% refused.*\|Limited to \d+ calls at a time, until the upstream keeps up$`)
}

func testFailingWhileClosed(t *testing.T, b *browser) {
	const isBold = `getComputedStyle(document.querySelector(".shares")).fontWeight >= 600`
	for _, c := range []struct {
		forced        bool
		times         int
		pattern, want string
		bold          bool
	}{
		{true, 30, "F", "100% failed|Stays closed until it is reset", true},
		{false, 1500, "SF", "50% failed|Stays closed because the others are still served", true},
		{false, 1, "F", "1 of 1 failed|Stays closed because that is too few to go by", false},
	} {
		b.openStory(t, settings{}, func(cb *circuitbreaker.CircuitBreaker) {
			if c.forced {
				cb.ForceClosed()
			}
			pace(cb, c.times, c.pattern)
		})
		b.awaitText(t, "title, .failing :is(.shares, .next)", "1 failing · Circuit breakers|"+c.want)
		b.await(t, isBold, fmt.Sprint(c.bold))
	}
	b.openStory(t, settings{}, func(cb *circuitbreaker.CircuitBreaker) { pace(cb, 1, strings.Repeat("S", 240)+"F") })
	b.awaitText(t, "title, "+impact, "Circuit breakers|<1% failed")
}

func testRecovered(t *testing.T, b *browser) {
	relapseAnd := func(pattern string) func(*circuitbreaker.CircuitBreaker) {
		return func(cb *circuitbreaker.CircuitBreaker) {
			pace(cb, 2, strings.Repeat("F", 6)+strings.Repeat("S", 394))
			pace(cb, 250, pattern)
		}
	}
	b.openStory(t, fixed, relapseAnd("SS"))
	b.awaitText(t, "title, .recovered "+essentials,
		"1 recovered · Circuit breakers|db|closed|Recovered 00:00:11|Being watched for a minute, as it has relapsed before")
	b.await(t, `parseFloat(document.querySelector(".timeline .ended").style.right) > 0`, "true")

	b.openStory(t, fixed, relapseAnd("SF"))
	b.awaitText(t, "title, .since, td.next", "1 outage · Circuit breakers|Since 00:00:00|Stays closed because no trip rule is met")
}

// manyHosts serves the page of n breakers, named from host-0000 on.
func manyHosts(t *testing.T, n int) (g *group, url string) {
	g = newGroup(settings{})
	for i := range n {
		g.Get(fmt.Sprintf("host-%04d", i))
	}
	return g, servePage(t, g)
}

var position = "#range, " + nth(1) + ".name"

func testBadgesFilter(t *testing.T, b *browser) {
	g, url := manyHosts(t, 2000)
	for i := range 3 {
		g.Get(fmt.Sprint("host-199", i)).ForceOpen()
	}
	for i := range 120 {
		g.Get(fmt.Sprintf("host-1%03d", i)).Trip(time.Hour)
	}
	b.emulate(t, phone, "UTC")
	b.open(t, url)
	b.tap(t, "#concerns .forced")
	b.awaitText(t, "[aria-pressed=true], "+position, "3 forced|1–3 of 3|host-1990")
	b.load(t, "Page.reload", object{})
	b.awaitText(t, "[aria-pressed=true], "+position, "3 forced|1–3 of 3|host-1990")
	b.tap(t, "#states .open")
	b.awaitText(t, "[aria-pressed=true], "+position, "123 open|1–100 of 123|host-1000")
	b.tap(t, "#states .open")
	b.awaitText(t, "[aria-pressed=true], "+position, "1–100 of 2,000|host-1000")
}

func testKeyboardAndHistory(t *testing.T, b *browser) {
	const focusIsSeen = `(r => [r.top + 1, r.bottom - 1].every(y => document.activeElement.contains(document.elementFromPoint(r.x + r.width / 2, y))))
		(document.activeElement.getBoundingClientRect())`
	_, url := manyHosts(t, 250)
	b.open(t, url)
	b.eval(t, `document.querySelector("`+nth(40)+`button").focus()`)
	for range 20 {
		b.press(t, "Shift+Tab")
		b.await(t, focusIsSeen, "true")
	}
	b.await(t, `document.activeElement.ariaLabel`, "Details of host-0019: 0 outages")

	b.eval(t, `filter.focus()`)
	for range 4 {
		b.press(t, "Tab")
	}
	for _, want := range []string{"101–200 of 250|host-0100", "201–250 of 250|host-0200", "201–250 of 250|host-0200"} {
		b.press(t, "Enter")
		b.awaitText(t, position, want)
		b.await(t, `[document.activeElement.id, `+focusIsSeen+`]`, "next,true")
	}
	for _, want := range []string{"101–200 of 250|host-0100", "1–100 of 250|host-0000"} {
		b.eval(t, `history.back()`)
		b.awaitText(t, position, want)
	}
}
