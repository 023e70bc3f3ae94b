package statuspage_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strconv"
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
	b := startBrowser(t)
	for name, test := range map[string]func(*testing.T, *browser){
		"names stay text":     testNamesStayText,
		"refreshes itself":    testRefresh,
		"says when it cannot": testOutage,
		"10,000 breakers":     testManyBreakers,
	} {
		t.Run(name, func(t *testing.T) { test(t, b) })
	}
}

func testNamesStayText(t *testing.T, b *browser) {
	const script, image = `<script>window.ran = 1</script>`, `x"><img src=x onerror="window.ran = 1">`
	group := newGroup(settings{})
	for _, name := range []string{script, image, "db\xff", "db\xfe", "db\u202e", "größe &amp;"} {
		group.Get(name)
	}
	b.open(t, servePage(t, group))
	b.awaitText(t, "td.name", `"db\u202e"|"db\xfe"|"db\xff"|`+script+"|größe &amp;|"+image)
	b.await(t, `[window.ran, document.querySelectorAll("td.name *").length]`, ",0")
}

func testRefresh(t *testing.T, b *browser) {
	group := newGroup(settings{ConsecutiveFailures: 1, OpenTimeout: 150 * time.Minute})
	b.open(t, servePage(t, group))
	b.awaitText(t, "#range", "No breakers yet")

	group.Get("a").ForceClosed()
	for range 1235 {
		_ = group.Get("b").Run(t.Context(), func(context.Context) error { return errors.New("a secret") })
	}
	b.awaitText(t, "tr:first-child td:nth-child(n+4):nth-child(-n+10)", "in 2 h|0|1|0|1,234|0|1")
	b.awaitText(t, "td.name, td.state", "b|open |a|closed forced")
	b.await(t, `document.title`, "1 open · Circuit breakers")
	b.await(t, `[...document.querySelectorAll("tr:first-child .timeline i")].map(e => getComputedStyle(e).getPropertyValue("--colour"))`,
		"#2e9e5b,#dc3d3d")
	b.await(t, `document.documentElement.outerHTML.includes("secret")`, "false")
}

func testOutage(t *testing.T, b *browser) {
	var down atomic.Bool
	group := newGroup(settings{})
	group.Get("a")
	status := breakerhttp.StatusHandler(group.All())
	server := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() || r.URL.Query().Get("token") != "t" {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		status.ServeHTTP(w, r)
	}))
	b.open(t, server.URL+"/?token=t")
	down.Store(true)
	b.awaitText(t, "#problem:not([hidden]), td.name", "Could not refresh (HTTP 502). What is shown may be out of date.|a")
	down.Store(false)
	b.awaitText(t, "#problem:not([hidden]), td.name", "a")
}

func testManyBreakers(t *testing.T, b *browser) {
	group := newGroup(settings{})
	for i := range 10_000 {
		group.Get(fmt.Sprintf("host-%04d", i))
	}
	group.Get("host-7777").ForceOpen()
	b.open(t, servePage(t, group))
	const overview = "#open, #closed, #range, tr:first-child td.name"
	b.awaitText(t, overview, "1|9,999|1–100 of 10,000|host-7777")
	if n := must(strconv.Atoi(b.eval(t, `document.querySelectorAll("*").length`))); n > 2000 {
		t.Errorf("the page has %d elements", n)
	}
	b.click(t, "next")
	b.awaitText(t, overview, "1|9,999|101–200 of 10,000|host-0099")

	b.eval(t, `document.getElementById("filter").focus()`)
	send[object](t, b, "Input.insertText", object{"text": "HOST-432"})
	b.awaitText(t, overview, "1|9,999|1–10 of 10|host-4320")
	group.Get("host-4325").ForceOpen()
	b.awaitText(t, overview, "2|9,998|1–10 of 10|host-4325")
	b.await(t, `[document.activeElement.value, document.getElementById("next").disabled]`, "HOST-432,true")
}

var screenshot = flag.String("screenshot", "", "write a picture of the status page to this PNG `file`")

// TestScreenshot draws the picture in the manual, from breakers that live through a few seconds of real calls.
func TestScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("it runs only with -screenshot")
	}
	group := newGroup(settings{})
	group.Get("https://legacy.example").ForceOpen()
	url, b := servePage(t, group), startBrowser(t)
	for step := range 1200 {
		for key, down := range map[string]bool{
			"https://orders.example":   false,
			"https://users.example":    step%97 == 0,
			"https://search.example":   step > 200 && step < 330 || step > 700 && step < 760,
			"https://payments.example": step > 900,
			"https://stock.example":    step > 300 && step < 380,
			"https://legacy.example":   false,
		} {
			_ = group.Get(key).Run(t.Context(), func(context.Context) error {
				return map[bool]error{true: errors.New("down")}[down]
			})
		}
		time.Sleep(5 * time.Millisecond)
	}
	group.Get("https://payments.example").Trip(8 * time.Second)
	halfOpen(group.Get("https://stock.example"))
	must(group.Get("https://stock.example").Allow(t.Context()))

	send[object](t, b, "Emulation.setDeviceMetricsOverride", object{"width": 1280, "height": 424, "deviceScaleFactor": 1.5, "mobile": false})
	b.open(t, url)
	if err := os.WriteFile(*screenshot, send[struct{ Data []byte }](t, b, "Page.captureScreenshot", object{}).Data, 0o644); err != nil {
		t.Fatal(err)
	}
}
