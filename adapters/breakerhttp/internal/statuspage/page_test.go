package statuspage_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/circuitbreaker/circuitbreaker"
	"github.com/circuitbreaker/circuitbreaker/adapters/breakerhttp"
)

func servePage(t *testing.T, group *circuitbreaker.Group) string {
	return serve(t, breakerhttp.StatusHandler(group.All())).URL + "/debug/breakers"
}

func TestPage(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	for name, test := range map[string]func(*testing.T, *browser){
		"at a glance":           testAtAGlance,
		"dead upstream":         testDeadUpstream,
		"present cause":         testPresentCause,
		"dry run":               testDryRun,
		"refusing while closed": testRefusingWhileClosed,
		"failing while closed":  testFailingWhileClosed,
		"recovered":             testRecovered,
		"badges filter":         testBadgesFilter,
		"keyboard and history":  testKeyboardAndHistory,
		"timeline":              testTimeline,
		"key and tap":           testKeyAndTap,
		"fits":                  testFits,
		"follows a live outage": testLiveOutage,
		"names stay text":       testNamesStayText,
		"filter in the URL":     testFilterInURL,
		"first request fails":   testFirstRequestFails,
		"10,000 breakers":       testManyBreakers,
	} {
		t.Run(name, func(t *testing.T) {
			b.emulate(t, laptop, "UTC")
			test(t, b)
		})
	}
}

// nth is the selector of a breaker's row, from 1.
func nth(n int) string { return fmt.Sprintf("#breakers > tbody:nth-of-type(%d) ", n) }

const essentials = ":is(.name, .state, .remarks, .since, .lasted, .why, .passing, .shares, .next, .evidence):not(th, :empty)"

const badges = "#summary :is(strong, button):not([hidden])"

func testAtAGlance(t *testing.T, b *browser) {
	b.open(t, serveMoment(t, afternoon))
	b.awaitText(t, "title, "+badges, "2 outages, 1 failing, 1 forced · Circuit breakers|2 outages|1 failing|1 forced|2 open|1 half-open|3 closed")
	for i, want := range []string{
		"https://payments.example|open|Since 14:18:28|(1 min 32 s)|Too many failures in a row / Latest: a probe failed|" +
			"No call gets through|92% refused / 8% failed|Probe in 0.9 s|At 14:18:28: 6 of the last 6 calls failed; ConsecutiveFailures is 6.",
		"https://stock.example|half-open|Since 14:16:00|(4 min)|A health check failed / Latest: a probe failed|" +
			"Only a probe gets through|10 of 10 refused|1 probe running; closes on success",
		"https://users.example|closed|No outage|48% failed|Stays closed because no trip rule is met",
		"https://legacy.example|open|forced|Since 14:10:00|(9 min 59 s)|Forced open|No call gets through|100% refused|Stays open until it is reset",
		"https://orders.example|closed|No outage",
		"https://search.example|closed|Last ended 14:14:40",
	} {
		b.awaitText(t, nth(i+1)+essentials, want)
	}
}

func testTimeline(t *testing.T, b *browser) {
	// Where the search breaker's bars begin, and then the labels, in minutes before the right end.
	const minutesAgo = `[...document.querySelectorAll("#breakers > :last-child i, #axis span")].map(e => {
		const track = document.querySelector(".timeline").getBoundingClientRect(), box = e.getBoundingClientRect();
		return Math.round(15 * (track.right - (e.textContent ? (box.left + box.right) / 2 : box.left)) / track.width);
	}).sort((a, b) => b - a)`
	b.emulate(t, laptop, "Asia/Kathmandu") // 5 h 45 min ahead
	url := serveMoment(t, afternoon)
	b.open(t, url)
	b.awaitText(t, "#axis span, "+nth(1)+".since", "19:55|20:00|20:05|Since 20:03:28")
	b.await(t, minutesAgo, "13,10,6,5,0")

	b.eval(t, `(span.value = "5m", span.dispatchEvent(new Event("change")))`)
	b.await(t, `[location.search, document.querySelectorAll(".timeline i").length]`, "?span=5m,3")
	b.open(t, url+"?span=6h")
	b.awaitText(t, "#axis span", "16:00|18:00|20:00")
}

func testKeyAndTap(t *testing.T, b *browser) {
	url := serveMoment(t, afternoon)
	b.open(t, url)
	b.eval(t, `pause.focus()`)
	b.press(t, "Tab")
	b.press(t, "Enter")
	b.awaitText(t, ".outages td", "14:18:28 to now (1 min 32 s)|Too many failures in a row: 6 of the last 6 calls failed; "+
		"ConsecutiveFailures is 6 / Latest: a probe failed|429|30|1")
	b.press(t, "Tab")
	b.press(t, "Enter")
	b.await(t, `[...document.querySelectorAll(".generations tbody tr")].filter(e => e.checkVisibility()).length`, "33")
	b.await(t, `[document.querySelectorAll("[title]").length, document.documentElement.outerHTML.includes("secret")]`, "0,false")

	b.emulate(t, phone, "UTC")
	b.open(t, url)
	b.tap(t, nth(6)+".timeline")
	b.awaitText(t, ".outages td:first-child", "14:14:01 to 14:14:40 (39 s)|14:07:01 to 14:09:01 (2 min)")
	b.tap(t, nth(6)+".timeline")
	b.awaitText(t, ".details", "")
}

func testFits(t *testing.T, b *browser) {
	url := serveMoment(t, func(t *testing.T) *circuitbreaker.Group {
		group := afternoon(t)
		group.Get("https://" + strings.Repeat("long", 40) + ".example").Trip(time.Hour)
		return group
	})
	for _, s := range []screen{phone, laptop} {
		b.emulate(t, s, "UTC")
		b.open(t, url)
		b.eval(t, `document.querySelectorAll(".history button").forEach(e => e.click())`)
		b.eval(t, `document.querySelectorAll("details").forEach(e => e.open = true)`)
		b.await(t, `[...document.querySelectorAll("`+essentials+`, .timeline, #axis")].filter(e => !e.checkVisibility()).length`, "0")
		b.await(t, fmt.Sprintf(`[...document.querySelectorAll("body *")].filter(e => e.getBoundingClientRect().right > %d ||
			e.matches("td") && e.scrollWidth > e.clientWidth).map(e => e.outerHTML)`, s.width), "")
	}
}

func testLiveOutage(t *testing.T, b *browser) {
	group := newGroup(settings{ConsecutiveFailures: 1, OpenTimeout: time.Millisecond, MaxProbes: 1, ProbeFailures: 1})
	b.open(t, servePage(t, group))
	b.awaitText(t, badges+", #range", "No outage|0 open|0 half-open|0 closed|No breakers yet")

	group.Get("a").ForceClosed()
	cb := group.Get("b")
	b.awaitText(t, ".name", "a|b")
	b.eval(t, `document.querySelector("`+nth(2)+`button").focus()`)
	b.press(t, "Enter")
	for range 41 {
		_ = cb.Run(t.Context(), func(context.Context) error { return errSecret })
		awaitHalfOpen(cb)
	}
	outage, _ := cb.Outage()
	b.awaitText(t, ".name, td.next", "b|The next call is a probe|a|Stays closed until it is reset")
	b.awaitText(t, ".outages td:nth-child(n+3)", "0|40|1")
	b.awaitText(t, nth(1)+".since", "Since "+outage.Began.UTC().Format(time.TimeOnly))
	b.await(t, `document.activeElement.ariaLabel`, "Details of b: 1 outage")

	_ = cb.Run(t.Context(), func(context.Context) error { return nil })
	b.awaitText(t, nth(2)+".since", "Last ended "+cb.Outages()[0].Ended.UTC().Format(time.TimeOnly))
}

func testNamesStayText(t *testing.T, b *browser) {
	const script, image = `<script>window.ran = 1</script>`, `x"><img src=x onerror="window.ran = 1">`
	group, namesakes := newGroup(settings{}), newGroup(settings{})
	for _, name := range []string{script, image, "db\xff", "db\xfe", "db\u202e", "größe &amp;"} {
		group.Get(name)
	}
	namesakes.Get(image)
	b.open(t, serve(t, breakerhttp.StatusHandler(func(yield func(*circuitbreaker.CircuitBreaker) bool) {
		group.All()(yield)
		namesakes.All()(yield)
	})).URL+"/")
	b.awaitText(t, ".name", `"db\u202e"|"db\xfe"|"db\xff"|`+script+"|größe &amp;|"+image+"|"+image)
	b.await(t, `[window.ran, document.querySelectorAll(".name *").length]`, ",0")
}

func testFilterInURL(t *testing.T, b *browser) {
	const name = "東京\u3000a&b#"
	group := newGroup(settings{})
	group.Get("old")
	group.Get(name)
	status := breakerhttp.StatusHandler(group.All())
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "p" || r.FormValue("token") != "t" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		status.ServeHTTP(w, r)
	}))
	b.open(t, strings.Replace(server.URL, "//", "//u:p@", 1)+"/?token=t&q=old")
	b.awaitText(t, ".name", "old")

	b.eval(t, `filter.select()`)
	send[object](t, b, "Input.insertText", object{"text": name})
	wantFiltered := func() {
		t.Helper()
		b.awaitText(t, ".name", strconv.Quote(name))
		b.await(t, `[filter.value, new URL(json.href).searchParams.get("q")]`, name+","+name)
	}
	wantFiltered()
	b.load(t, "Page.reload", object{})
	wantFiltered()
	b.open(t, b.eval(t, `location.href`))
	wantFiltered()

	b.eval(t, `filter.select()`)
	b.press(t, "Backspace")
	b.await(t, `location.search`, "?token=t")
}

// serveFaulty serves the page of 100 breakers. Its requests for JSON go to fault, while that is not nil.
func serveFaulty(t *testing.T, fault *atomic.Pointer[http.HandlerFunc]) (url string) {
	group := newGroup(settings{})
	for i := range 100 {
		group.Get(strconv.Itoa(i))
	}
	status := breakerhttp.StatusHandler(group.All())
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if f := fault.Load(); f != nil && r.FormValue("format") == "json" {
			(*f)(w, r)
			return
		}
		status.ServeHTTP(w, r)
	})).URL + "/"
}

func answering(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, _ = io.WriteString(w, body)
	}
}

const warning = "#problem:not([hidden])"

func TestPageWithBadAnswers(t *testing.T) {
	t.Parallel() // it mostly waits for the page's timers
	b := startBrowser(t)
	const signIn = ". If you need to sign in again, reload the page"
	var fault atomic.Pointer[http.HandlerFunc]
	b.open(t, serveFaulty(t, &fault))
	b.eval(t, `scrollTo(0, 2000)`)
	signInSite := serve(t, answering(http.StatusOK, "<h1>Sign in</h1>"))
	for _, c := range []struct {
		fault http.HandlerFunc
		cause string
	}{
		{answering(http.StatusOK, "<h1>Sign in</h1>"), "the server answered with something else" + signIn},
		{answering(http.StatusBadGateway, ""), "HTTP 502"},
		{answering(http.StatusOK, `{"error": "signed out"}`), "the server answered with something else" + signIn},
		{answering(http.StatusForbidden, ""), "HTTP 403" + signIn},
		{http.RedirectHandler(signInSite.URL, http.StatusFound).ServeHTTP, "the server cannot be reached" + signIn},
		{func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }, "the server does not answer"},
	} {
		fault.Store(&c.fault)
		b.awaitText(t, "title, #states .closed, "+warning, "Not updating · Circuit breakers|Cannot get the status: "+c.cause+". What is shown is out of date.|100 closed")
		b.await(t, `[scrollY > 1000, document.elementFromPoint(innerWidth / 2, 10).id]`, "true,problem")
	}
	fault.Store(nil)
	b.awaitText(t, "title, "+warning, "Circuit breakers") // once it has given up on the request that hangs
}

func testFirstRequestFails(t *testing.T, b *browser) {
	var fault atomic.Pointer[http.HandlerFunc]
	badGateway := answering(http.StatusBadGateway, "")
	fault.Store(&badGateway)
	b.open(t, serveFaulty(t, &fault))
	b.await(t, `document.body.innerText.trim().replace(/\s+/g, " ")`, "Cannot get the status: HTTP 502. Circuit breakers")
	fault.Store(nil)
	b.awaitText(t, "#report:not([hidden]) #states .closed, "+warning, "100 closed")
}

func testManyBreakers(t *testing.T, b *browser) {
	group, url := manyHosts(t, 10_000)
	group.Get("host-7777").ForceOpen()
	b.open(t, url)
	overview := "#states :is(.open, .closed), " + position
	b.awaitText(t, overview, "1 open|9,999 closed|1–100 of 10,000|host-7777")
	if n := must(strconv.Atoi(b.eval(t, `document.querySelectorAll("*").length`))); n > 2500 {
		t.Errorf("the page has %d elements", n)
	}
	b.eval(t, `next.click()`)
	b.awaitText(t, overview, "1 open|9,999 closed|101–200 of 10,000|host-0099")
	b.load(t, "Page.reload", object{})
	b.awaitText(t, overview, "1 open|9,999 closed|101–200 of 10,000|host-0099")

	b.eval(t, `filter.focus()`)
	send[object](t, b, "Input.insertText", object{"text": "HOST-432"})
	b.awaitText(t, overview, "1 open|9,999 closed|1–10 of 10|host-4320")
	group.Get("host-4325").ForceOpen()
	b.awaitText(t, overview, "2 open|9,998 closed|1–10 of 10|host-4325")
	b.await(t, `[document.activeElement.value, next.ariaDisabled]`, "HOST-432,true")
}

var screenshot = flag.String("screenshot", "", "write a picture of the status page to this PNG `file`")

// TestScreenshot draws the picture in the manual.
func TestScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("it runs only with -screenshot")
	}
	b := startBrowser(t)
	b.emulate(t, screen{width: 1200, height: 650}, "UTC")
	b.open(t, serveMoment(t, func(t *testing.T) *circuitbreaker.Group { return afternoonWith(t, settings{}) }))
	if err := os.WriteFile(*screenshot, send[struct{ Data []byte }](t, b, "Page.captureScreenshot", object{}).Data, 0o644); err != nil {
		t.Fatal(err)
	}
}
